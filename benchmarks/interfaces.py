"""Every loss, penalty and method through Python, the command line and REST, small to large."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import tomli_w
from sklearn.exceptions import ConvergenceWarning

import fedfit
from benchmarks.deployment import deployed
from benchmarks.harness import duration, header, row, timed
from fedfit.experiments.simulations import sparse
from fedfit_common.errors import FedfitError
from tests import support
from tests.server.federation import POLICY

SIZES, COLUMNS, SITES = (200, 20_000, 2_000_000), 10, 4
MEDIAN = {"quantile": 0.5, "penalty": "lasso"}
STUDIES: dict[str, dict[str, Any]] = {
    "squared": {"loss": "squared"},
    "huber": {},
    "quantile 0.9": {"quantile": 0.9},
    "three quantiles": {"quantile": [0.1, 0.5, 0.9]},
    "huber, lasso, cv": {"penalty": "lasso", "alpha": "cv"},
    **{f"median, {name}": MEDIAN | {"penalty": name} for name in ("lasso", "scad", "mcp")},
    "huber, csl": {"penalty": "lasso", "method": "csl"},
    **{
        f"median, {name}": MEDIAN | {"method": name}
        for name in ("dhsqr", "drel", "dpqr", "average", "local")
    },
}


def once(fit: Callable[[], fedfit.Model]) -> str:
    start = time.perf_counter()
    try:
        converged = fit().converged
    except FedfitError as error:
        return f"refused ({getattr(error, 'rule', error.code)})"
    return since(start, converged)


def since(start: float, converged: bool) -> str:
    return duration(time.perf_counter() - start) + ("" if converged else ", not converged")


def command(study: dict[str, Any], files: list[Path]) -> str:
    (file := files[0].with_name("study.toml")).write_text(tomli_w.dumps(study))
    start = time.perf_counter()
    done = support.fedfit("fit", file, *files, "--json")
    if done.returncode not in (0, 3):
        raise RuntimeError(done.stderr)
    return since(start, done.returncode == 0)


def at_size(rows: int, folder: Path) -> None:
    sample = sparse(rows, COLUMNS, "t3", seed=int(np.random.default_rng().integers(10**6)))
    table = pd.DataFrame(sample.x).add_prefix("x").assign(y=sample.y)
    frames = {f"site{number}": table.iloc[number::SITES] for number in range(SITES)}
    files = [folder / f"{name}.parquet" for name in frames]
    for file, frame in zip(files, frames.values(), strict=True):
        frame.to_parquet(file, index=False)

    # The published methods single out rows, so only sites without those guards run them.
    methods = '["newton", "csl", "dhsqr", "drel", "dpqr", "average", "local"]'
    lenient = f"methods = {methods}\nmax_leverage = 1\n{POLICY}"
    header(f"{rows:,} rows, {COLUMNS} columns, {SITES} sites", "Python", "Command line", "REST")
    for title, settings in STUDIES.items():
        study = {"formula": "y ~ .", **settings}
        times = [once(partial(fedfit.fit, study, frames)), command(study, files)]
        with deployed(files, rest=True, policy=lenient if "method" in study else POLICY) as served:
            row(title, *times, once(partial(served[0].fit, study)))


def start_up(folder: Path) -> None:
    header("Start-up", "Time")
    row("`fedfit --help`", duration(timed(partial(support.fedfit, "--help"))[0]))
    with support.Services(folder) as services:
        names = (f"site{number}" for number in range(100))
        ready, _ = timed(lambda: services.site(next(names), folder / "site0.parquet").ready(), 3)
    row("A site, until it answers", duration(ready))


def main() -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)  # the table says so instead
    with TemporaryDirectory() as folder:
        for rows in SIZES:
            at_size(rows, Path(folder))
            if rows == SIZES[1]:
                start_up(Path(folder))
