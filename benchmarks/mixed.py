"""A logistic model with an intercept for each site beside R's glmer, by CPU time."""

import time
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.special import expit

import fedfit
from benchmarks.harness import duration, header, peer, row

ROWS, SITES, COLUMNS = 100_000, 20, 5
STUDY = {"formula": "y ~ . + (1 | site())", "family": "binomial"}


def hospitals(rows: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    x, site = rng.normal(size=(rows, COLUMNS)), rng.integers(SITES, size=rows)
    eta = x @ rng.normal(0, 0.5, COLUMNS) + rng.normal(-1, 0.5, SITES)[site]
    return pd.DataFrame(x).add_prefix("x").assign(site=site, y=rng.binomial(1, expit(eta)))


def measure(table: pd.DataFrame) -> tuple[float, int, fedfit.Model]:
    """The peak is that of a first call, and the time that of a second."""
    tracemalloc.start()
    fedfit.fit(STUDY, table, split_by="site")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    start = time.process_time()
    model = fedfit.fit(STUDY, table, split_by="site")
    return time.process_time() - start, peak, model


def main() -> None:
    seed = int(np.random.default_rng().integers(10**6))
    fedfit.fit(STUDY, hospitals(2000, seed), split_by="site")  # so that no import is measured
    title = f"{COLUMNS} columns, {SITES} sites (seed {seed})"
    header(title, "CPU time", "Peak memory", "Rounds", "Largest difference", "Lead")
    with TemporaryDirectory() as folder:
        hospitals(ROWS, seed).to_csv(file := Path(folder, "table.csv"), index=False)
        if glmer := peer("glmer.R", file):
            row(f"glmer, {ROWS:,} rows", duration(glmer["seconds"]), "", "", "", "")
    for rows in ROWS, 10 * ROWS:
        seconds, peak, model = measure(hospitals(rows, seed))
        beside = "", ""
        if glmer and rows == ROWS:
            theta = [model.intercept, *model.coef, model.statistics["group_sd"]]
            difference = np.abs(np.subtract(theta, glmer["theta"])).max()
            beside = f"{difference:.0e}", f"{glmer['seconds'] / seconds:.0f}×"
        memory = f"{peak / 1e6:.0f} MB"
        row(f"**fedfit, {rows:,} rows**", duration(seconds), memory, model.n_rounds, *beside)
