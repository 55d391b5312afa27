"""A Hessian's row for a dummy is a sum over that level alone, where other rows are no cover."""

import numpy as np

from fedfit_client.data.block import Block
from fedfit_client.data.design import Design
from fedfit_client.privacy.guards.sizes import Tally
from fedfit_client.release import Release
from fedfit_common.errors import Refused, Rule
from fedfit_common.schema import Array, Indices
from fedfit_common.study.plan import Plan


class Levels:
    """The rows of each dummy column, and of each term that has several."""

    def __init__(self, plan: Plan, design: Design, dummies: Indices) -> None:
        def ones(block: Block) -> Release:
            return Release({"ones": block.x[:, dummies] + block.origin[dummies] == 1})

        blocks = [release.sums["ones"] for release in design.blocks.map(ones)]
        self._members = dict(zip(dummies.tolist(), np.vstack(blocks).T.copy(), strict=True))
        self._names = plan.names(design.shape)
        self._width = design.width
        for term, columns in plan.groups().items():
            if len(columns) > 1:
                if self._members.keys() >= set(columns):  # the other rows are its reference level
                    members = np.any([self._members[column] for column in columns], axis=0)
                    self._members[len(self._names)] = members
                self._names.append(term)

    def tally(self, weights: Array, columns: Indices | None, max_leverage: float) -> Tally:
        """The weight inside and outside each level, against that of its heaviest row."""
        shown = range(self._width) if columns is None else columns.tolist()
        groups = [*shown, *range(self._width, len(self._names))]
        total, most = np.zeros((2, len(groups), 2))
        for index, group in enumerate(groups):
            if (members := self._members.get(group)) is not None:
                sides = weights * [members, ~members]
                total[index], most[index] = sides.sum(axis=1), sides.max(axis=1, initial=0)
        return Tally.of(
            total.ravel(),
            most.ravel() / max_leverage,
            lambda index: Refused.by(
                Rule.LEVEL,
                f"one row has nearly all the weight within a level of "
                f"{self._names[groups[index // 2]]!r}. Merge rare levels, or use a wider bandwidth",
            ),
        )
