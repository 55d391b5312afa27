"""Runs every experiment, and writes its records, figures and page into one folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from threadpoolctl import threadpool_limits

from fedfit.experiments import beijing, low_rank, sections, sparse
from fedfit.experiments.trials import Record


class Effort(NamedTuple):
    splits: int
    """Of the Beijing data."""
    repetitions: int
    """Of each simulation."""
    totals: tuple[int, ...]
    sizes: tuple[int, ...]
    columns: int
    matrix_totals: tuple[int, ...]
    shape: tuple[int, int]


FULL = Effort(
    splits=50,
    repetitions=10,
    totals=(5000, 10_000, 20_000),
    sizes=(200, 500, 1000),
    columns=500,
    matrix_totals=(2000, 4000, 8000, 16_000, 32_000),
    shape=(20, 20),
)
QUICK = Effort(1, 1, (1500, 3000), (200, 500, 1000), 40, (1000, 4000), (8, 8))


def reproduce(effort: Effort, data: Path | None, out: Path) -> Iterator[str]:
    """Yields each section of results.md as it is done. Without `data`, Beijing is left out."""
    out.mkdir(parents=True, exist_ok=True)
    page = ["# The papers' experiments"]
    # One thread makes CPU time comparable between methods.
    with threadpool_limits(1):
        for section in _sections(effort, data, out):
            page.append(section)
            (out / "results.md").write_text("\n\n".join(page) + "\n", encoding="utf-8")
            yield section


def _sections(effort: Effort, data: Path | None, out: Path) -> Iterator[str]:
    def saved(name: str, records: Iterator[Record]) -> pd.DataFrame:
        frame = pd.DataFrame(records)
        frame.to_csv(out / f"{name}.csv", index=False)
        return frame

    if data is not None:
        yield sections.beijing(saved("beijing", beijing.run(beijing.load(data), effort.splits)))
    records = sparse.run(effort.totals, effort.sizes, effort.columns, effort.repetitions)
    yield sections.sparse(saved("sparse", records), out)
    records = low_rank.run(effort.matrix_totals, effort.shape, effort.repetitions)
    yield sections.low_rank(saved("low-rank", records), out)
