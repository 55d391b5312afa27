"""The answer to each fitting question, as a function of one block of rows."""

from functools import partial

import numpy as np

from fedfit_client.data.block import Block
from fedfit_client.data.design import Design
from fedfit_client.statistics import folds
from fedfit_client.statistics.release import Release
from fedfit_common.errors import StudyError
from fedfit_common.protocol import triangle
from fedfit_common.protocol.fitting import (
    Covariances,
    Errors,
    FittingQuestion,
    Gradient,
    Hessian,
    Point,
    Scores,
    Spread,
)
from fedfit_common.schema import Array

MAX_HESSIAN_COLUMNS = 4000


def answer(question: FittingQuestion, design: Design, *, guarded: bool) -> Release:
    """Weights are declared only if `guarded`. For Errors they are over the held-out rows."""
    check_shapes(question, design)
    if isinstance(question, Errors):
        if design.held_out is None:
            raise StudyError("the study holds no rows out")
        design = design.held_out
    return design.total(partial(_answer_block, question, design.shape, guarded))


def check_shapes(question: FittingQuestion, design: Design) -> None:
    width = design.width
    for name, value in vars(question).items():
        value = getattr(value, "key", value)
        vector = value.coef if isinstance(value, Point) else value
        if name != "columns" and isinstance(vector, np.ndarray) and vector.shape != (width,):
            raise StudyError(f"{name} has shape {vector.shape}, but the design has {width} columns")
    if isinstance(question, Hessian | Scores):
        columns = np.arange(width) if question.columns is None else question.columns
        if columns.ndim != 1 or ((columns < 0) | (columns >= width)).any():
            raise StudyError(f"columns must be a list of numbers from 0 to {width - 1}")
        if len(columns) > MAX_HESSIAN_COLUMNS:
            raise StudyError(f"a Hessian has at most {MAX_HESSIAN_COLUMNS} columns")
    if (
        isinstance(question, Gradient)
        and (question.baseline or question.at).loss != question.at.loss
    ):
        raise StudyError("the baseline must have the same loss as the point")
    if isinstance(question, Covariances) and (len(design.shape) != 2 or not question.unit.all()):
        raise StudyError("covariances need matrix covariates, and units other than zero")


def _answer_block(
    question: FittingQuestion, shape: tuple[int, ...], guarded: bool, block: Block
) -> Release:
    shift = block.shift(question.center)
    match question:
        case Gradient():
            release = _gradient(question, block, shift, guarded)
        case Hessian():
            release = _hessian(question, block, shift)
        case Spread():
            release = _spread(question, block, shift, guarded)
        case Covariances():
            release = _covariances(question, block, shift, shape)
        case Scores():
            release = _scores(question, block, shift)
        case Errors():
            release = _errors(question, block, shift)
    if not guarded:
        release.weights = []
    return release


def totals(block: Block) -> Release:
    """The sums with which a site answers Open."""
    rows = np.float64(len(block.y))
    return Release(
        {"rows": np.array(rows), "x": block.sums + rows * block.offset, "y": _sum(block.y)}
    )


def _sum(terms: Array) -> Array:
    return np.asarray(terms.sum())


def _spread(question: Spread, block: Block, shift: Array, guarded: bool) -> Release:
    distance = np.abs(block.y - question.location)
    squares = block.squares - shift * (2 * block.sums - len(distance) * shift)
    release = Release({"x": squares, "y": _sum(np.sqrt(np.sqrt(np.sqrt(distance))))})
    if guarded:
        # The roots multiply no covariate, so they cannot be combined with a gradient to isolate an
        # outlier. The risk is a search through many locations, and bounded weights show that too.
        typical = np.median(distance) if len(distance) else 0
        release.weights = [distance / np.maximum(distance + typical, 1e-300)]
    return release


def _gradient(question: Gradient, block: Block, shift: Array, guarded: bool) -> Release:
    at, baseline, fold = question.at, question.baseline, question.fold
    keep = None if fold is None else folds.members(block, fold, shift)

    def kept(terms: Array) -> Array:
        return terms if keep is None else keep * terms

    def loss_total(point: Point, r: Array | None = None, score: Array | None = None) -> Array:
        """Remembered, since this round's point is the next one's baseline."""

        def compute() -> Array:
            residuals = block.residuals(point, shift) if r is None else r
            return _sum(kept(point.loss.value(residuals, score)))

        key = point.loss, point.coef.tobytes(), point.intercept, shift.tobytes()
        return block.totals.get(key, compute) if fold is None else compute()

    # Differences of a loss tell as much as its scores at both ends.
    ends = [baseline.loss.score(block.residuals(baseline, shift))] if guarded and baseline else []
    r = block.residuals(at, shift)
    score = at.loss.score(r)
    weights = [score, *ends]
    sums = {"gradient": -block.weighted_sum(kept(score), shift), "score2": _sum(kept(score) ** 2)}
    if baseline is not None:
        sums["change"] = np.asarray(loss_total(at, r, score) - loss_total(baseline))
    if question.total:
        sums["loss"] = loss_total(at, r, score)
        weights += [at.loss.value(r, score)] if guarded else []
    if question.scale is not None:
        size = np.abs(r)
        weights += [size / (size + question.scale), at.loss.curvature(r)]
        sums["spread"], sums["curvature"] = _sum(kept(weights[-2])), _sum(kept(weights[-1]))
    if keep is not None:
        sums["rows"], weights = _sum(keep), [*map(kept, weights), keep]
    return Release(sums, weights)


def _hessian(question: Hessian, block: Block, shift: Array) -> Release:
    at, weights = question.at, None
    if at is not None:
        weights = at.loss.curvature(block.residuals(at, shift))
    if question.fold is not None:
        keep = folds.members(block, question.fold, shift)
        weights = keep if weights is None else keep * weights
    products = block.weighted_products(weights, shift, question.columns)
    declared = np.ones(len(block.y)) if weights is None else weights
    return Release({"hessian": triangle.pack(products)}, [declared])


def _covariances(
    question: Covariances, block: Block, shift: Array, shape: tuple[int, ...]
) -> Release:
    matrices = ((block.x - shift) / question.unit).reshape(-1, *shape)
    by_row = matrices.transpose(1, 0, 2).reshape(shape[0], -1)
    by_column = matrices.reshape(-1, shape[1])
    sums = {"rows": by_row @ by_row.T, "columns": by_column.T @ by_column}
    return Release(sums, [np.ones(len(block.y))])


def _scores(question: Scores, block: Block, shift: Array) -> Release:
    score = question.at.loss.score(block.residuals(question.at, shift))
    columns = slice(None) if question.columns is None else question.columns
    terms = np.column_stack([score, (block.x[:, columns] - shift[columns]) * score[:, None]])
    if block.patients is not None and len(terms):
        terms = np.add.reduceat(terms, np.unique(block.patients, return_index=True)[1])
    sums = {"scores": triangle.pack(terms.T @ terms), "clusters": np.array(float(len(terms)))}
    return Release(sums, [score * score])


def _errors(question: Errors, block: Block, shift: Array) -> Release:
    r = block.residuals(question.at, shift)
    terms = {"rows": np.ones(len(r)), "absolute": np.abs(r), "loss": question.at.loss.value(r)}
    if question.squared:
        terms["squared"] = r * r
    return Release({name: _sum(term) for name, term in terms.items()}, list(terms.values()))
