"""The guards that count: groups of patients, and the data behind a reply."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from fedfit_client.data.block import Block
from fedfit_client.data.design import Design
from fedfit_client.privacy.policy import Policy
from fedfit_client.release import Release
from fedfit_client.statistics import folds
from fedfit_common.errors import Refused, Rule
from fedfit_common.families import Huber
from fedfit_common.protocol.envelope import Question
from fedfit_common.protocol.fitting import Gradient, Hessian, Scores
from fedfit_common.schema import Array, Indices


@dataclass
class Tally:
    """Amounts that add across sites. Each that is `short` here must reach `needed` over all."""

    amounts: Array
    needed: Array | float
    cause: Callable[[int], Refused]
    short: np.ndarray
    of_rows: bool = False
    """Whether it is about which rows the site has."""
    bounds_rows: bool = False
    """Whether passing it says that all rows lie within limits that the question chose."""

    @classmethod
    def of(
        cls, amounts: ArrayLike, needed: Array | float, cause: Callable[[int], Refused]
    ) -> Tally:
        """An amount of zero has nothing to give away."""
        amounts = np.array(amounts, np.float64, ndmin=1)
        return cls(amounts, needed, cause, (amounts > 0) & (amounts < needed))

    def refusal(self, totals: Array | None = None) -> Refused | None:
        short = self.short if totals is None else self.short & (totals < self.needed)
        return self.cause(int(short.argmax())) if short.any() else None


def patients_in(patients: Indices | None, groups: np.ndarray) -> Array:
    """For each column of a true-or-false (rows, groups) array. A patient's rows are adjacent."""
    if patients is not None and len(groups):
        starts = np.flatnonzero(np.diff(patients, prepend=patients[0] - 1))
        groups = np.logical_or.reduceat(groups, starts)
    return np.asarray(np.count_nonzero(groups, axis=0), np.float64)


def tallies(
    question: Question, release: Release, design: Design, policy: Policy
) -> Iterator[Tally]:
    """For any answer from a design. Their number depends on the question alone."""
    least = policy.min_size
    yield _share(question, release, design, policy)
    if isinstance(question, Hessian):
        weights = release.weights[0]
        yield Tally.of(
            weights.sum(),
            least * weights.max(initial=0) * (1 - 1e-9),
            lambda _: Refused.by(
                Rule.SIZE,
                f"fewer than {least} rows carry this Hessian's weight. "
                "Use a wider bandwidth or threshold",
            ),
        )
    if isinstance(question, Gradient | Hessian) and question.fold:
        yield Tally.of(
            design.total(partial(_in_fold, question)).sums["patients"],
            least,
            lambda _: Refused.by(
                Rule.SIZE, f"a fold has fewer than {least} patients. Set alpha, or use more rows"
            ),
        )
    if isinstance(question, Gradient | Scores) and isinstance(question.at.loss, Huber):
        clipped = Tally.of(
            design.total(partial(_clipped, question, question.at.loss)).sums["patients"],
            least,
            lambda side: Refused.by(
                Rule.CLIPPED,
                f"fewer than {least} patients lie {('beyond', 'within')[side]} "
                f"the Huber threshold. Use a {('smaller', 'larger')[side]} threshold",
            ),
        )
        clipped.bounds_rows = not clipped.amounts[0]
        yield clipped


def _share(question: Question, release: Release, design: Design, policy: Policy) -> Tally:
    columns = question.columns if isinstance(question, Hessian | Scores) else None
    width = 1 + (design.width if columns is None else len(columns))
    numbers = max(value.size for value in release.sums.values())
    return Tally.of(
        len(design.ids),
        numbers / (policy.max_reply_share * width) - 1e-6,
        lambda _: Refused.by(
            Rule.SHARE,
            f"{numbers} numbers are too many for the rows behind them. "
            "Use fewer columns, a penalty or more sites",
        ),
    )


def _in_fold(question: Gradient | Hessian, block: Block) -> Release:
    assert question.fold is not None
    members = folds.members(block, question.fold, block.shift(question.center))
    return Release({"patients": patients_in(block.patients, members > 0)})


def _clipped(question: Gradient | Scores, loss: Huber, block: Block) -> Release:
    """Beside the Gram matrix, a Huber gradient is a sum over either side of the threshold alone."""
    shift = block.shift(question.center)
    beyond = np.abs(block.residuals(question.at, shift)) > loss.threshold
    sides = np.array([beyond, ~beyond])
    if isinstance(question, Gradient) and question.fold:
        sides &= folds.members(block, question.fold, shift) > 0
    return Release({"patients": patients_in(block.patients, sides.T)})
