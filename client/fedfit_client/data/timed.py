"""A design whose rows are followed over time. Risk sets span its rows, so they are one block."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from fedfit_client.data.block import Block
from fedfit_client.data.design import Design
from fedfit_client.data.memo import Memo
from fedfit_client.release import Release
from fedfit_common.errors import DataError
from fedfit_common.protocol.risk import EventTimes
from fedfit_common.schema import Array, Indices
from fedfit_common.survival.follow_up import FollowUp, RiskIndex

_MAX_OFFSET = 50


class TimedBlock(Block):
    """y is the status."""

    def __init__(
        self,
        x: Array,
        rows: FollowUp,
        patients: Indices | None,
        offsets: Array | None,
        groups: Indices | None,
    ) -> None:
        super().__init__(x, rows.status, patients, offsets, owned=True, groups=groups)
        self.rows = rows
        self.latest = Memo(3), Memo(1)
        """For its likelihood at recent points: without any columns, and with some."""
        self._columns = Memo(1)
        self._index: RiskIndex | None = None

    def map(self, function: Callable[[Block], Release]) -> Iterable[Release]:
        return [function(self)]

    @cached_property
    def events(self) -> EventTimes:
        return self.rows.event_times()

    def index(self, events: EventTimes) -> RiskIndex:
        index = self._index
        if index is None or not index.events.same(events):
            index = self._index = RiskIndex(self.rows, events)
        return index

    def z(self, shift: Array, columns: Indices | None = None) -> Array:
        """Remembered, and so not to be changed."""
        columns = np.arange(len(shift)) if columns is None else columns
        if not len(columns):
            return np.ones((len(self.y), 1))
        compute = partial(super().z, shift, columns)
        return self._columns.get((shift.tobytes(), columns.tobytes()), compute)

    def copy(self, which: Indices, rows: FollowUp) -> TimedBlock:
        """Of some of its rows, with this follow-up."""
        others: Any = (
            None if v is None else v[which] for v in (self.patients, self.offsets, self.groups)
        )
        return TimedBlock(self.x[which] + self.origin, rows, *others)


@dataclass(frozen=True)
class TimedDesign(Design):
    blocks: TimedBlock

    def block(self, rows: Indices) -> TimedBlock:
        return self.blocks.copy(rows, self.blocks.rows.take(rows))


def timed(design: Design, times: Array, strata: Array) -> TimedDesign:
    """`times` holds each of the design's rows' stop, or its start and stop."""
    pieces = [piece.sums for piece in design.blocks.map(_contents)]
    y, offsets = (np.concatenate([piece[name] for piece in pieces]) for name in ("y", "offsets"))
    if np.abs(offsets).max(initial=0) > _MAX_OFFSET:
        raise DataError(f"an offset of a log hazard must lie within ±{_MAX_OFFSET}: centre it")
    rows = FollowUp.of(times, strata, y)
    # In order of time, sums over risk sets read memory in turn. A cluster's rows stay together.
    patients, groups = design.patients, design.groups
    order = rows.order() if patients is None and groups is None else np.arange(len(y))
    x, places, end = np.empty((len(y), design.width)), np.empty_like(order), 0
    places[order] = np.arange(len(y))
    for piece in pieces:
        x[places[end : (end := end + len(piece["y"]))]] = piece["x"]
    block = TimedBlock(
        x, rows.take(order), patients, offsets[order] if offsets.any() else None, groups
    )
    return TimedDesign(block, design.shape, design.ids[order], patients, groups=groups)


def _contents(block: Block) -> Release:
    x = block.x + block.origin if block.origin.any() else block.x
    offsets = np.zeros(len(x)) if block.offsets is None else block.offsets
    return Release({"x": x, "y": block.y, "offsets": offsets})
