"""A fit on this site's own rows, for the published methods."""

from functools import partial

import numpy as np

from fedfit_client.data.block import Block
from fedfit_client.data.design import Design
from fedfit_client.statistics import sums
from fedfit_client.statistics.release import Release
from fedfit_common.errors import DataError, StudyError
from fedfit_common.families import Quantile
from fedfit_common.penalties import Lasso, Nuclear
from fedfit_common.protocol.fitting import Gradient
from fedfit_common.protocol.local import LocalFit
from fedfit_common.schema import Array
from fedfit_common.solvers.admm import admm, sparse_admm

# The solver holds a few copies of the rows in memory, 2 GB each at this size.
MAX_CELLS = 2**28


def answer(question: LocalFit, design: Design) -> Release:
    _check(question, design)
    at, rows = question.at, len(design.ids)
    if not rows:
        return _release(0, np.zeros(1 + design.width), "solved", False, [])
    factor = 1 / np.append(1, question.unit)
    start = np.append(at.intercept, at.coef) / factor
    factor[question.fixed] = 0
    z, y = gather(design, question.center)
    z *= factor

    shift, weights = np.zeros(len(start)), []
    if question.gradient is not None:
        # The very gradient that this site added to the total, down to the signs of its zeros.
        own = sums.answer(Gradient(center=question.center, at=at), design, guarded=True)
        shift, weights = own.sums["gradient"] * factor / rows - question.gradient, own.weights

    alpha, tol = question.alpha, question.tol
    if question.penalty == "lasso" and alpha:
        solution = sparse_admm(z, y, at.loss, Lasso(alpha), shift, start, tol)
    else:
        penalty = Nuclear(alpha, design.shape) if alpha else Lasso(0)
        solution = admm(z, y, at.loss, penalty, shift, start, tol)
    undetermined = not alpha and np.linalg.matrix_rank(z) < np.count_nonzero(factor)
    weights = [solution.scores, *weights]
    return _release(rows, solution.theta, solution.status, bool(undetermined), weights)


def _release(
    rows: int, theta: Array, status: str, undetermined: bool, weights: list[Array]
) -> Release:
    outcome = {
        "rows": rows,
        "theta": rows * theta,
        "unfinished": status == "unfinished",
        "unbounded": status == "unbounded",
        "undetermined": undetermined,
    }
    return Release(
        {name: np.asarray(value, np.float64) for name, value in outcome.items()}, weights
    )


def gather(design: Design, center: Array | None = None) -> tuple[Array, Array]:
    """A copy of all rows: z = (1, x − center), and y."""
    blocks = [block.sums for block in design.blocks.map(partial(_rows, center))]
    z, y = (np.concatenate([block[name] for block in blocks]) for name in ("z", "y"))
    return z, y


def _rows(center: Array | None, block: Block) -> Release:
    z = np.column_stack([np.ones(len(block.y)), block.x - block.shift(center)])
    return Release({"z": z, "y": block.y})


def _check(question: LocalFit, design: Design) -> None:
    at, fixed, width = question.at, question.fixed, design.width
    sums.check_shapes(Gradient(center=question.center, at=at), design)
    if question.unit.shape != (width,) or (question.unit <= 0).any():
        raise StudyError(f"unit must be {width} positive numbers")
    if question.gradient is not None and question.gradient.shape != (1 + width,):
        raise StudyError(f"gradient must be {1 + width} numbers, the intercept's first")
    if fixed.ndim != 1 or ((fixed < 0) | (fixed > width)).any():
        raise StudyError(f"fixed must be a list of numbers from 0 to {width}")
    if question.penalty == "nuclear" and len(design.shape) != 2:
        raise StudyError("the nuclear penalty needs matrix covariates")
    if isinstance(at.loss, Quantile) and at.loss.bandwidth:
        raise StudyError("a local fit uses the exact check loss, so its bandwidth must be 0")
    if len(design.ids) * width > MAX_CELLS:
        raise DataError(f'a local fit holds at most {MAX_CELLS:,} cells; use method = "newton"')
