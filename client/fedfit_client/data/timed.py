"""A design whose rows are followed over time. Risk sets span its rows, so they are one block."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from fedfit_client.data.block import Block
from fedfit_client.data.design import Design, MemoryBlocks, some
from fedfit_client.data.memo import Memo
from fedfit_client.release import Release
from fedfit_common.errors import DataError, StudyError
from fedfit_common.protocol.risk import EventTimes
from fedfit_common.schema import Array, Indices
from fedfit_common.study.plan import Plan
from fedfit_common.survival.follow_up import FollowUp, RiskIndex

_MAX_OFFSET = 50
_MAX_SHARED_STRATA = 50


class TimedBlock(Block):
    """Holds z = (1, x − `origin`), of which its x is a view. y is the status."""

    def __init__(
        self,
        z: Array,
        origin: Array,
        rows: FollowUp,
        patients: Indices | None,
        offsets: Array | None,
        groups: Indices | None,
        weights: Array | None,
    ) -> None:
        super().__init__(z[:, 1:], rows.status, patients, offsets, True, groups, weights)
        self.origin, self.rows, self._z = self.origin + origin, rows, z
        self.recorded = rows
        """Even if guards have rounded `rows`."""
        self.latest = Memo(3), Memo(1)
        """For its likelihood at recent points: without any columns, and with some."""
        self._columns = Memo(1)
        self._index: RiskIndex | None = None

    def map(self, function: Callable[[Block], Release]) -> Iterable[Release]:
        return [function(self)]

    @cached_property
    def events(self) -> EventTimes:
        return self.rows.event_times(self.weights)

    def index(self, events: EventTimes) -> RiskIndex:
        index = self._index
        if index is None or not index.events.same(events):
            index = self._index = RiskIndex(self.rows, events)
        return index

    def z(self, shift: Array, columns: Indices | None = None) -> Array:
        """No copy, and so not to be changed."""
        every = np.arange(len(shift))
        columns = every if columns is None else columns
        if not len(columns):
            return np.ones((len(self.y), 1))
        if np.array_equal(columns, every) and not shift.any():
            return self._z
        compute = partial(super().z, shift, columns)
        return self._columns.get((shift.tobytes(), columns.tobytes()), compute)

    def rounded(self, rows: FollowUp) -> TimedBlock:
        block = self.copy(slice(None), rows)
        block.recorded = self.recorded
        return block

    def copy(self, which: Indices | slice, rows: FollowUp) -> TimedBlock:
        """Of some of its rows, with this follow-up."""
        vectors = self.patients, self.offsets, self.groups, self.weights
        others: Any = (None if vector is None else vector[which] for vector in vectors)
        return TimedBlock(self._z[which].copy(), self.origin, rows, *others)


@dataclass(frozen=True)
class TimedDesign(Design):
    blocks: TimedBlock

    def block(self, rows: Indices) -> TimedBlock:
        return self.blocks.copy(rows, self.blocks.rows.take(rows))

    def strata(self, plan: Plan) -> Iterable[tuple[str, np.ndarray]]:
        if plan.study.site_strata or not plan.strata():
            return ()
        if plan.stratum_count > _MAX_SHARED_STRATA:
            raise StudyError(
                f"served sites share at most {_MAX_SHARED_STRATA} groups or strata. If each lies "
                "within a site, add site() to strata()"
            )
        codes = self.blocks.rows.stratum
        return ((plan.stratum(code), codes == code) for code in range(plan.stratum_count))

    def in_blocks(self) -> Design:
        """Without its times. Sums over small blocks need less memory."""
        whole = self.blocks
        parts = MemoryBlocks(
            whole.x, whole.y, self.patients, whole.offsets, False, self.groups, self.weights
        )
        for part in parts.blocks:
            part.origin = part.origin + whole.origin
        return Design(parts, self.shape, self.ids, self.patients, None, self.groups, self.weights)


def timed(design: Design, times: Array, strata: Array) -> TimedDesign:
    """`times` holds each of the design's rows' stop, or its start and stop."""
    pieces = [piece.sums for piece in design.blocks.map(_contents)]
    y, offsets = (np.concatenate([piece[name] for piece in pieces]) for name in ("y", "offsets"))
    if np.abs(offsets).max(initial=0) > _MAX_OFFSET:
        raise DataError(f"an offset of a log hazard must lie within ±{_MAX_OFFSET}: centre it")
    rows, patients, groups = FollowUp.of(times, strata, y), design.patients, design.groups
    # In order of time, sums over risk sets read memory in turn. A cluster's rows stay together.
    order = rows.order() if patients is None and groups is None else np.arange(len(y))
    z, places, end = np.ones((len(y), 1 + design.width)), np.empty_like(order), 0
    places[order] = np.arange(len(y))
    origin = np.sum([piece["sums"] for piece in pieces], axis=0) / max(len(y), 1)
    for piece in pieces:
        z[places[end : (end := end + len(piece["y"]))], 1:] = piece["x"] - (
            origin - piece["origin"]
        )
    offset = offsets[order] if offsets.any() else None
    weights = some(design.weights, order)
    block = TimedBlock(z, origin, rows.take(order), patients, offset, groups, weights)
    return TimedDesign(block, design.shape, design.ids[order], patients, None, groups, weights)


def _contents(block: Block) -> Release:
    offsets = np.zeros(len(block.y)) if block.offsets is None else block.offsets
    sums = block.sums + len(block.y) * block.origin
    return Release(
        {"x": block.x, "origin": block.origin, "sums": sums, "y": block.y, "offsets": offsets}
    )
