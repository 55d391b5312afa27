"""The public `fit`, whole, beside the fastest peers: same arrays, same threads, one run."""

import json
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.harness import BEIJING, duration, header, peer, row, timed
from fedfit import MatrixRegressor, QuantileRegressor
from fedfit.experiments import beijing
from fedfit.experiments.simulations import sparse
from tests.methods.helpers import objective

type Peers = dict[str, tuple[str, str]]
"""By title, a script and its first argument. The fastest peer is the yardstick."""


def compare(
    estimator: Any,
    data: tuple[np.ndarray, np.ndarray, np.ndarray],
    peers: Peers,
    accuracy: Callable[[np.ndarray], str],
    folds: np.ndarray | None = None,
    **job: float,
) -> None:
    x, y, sites = data
    times = []
    with TemporaryDirectory() as folder:
        x.tofile(Path(folder, "x"))
        y.tofile(Path(folder, "y"))
        if folds is not None:
            folds.tofile(Path(folder, "folds"))
        Path(folder, "job.json").write_text(json.dumps(job))
        for title, (script, name) in peers.items():
            if outcome := peer(script, name, folder, job.get("alpha", 0)):
                times.append(outcome["seconds"])
                row(title, duration(times[-1]), accuracy(np.array(outcome["theta"])), "", "")
    for title, labels in (("pooled", None), (f"{len(set(sites))} sites", sites)):
        seconds, fit = timed(lambda labels=labels: estimator.fit(x, y, sites=labels))
        lead = f"{min(times) / seconds:.3g}×" if times else ""
        theta = np.append(fit.intercept_, fit.coef_)
        row(f"**fedfit, {title}**", duration(seconds), accuracy(theta), fit.n_rounds_, lead)


def sparse_fits() -> None:
    seed = int(np.random.default_rng().integers(10**6))  # new data each time, so none is tuned to
    sample = sparse(20_000, 500, "t3", heteroscedastic=True, seed=seed)
    data = sample.x, sample.y, np.arange(40).repeat(500)
    scad = QuantileRegressor(penalty="scad")
    alpha = scad.fit(sample.x, sample.y).alpha_

    def error(theta: np.ndarray) -> str:
        return f"{sample.error(theta[0], theta[1:]):.3f}"

    header(f"SCAD median, 20,000 × 500 (seed {seed})", "Time", "l2 error", "Rounds", "Lead")
    peers = {
        "quantes, self-tuned": ("fit.py", "quantes_scad"),
        "conquer, given our alpha": ("fit.R", "conquer_scad"),
        "skglm, lasso, given our alpha": ("fit.py", "skglm_lasso"),
    }
    compare(scad, data, peers, error, alpha=alpha)
    header("The same, cross-validated lasso", "Time", "l2 error", "Rounds", "Lead")
    lasso = QuantileRegressor(penalty="lasso", alpha="cv")
    compare(lasso, data, {"conquer": ("fit.R", "conquer_cv")}, error)


def matrix_fit() -> None:
    x, y, stations = beijing.load(BEIJING).split(seed=1)[0]
    model = {"loss": "huber", "threshold": 0.1, "penalty": "nuclear", "alpha": 1e-4}
    best = MatrixRegressor(standardize=False, tol=1e-15, **model).fit(x, y)
    least = objective(x, y, np.append(best.intercept_, best.coef_), **model)
    header("Beijing, threshold 0.1, alpha 1e-4", "Time", "Relative gap", "Rounds", "Lead")
    compare(
        MatrixRegressor(standardize=False, **model),
        (x, y, stations),
        {
            "pyproximal FISTA": ("fit.py", "pyproximal_fista"),
            "the same, centred by hand": ("fit.py", "pyproximal_centred"),
            "cvxpy, SCS": ("fit.py", "cvxpy_scs"),
        },
        lambda theta: f"{objective(x, y, theta, **model) / least - 1:.0e}",
        threshold=0.1,
        alpha=1e-4,
        rows=24,
        columns=8,
        goal=least * (1 + 1e-6),
    )


def main() -> None:
    sparse_fits()
    if BEIJING.is_dir():
        matrix_fit()
    else:
        print("\nSet BEIJING to the folder of the stations' files for the matrix fit.")
