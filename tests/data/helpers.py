"""A small ward table, and short ways from data to plans, designs and fits."""

import numpy as np
import pandas as pd

from fedfit.local import federate, fit_local
from fedfit_client.data.loading import from_frame, load
from fedfit_client.privacy.policy import Policy
from fedfit_common.study.definition import Study
from fedfit_server.analyses.agreement import agree


def stays(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 90, rows),
            "weight": rng.normal(75, 12, rows).round(1),
            "ward": rng.choice(["East", "North", "South"], rows),
            "smoker": rng.choice(["No", "Yes"], rows),
            "stage": rng.choice([1, 2, 10], rows),
        }
    )
    signal = 900 + 20 * frame.age + 300 * (frame.ward == "North")
    return frame.assign(cost=(signal + rng.normal(0, 90, rows)).round(2))


def sites(*data):
    """Sites a, b, c and so on, from data frames or data sets."""
    datasets = [from_frame(d) if isinstance(d, pd.DataFrame | dict) else d for d in data]
    return dict(zip("abcdefgh", datasets, strict=False))


def saved(frame, folder, name="data.csv", **settings):
    write = {"csv": frame.to_csv, "parquet": frame.to_parquet, "xlsx": frame.to_excel}
    write[name.rpartition(".")[2]](folder / name, index=False)
    return load(folder / name, **settings)


def as_sites(frame, way, folder):
    """Files and a policy, for a fit that is "pooled", "split" or "guarded"."""
    parts = [frame] if way == "pooled" else [frame[::2], frame[1::2]]
    files = [saved(part, folder, f"{number}.csv") for number, part in enumerate(parts)]
    return files, Policy() if way == "guarded" else None


def planned(*data, policy=None, **settings):
    study, notes = Study.parse(settings), []
    return agree(federate(study, sites(*data), policy=policy), study, notes), notes


def arrays(design):
    blocks = design.blocks.blocks
    return np.vstack([b.x + b.origin for b in blocks]), np.concatenate([b.y for b in blocks])


def design_frame(data, **settings):
    plan, _ = planned(data, **settings)
    design = sites(data)["a"].design(plan, "a")
    return pd.DataFrame(arrays(design)[0], design.ids, plan.names(design.shape))


def fitted(*data, policy=None, **settings):
    settings = settings if "family" in settings else {"loss": "squared"} | settings
    return fit_local(Study.parse(settings), sites(*data), policy=policy)


def coefficients(*data, **settings):
    result = fitted(*data, **settings)
    [estimate] = result.estimates
    assert estimate.converged
    return dict(
        zip(["Intercept", *result.names], [estimate.intercept, *estimate.coef], strict=True)
    )
