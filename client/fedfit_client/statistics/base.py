"""What a statistic must say."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from math import prod
from typing import ClassVar

import numpy as np
from pydantic import BaseModel

from fedfit_client.data.block import Block
from fedfit_client.data.design import Design
from fedfit_client.data.figures import Tabulation
from fedfit_client.release import Release
from fedfit_client.statistics.terms import Term
from fedfit_common.errors import DataError, StudyError
from fedfit_common.protocol.fitting import Point
from fedfit_common.schema import Array, Indices

MAX_COLUMNS = 4000


class Statistic[Q: BaseModel](ABC):
    """The answer to one question. It holds no rows, so that it can go to a cluster's workers."""

    by_group: ClassVar[bool] = False
    """Whether it adds over the groups of a random intercept, and not over rows."""

    def __init__(self, question: Q, shape: tuple[int, ...]) -> None:
        self.question, self.shape, self.width = question, shape, prod(shape)
        for name, value in vars(question).items():
            point = getattr(value, "key", value)
            if isinstance(point, Point):
                self.require(name, point.coef, self.width)
        self.center: Array | None = getattr(question, "center", None)
        if self.center is not None:
            self.require("center", self.center, self.width)
        self.check()

    def check(self) -> None:  # noqa: B027
        """Raises StudyError for a question that makes no sense."""

    @property
    def numbers(self) -> int:
        """About how many the answer holds."""
        return self.width

    def rows(self, design: Design) -> Design:
        """Those that it is about."""
        return design

    @abstractmethod
    def answer(self, design: Design, disclose: bool) -> Release:
        """With `disclose`, the release keeps every row weighting that its sums reveal."""

    def require(self, name: str, array: Array, *shape: int) -> None:
        if array.shape != shape:
            raise StudyError(
                f"{name} has shape {array.shape}, but the design has {self.width} columns"
            )

    def side(self, columns: Indices | None) -> int:
        """Of a matrix on the intercept and these columns."""
        columns = np.arange(self.width) if columns is None else columns
        if columns.ndim != 1 or ((columns < 0) | (columns >= self.width)).any():
            raise StudyError(f"columns must be a list of numbers from 0 to {self.width - 1}")
        if len(columns) > MAX_COLUMNS:
            raise StudyError(f"a Hessian has at most {MAX_COLUMNS} columns")
        return 1 + len(columns)


class Tabulated[Q: BaseModel](Statistic[Q]):
    """A statistic of sets of rows, which the guards judge as they do a table's figures."""

    @abstractmethod
    def tabulate(self, design: Design) -> Tabulation: ...

    def answer(self, design: Design, disclose: bool) -> Release:
        assert not disclose
        return self.tabulate(design).release()


class RowSums[Q: BaseModel](Statistic[Q]):
    """A statistic that adds over rows, and so over blocks and sites."""

    @abstractmethod
    def terms(self, block: Block, shift: Array) -> dict[str, Term]:
        """Its sums by name."""

    def answer(self, design: Design, disclose: bool) -> Release:
        release = self.rows(design).total(partial(self.of_block, disclose))
        if not all(np.isfinite(value).all() for value in release.sums.values()):
            raise DataError("a sum is not finite: the estimate or the data is too large")
        return release

    def of_block(self, disclose: bool, block: Block) -> Release:
        if (every := getattr(self.question, "every", 1)) > 1:
            if disclose:
                raise StudyError("a guarded site sums all its rows, so `every` must be 1")
            block = block.sample(every)
        shift = block.shift(self.center)
        with np.errstate(all="ignore"):
            terms = self.terms(block, shift)
            for term in terms.values() if block.weights is not None else ():
                term.weights = block.weigh(term.weights) if term.sampled else term.weights
            sums = {name: term.over(block, shift) for name, term in terms.items()}
        judged = {name: term for name, term in terms.items() if disclose and term.judged}
        weights = {name: term.weights for name, term in judged.items()}
        return Release(sums, weights, {name: term.degree for name, term in judged.items()})

    def reweighted(self, block: Block, name: str, weight: float) -> Array:
        """One of its sums, with this weight on every row of the block."""
        shift = block.shift(self.center)
        term = replace(self.terms(block, shift)[name], weights=np.full(len(block.y), abs(weight)))
        return np.copysign(1, weight) * term.over(block, shift)
