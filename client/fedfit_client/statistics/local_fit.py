"""A fit on this site's own rows, for the published methods."""

import math
from functools import partial

import numpy as np

from fedfit_client.data.block import Block
from fedfit_client.data.design import Design
from fedfit_client.release import Release
from fedfit_client.statistics.base import Statistic
from fedfit_client.statistics.gradient import GradientSums
from fedfit_common.errors import DataError, StudyError
from fedfit_common.families import Loss
from fedfit_common.penalties import Lasso, Nuclear
from fedfit_common.protocol.fitting import Gradient
from fedfit_common.protocol.local import LocalFit
from fedfit_common.schema import Array
from fedfit_common.solvers.admm import admm, sparse_admm
from fedfit_common.structures import structure_of

# The solver holds a few copies of the rows in memory, 2 GB each at this size.
MAX_CELLS = 2**28
_FAR = 1e3


class LocalModel(Statistic[LocalFit]):
    """It is no sum, so it declares the scores that its coefficients balance."""

    def check(self) -> None:
        question, width, loss = self.question, self.width, self.question.at.loss
        if question.unit.shape != (width,) or (question.unit <= 0).any():
            raise StudyError(f"unit must be {width} positive numbers")
        if question.gradient is not None and question.gradient.shape != (1 + width,):
            raise StudyError(f"gradient must be {1 + width} numbers, the intercept's first")
        if question.fixed.ndim != 1 or ((question.fixed < 0) | (question.fixed > width)).any():
            raise StudyError(f"fixed must be a list of numbers from 0 to {width}")
        if question.penalty not in structure_of(self.shape).penalties:
            raise StudyError(f"the {question.penalty} penalty needs matrix covariates")
        if loss.kinked and loss.width:
            raise StudyError("a local fit uses the exact check loss, so its bandwidth must be 0")

    def answer(self, design: Design, disclose: bool) -> Release:
        question, rows = self.question, len(design.ids)
        at, alpha, tol = question.at, question.alpha, question.tol
        if not isinstance(at.loss, Loss):
            raise StudyError("a local fit needs a loss of the residuals")
        if rows * self.width > MAX_CELLS:
            raise DataError(f'a local fit holds at most {MAX_CELLS:,} cells; use method = "newton"')
        if not rows:
            return _release(0, np.zeros(1 + self.width), "solved", False, {"theta": np.zeros(0)})
        factor = 1 / np.append(1, question.unit)
        start = np.append(at.intercept, at.coef) / factor
        factor[question.fixed] = 0
        z, y = gather(design, question.center)
        z *= factor
        if math.isfinite(at.loss.reach):  # the solver's own sums would be lost beside an outlier
            limit = _FAR * (np.quantile(np.abs(y - at.intercept), 0.75) or np.inf) + at.loss.reach
            y = y.clip(at.intercept - limit, at.intercept + limit)

        shift, weights = np.zeros(len(start)), {}
        if question.gradient is not None:
            # The very gradient that this site added to the total, down to the signs of its zeros.
            own = GradientSums(Gradient(center=question.center, at=at), self.shape)
            release = own.answer(design, disclose)
            shift = release.sums["gradient"] * factor / rows - question.gradient
            weights = release.weights

        if question.penalty == "lasso" and alpha:
            solution = sparse_admm(z, y, at.loss, Lasso(alpha), shift, start, tol)
        else:
            penalty = Nuclear(alpha, self.shape) if alpha else Lasso(0)
            solution = admm(z, y, at.loss, penalty, shift, start, tol)
        undetermined = not alpha and np.linalg.matrix_rank(z) < np.count_nonzero(factor)
        weights = {"theta": solution.scores, **weights}
        return _release(rows, solution.theta, solution.status, bool(undetermined), weights)


def _release(
    rows: int, theta: Array, status: str, undetermined: bool, weights: dict[str, Array]
) -> Release:
    outcome = {
        "rows": rows,
        "theta": rows * theta,
        "unfinished": status == "unfinished",
        "unbounded": status == "unbounded",
        "undetermined": undetermined,
    }
    sums = {name: np.asarray(value, np.float64) for name, value in outcome.items()}
    return Release(sums, weights, dict.fromkeys(weights, 1))


def gather(design: Design, center: Array | None = None) -> tuple[Array, Array]:
    """A copy of all rows: z = (1, x − center), and y less any offset."""
    blocks = [block.sums for block in design.blocks.map(partial(_rows, center))]
    z, y = (np.concatenate([block[name] for block in blocks]) for name in ("z", "y"))
    return z, y


def _rows(center: Array | None, block: Block) -> Release:
    y = block.y if block.offsets is None else block.y - block.offsets
    return Release({"z": block.z(block.shift(center)), "y": y})
