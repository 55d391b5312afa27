"""The guards on a design's columns: none may single out a few patients."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from fedfit_client.data.block import Block
from fedfit_client.data.design import Design
from fedfit_client.privacy.guards.sizes import Tally, patients_in
from fedfit_client.privacy.policy import Policy
from fedfit_client.release import Release
from fedfit_common.errors import Refused, Rule
from fedfit_common.schema import Array, Indices
from fedfit_common.study.plan import Plan

MAX_CELLS = 32_749
"""Of one term, and a prime. Beyond it, cells share a count."""

_REMEDY = "Merge levels, drop the term, or leave those rows out with `where`"


def dummies(design: Design) -> Indices:
    """The columns that hold nothing but 0 and 1."""

    def others(block: Block) -> Release:
        x = _values(block)[:, :-1]
        return Release({"others": np.sum((x != 0) & (x != 1), axis=0, dtype=np.float64)})

    return np.flatnonzero(design.total(others).sums["others"] == 0)


def tallies(
    plan: Plan, design: Design, mean: Array, dummies: Indices, policy: Policy
) -> Iterator[Tally]:
    least, names = policy.min_size, [*plan.names(design.shape), plan.response]
    families = _families(plan)
    usual = next(iter(design.blocks.map(partial(_usual, least)))).sums["usual"]
    found = design.total(partial(_count, usual, families)).sums

    def rare(index: int) -> Refused:
        return Refused.by(
            Rule.SIZE, f"{names[index]!r} sets fewer than {least} patients apart. {_REMEDY}"
        )

    # Sites can add their counts only about a value that they share, as dummies share 0 and 1.
    yield Tally.of(found["not 0"], least, rare)
    yield Tally.of(found["not 1"], least, rare)
    unusual = Tally.of(found["unusual"], least, rare)
    unusual.short &= (usual != 0) & (usual != 1)
    yield unusual

    for term, family in families.items():
        cause = Refused.by(
            Rule.SIZE, f"a level or cell of {term!r} has fewer than {least} patients. {_REMEDY}"
        )
        cells = Tally.of(found[f"cells of {term}"], least, lambda _, cause=cause: cause)  # type: ignore[misc]
        cells.short &= np.isin(np.concatenate(family), dummies).all()
        yield cells

    if policy.max_leverage < 1:
        yield _extremes(design, mean, names, policy)


def gaps(design: Design, refilled: Design | None, least: int) -> Tally:
    """Sums under two ways of filling a column's gaps differ by the rows with those gaps."""
    counts = np.zeros(design.width)
    if refilled is not None:
        one, other = (
            d.blocks.map(lambda block: Release({"x": _values(block)[:, :-1]}))
            for d in (design, refilled)
        )
        changed = np.vstack([a.sums["x"] != b.sums["x"] for a, b in zip(one, other, strict=True)])
        counts = patients_in(design.patients, changed)
    return Tally.of(
        counts,
        least,
        lambda _: Refused.by(
            Rule.SIZE,
            f"fewer than {least} patients have a gap that an earlier study filled "
            'with another value. Use missing = "drop"',
        ),
    )


def _families(plan: Plan) -> dict[str, list[list[int]]]:
    """For each term with cells that have no column of their own, such as a reference level: its
    columns, and those of each term within it."""
    variables = {
        ":".join(part.variable.label for part in term): {part.variable for part in term}
        for term in plan.terms()
    }
    groups = plan.groups()
    return {
        term: [groups[other] for other in groups if variables[other] <= variables[term]]
        for term, columns in groups.items()
        if len(columns) > 1 or len(variables[term]) > 1
    }


def _values(block: Block) -> Array:
    return np.column_stack([block.x + block.origin, block.y])


def _usual(least: int, block: Block) -> Release:
    """If all but a few patients share a value, it is the median of the first few."""
    values = _values(block)
    if block.patients is not None:
        values = values[np.unique(block.patients, return_index=True)[1]]
    first = np.sort(values[: 2 * least - 1], axis=0)
    return Release({"usual": first[len(first) // 2] if len(first) else np.zeros(first.shape[1])})


def _count(usual: Array, families: dict[str, list[list[int]]], block: Block) -> Release:
    values = _values(block)
    not_zero, not_one = values != 0, values != 1
    groups = {
        "not 0": not_zero,
        "not 1": not_one,
        "unusual": values != usual,
    }
    sums = {name: patients_in(block.patients, group) for name, group in groups.items()}
    for term, family in families.items():
        cell = np.zeros(len(values), np.int64)
        for columns in family:
            level = (~not_one[:, columns] * np.arange(1, len(columns) + 1)).max(axis=1)
            cell = (cell * (len(columns) + 1) + level) % MAX_CELLS
        if block.patients is not None:
            cell = np.unique(np.column_stack([cell, block.patients]), axis=0)[:, 0]
        size = min(math.prod(len(columns) + 1 for columns in family), MAX_CELLS)
        sums[f"cells of {term}"] = np.bincount(cell, minlength=size).astype(np.float64)
    return Release(sums)


def _extremes(design: Design, mean: Array, names: list[str], policy: Policy) -> Tally:
    """A covariate is a weight too: if one row dominates it, its products are that row."""

    def spread(block: Block) -> Release:
        squares = (block.x - block.shift(mean)) ** 2
        return Release({"all": squares.sum(axis=0), "most": squares.max(axis=0, initial=0)})

    total = most = np.zeros(design.width)
    for part in design.blocks.map(spread):
        total, most = total + part.sums["all"], np.maximum(most, part.sums["most"])
    return Tally.of(
        total,
        most / policy.max_leverage,
        lambda index: Refused.by(
            Rule.EXTREME,
            f"one row holds nearly all the spread of {names[index]!r}. "
            "Take its logarithm, or limit its range with `where`",
        ),
    )
