"""Patients who are followed over time."""

import numpy as np
import pandas as pd

from tests.support import shared_data

LUNG = "Surv(time, status) ~ age + sex + ph.ecog"


def lung():
    table = pd.read_csv(shared_data("lung.csv")).dropna(subset=["inst", "ph.ecog"])
    return table.assign(month=np.ceil(table.time / 30), inst=table.inst.astype(int))


def cohort(rows, seed=0, *, ticks=300, wards=1, late=False):
    """Log hazard ratios are 0.5 for x and −0.7 for z. A typical time is `ticks` whole steps."""
    rng = np.random.default_rng(seed)
    x, z, ward = rng.normal(size=rows), rng.integers(2, size=rows), rng.integers(wards, size=rows)
    start = np.floor(rng.uniform(0, ticks, rows)) * rng.integers(2, size=rows) * late
    event = rng.exponential(size=rows) / np.exp(0.5 * x - 0.7 * z + ward % 2)
    end = rng.exponential(2, rows)
    time, status = start + np.ceil(ticks * np.minimum(event, end)), (event < end).astype(int)
    columns = {"start": start, "time": time, "status": status, "x": x, "z": z, "ward": ward}
    return pd.DataFrame(columns | {"u": rng.normal(size=rows) / 4, "site": np.arange(rows) % 4})
