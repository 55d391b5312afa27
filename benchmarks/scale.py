"""Wide problems, many sites and tall tables: time and memory."""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import psutil

from benchmarks.harness import duration, header, row, timed
from fedfit import MatrixRegressor, QuantileRegressor
from fedfit.experiments.simulations import Sample, low_rank, sparse
from fedfit_client.data.design import Design
from fedfit_client.statistics import statistic
from fedfit_common.families import Huber, Quantile
from fedfit_common.protocol.fitting import Gradient, Point
from fedfit_common.study.definition import Study
from fedfit_server.analyses.fit import fit
from fedfit_server.federation.federation import Federation
from fedfit_server.federation.links.rest import RestLink
from tests.support import TOKEN, Services
from tests.transport.rig import OPEN_POLICY


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


def wide_case(title: str, estimator: Any, make: Callable[[], Sample], sites: int) -> None:
    sample = make()
    labels = np.arange(len(sample.y)) * sites // len(sample.y)
    start = time.perf_counter()
    estimator.fit(sample.x, sample.y, sites=labels)
    seconds = time.perf_counter() - start
    tracemalloc.start()
    estimator.fit(sample.x, sample.y, sites=labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    error = sample.error(estimator.intercept_, estimator.coef_)
    rounds = estimator.n_rounds_ if estimator.converged_ else "not converged"
    sizes = megabytes(sample.x.nbytes), megabytes(peak)
    row(title, f"{len(sample.y):,}", sites, duration(seconds), rounds, f"{error:.2f}", *sizes)


def wide() -> None:
    header("Problem", "Rows", "Sites", "Time", "Rounds", "Error", "X", "Peak beyond X")
    for side in (64, 100):
        for rows in (2_000, 20_000):
            make = partial(low_rank, rows, (side, side), "t2.1")
            wide_case(f"{side} × {side}, defaults", MatrixRegressor(), make, 10)
    scad = QuantileRegressor(penalty="scad")
    for rows in (2_000, 20_000):
        wide_case("p = 20,000, SCAD", scad, partial(sparse, rows, 20_000, "t3"), 10)
    for rows in (20_000, 200_000):
        wide_case("p = 500, SCAD", scad, partial(sparse, rows, 500, "t3"), 200)


def gradient_case(rows: int, columns: int) -> None:
    rng = np.random.default_rng()
    x, y = rng.normal(size=(rows, columns)), rng.normal(size=rows)
    design, center = Design.of(x, y), np.zeros(columns)
    plain, _ = timed(lambda: (y - x @ rng.normal(size=columns)) @ x)
    ratios = []
    for loss in (Huber(threshold=1), Quantile(quantile=0.5, bandwidth=0.1)):
        points = [Point(loss=loss, coef=center)]

        def step(points: list[Point] = points) -> None:
            """As in a fitting round: a new point, and the change since the last."""
            points.append(Point(loss=points[0].loss, coef=rng.normal(size=columns) / columns))
            question = Gradient(center=center, at=points[-1], baseline=points[-2])
            statistic(question, design).answer(design, disclose=False)

        ratios.append(f"{timed(step)[0] / plain:.2f}")
    row(f"{rows:,} × {columns}", duration(plain), *ratios)


def memory_case(services: Services, name: str, file: Path, design: int) -> None:
    site = services.site(name, file, policy=OPEN_POLICY).ready()
    start = time.perf_counter()
    result = fit(Federation([RestLink(name, site.url, TOKEN)]), Study(formula="y ~ ."))
    seconds = time.perf_counter() - start
    memory = psutil.Process(site.process.pid).memory_info()
    held = memory.rss - memory.shared  # pages of files are the system's to reclaim
    row(name, duration(seconds), len(result.rounds), megabytes(held), f"{held / design:.2f}")
    site.kill()


def tall() -> None:
    header("A site's gradient", "Two plain passes", "Huber, as a multiple", "Quantile")
    for shape in ((200_000, 500), (500_000, 200), (2_000_000, 50), (2_000_000, 5)):
        gradient_case(*shape)

    header("A guarded site, 2,000,000 × 100", "Fit", "Rounds", "Memory held", "Over the design")
    x = np.random.default_rng().normal(size=(2_000_000, 100))
    table = pd.DataFrame(x, columns=[f"x{j}" for j in range(100)])
    table["y"] = x[:, 0] + np.random.default_rng().standard_t(3, len(x))
    with TemporaryDirectory() as name, Services(folder := Path(name)) as services:
        table.to_parquet(folder / "tall.parquet", row_group_size=100_000)
        (folder / "tall.toml").write_text('path = "tall.parquet"\nmemory = "200MB"')
        memory_case(services, "in-memory", folder / "tall.parquet", x.nbytes)
        memory_case(services, "in-blocks", folder / "tall.toml", x.nbytes)


def main() -> None:
    wide()
    tall()
