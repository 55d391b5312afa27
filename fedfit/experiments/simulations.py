"""Data with known coefficients."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from fedfit_common.schema import Array

SparseNoise = Literal["normal", "t3", "cauchy"]
LowRankNoise = Literal["normal", "t2.1", "skewed"]

_DEGREES_OF_FREEDOM = {"normal": np.inf, "t3": 3, "t2.1": 2.1, "cauchy": 1}


class Sample(NamedTuple):
    x: Array
    y: Array
    intercept: float
    coef: Array
    """The true coefficients, in the shape of one row of x."""

    def error(self, intercept: float, coef: Array) -> float:
        """An estimate's l2 distance from the truth, the intercept included."""
        distance = np.linalg.norm(coef.ravel() - self.coef.ravel())
        return float(np.hypot(intercept - self.intercept, distance))

    def f1(self, coef: Array) -> float:
        """How well an estimate finds the columns. Every slope other than zero counts as chosen."""
        found = np.count_nonzero(coef * self.coef)
        return float(2 * found / (np.count_nonzero(coef) + np.count_nonzero(self.coef)))


def sparse(
    rows: int = 20_000,
    columns: int = 500,
    noise: SparseNoise = "normal",
    *,
    heteroscedastic: bool = False,
    quantile: float = 0.5,
    correlation: float = 0.5,
    coefficients: Sequence[float] = (1, 2, 3, 4, 5),
    seed: int = 0,
) -> Sample:
    """Wang and Shen's design: y = 1 + x·coefficients + noise, which may be times 1 + 0.4·x₁.

    Columns i and j have correlation^|i − j|. The truth is the line of the given quantile.
    """
    rng = np.random.default_rng(seed)
    by_column = rng.standard_normal((columns, rows))
    for j in range(1, columns):
        by_column[j] = correlation * by_column[j - 1] + (1 - correlation**2) ** 0.5 * by_column[j]
    x = np.ascontiguousarray(by_column.T)
    coef = np.zeros(columns)
    coef[: len(coefficients)] = coefficients
    tilt = 0.4 * heteroscedastic
    y = 1 + x @ coef + (1 + tilt * x[:, 0]) * _student(rng, noise, rows)
    offset = float(stdtrit(_DEGREES_OF_FREEDOM[noise], quantile))
    coef[0] += tilt * offset
    return Sample(x, y, 1 + offset, coef)


def low_rank(
    rows: int,
    shape: tuple[int, int] = (20, 20),
    noise: LowRankNoise = "normal",
    *,
    rank: int = 3,
    seed: int = 0,
) -> Sample:
    """y = <x, coef> + noise, with standard normal x and singular values rank, ..., 2, 1.

    The truth is the conditional mean. Skewed noise is a centred log-normal times exp(x₁₁/2),
    so its median is not zero and moves with x.
    """
    rng = np.random.default_rng(seed)
    left, right = (np.linalg.qr(rng.standard_normal((side, rank))).Q for side in shape)
    coef = (left * np.arange(rank, 0, -1)) @ right.T
    x = rng.standard_normal((rows, *shape))
    if noise == "skewed":
        errors = (rng.lognormal(size=rows) - np.exp(0.5)) * np.exp(x[:, 0, 0] / 2)
    else:
        errors = _student(rng, noise, rows)
    return Sample(x, np.tensordot(x, coef) + errors, 0, coef)


def _student(rng: np.random.Generator, noise: str, rows: int) -> Array:
    if noise == "normal":
        return rng.standard_normal(rows)
    return rng.standard_t(_DEGREES_OF_FREEDOM[noise], rows)
