"""Cox regression beside lifelines and R's coxph, by CPU time."""

import time
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import duration, header, peer, row
from fedfit import CoxRegressor

ROWS, COLUMNS, SITES = 200_000, 20, 10
PEERS = {"lifelines": "cox_lifelines.py", "coxph": "coxph.R"}


def cohort(rows: int, seed: int, tied: bool) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, COLUMNS))
    event = rng.exponential(365, rows) / np.exp(x @ rng.normal(0, 0.2, COLUMNS))
    days = np.minimum(event, end := rng.exponential(730, rows))
    return x, np.column_stack([np.ceil(days) if tied else days, event < end])


def measure(x: np.ndarray, y: np.ndarray, sites: Any, **settings: Any) -> tuple[float, int, Any]:
    """The peak is that of a first call, and the time the lesser of two more."""
    tracemalloc.start()
    fit = CoxRegressor(**settings).fit(x, y, sites=sites)
    peak, times = tracemalloc.get_traced_memory()[1], []
    tracemalloc.stop()
    for _ in range(2):
        start = time.process_time()
        fit.fit(x, y, sites=sites)
        times.append(time.process_time() - start)
    return min(times), peak, fit.coef_


def compare(seed: int, tied: bool) -> None:
    title = f"{COLUMNS} columns, {'whole days' if tied else 'no ties'} (seed {seed})"
    header(title, "CPU time", "Peak memory", "Largest difference", "Lead")
    x, y = cohort(ROWS, seed, tied)
    with TemporaryDirectory() as folder:
        table = pd.DataFrame(x).add_prefix("x").assign(time=y[:, 0], status=y[:, 1])
        table.to_csv(file := Path(folder, "table.csv"), index=False)
        peers = {name: found for name, script in PEERS.items() if (found := peer(script, file))}
    for name, found in peers.items():
        row(f"{name}, {ROWS:,} rows", duration(found["seconds"]), "", "", "")
    ours: dict[str, tuple[Any, dict[str, str]]] = {
        "the peers' standard errors": (None, {"covariance": "model"}),
        "robust ones": (None, {}),
        f"robust ones, {SITES} sites": (np.arange(SITES).repeat(ROWS // SITES), {}),
    }
    for name, (sites, settings) in ours.items():
        seconds, peak, coef = measure(x, y, sites, **settings)
        beside = "", ""
        if peers:
            fastest = min(peers.values(), key=lambda found: found["seconds"])
            difference = np.abs(coef - fastest["theta"]).max()
            beside = f"{difference:.0e}", f"{fastest['seconds'] / seconds:.1f}×"
        row(f"**fedfit, {name}**", duration(seconds), f"{peak / 1e6:.0f} MB", *beside)
    seconds, peak, _ = measure(*cohort(10 * ROWS, seed, tied), None)
    row(
        f"**fedfit, robust ones, {10 * ROWS:,} rows**",
        duration(seconds),
        f"{peak / 1e6:.0f} MB",
        "",
        "",
    )


def main() -> None:
    seed = int(np.random.default_rng().integers(10**6))
    CoxRegressor().fit(*cohort(1000, seed, True))  # so that no import is measured
    compare(seed, tied=True)
    compare(seed, tied=False)
