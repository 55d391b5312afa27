"""Rows that are followed over time, and the risk sets that they are in."""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from fedfit_common.errors import DataError
from fedfit_common.protocol.risk import EventTimes
from fedfit_common.schema import Array, Indices

ALWAYS = -1.0
"""The start of a row without late entry, so that it is at risk even at time 0."""
_SHORT = 32


class FollowUp(NamedTuple):
    """A row is at risk in (start, stop]. Its status is 1 if that ends in the event."""

    start: Array
    stop: Array
    stratum: Array
    status: Array

    @classmethod
    def of(cls, times: Array, stratum: Array, status: Array) -> Self:
        """`times` holds each row's stop, or its start and stop."""
        if not ((times >= 0) & (times < np.inf)).all():
            raise DataError("a time is negative or missing; leave such rows out, as with `where`")
        start = times[:, 0] if times.shape[1] == 2 else np.full(len(times), ALWAYS)
        if (times[:, -1] <= start).any():
            raise DataError(
                "a row's stop is not after its start; leave such rows out, or lengthen those that "
                "stop on the day they start"
            )
        return cls(start, times[:, -1], stratum, status)

    @property
    def late(self) -> bool:
        return bool((self.start > ALWAYS).any())

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(part[rows] for part in self))

    def order(self) -> Indices:
        """By stratum and then by stop."""
        order = np.argsort(self.stop)
        if self.stratum.any():
            order = order[np.argsort(self.stratum[order], kind="stable")]
        return order

    def event_times(self, weights: Array | None = None) -> EventTimes:
        dead = np.flatnonzero(self.status)
        dead = dead[self.take(dead).order()]
        times, strata = self.stop[dead], self.stratum[dead]
        first = np.flatnonzero(np.diff(times, prepend=ALWAYS) + 1j * np.diff(strata, prepend=-1))
        counts = np.diff(first, append=len(times))
        totals = None if weights is None else np.add.reduceat(weights[dead], first)
        return EventTimes(strata=strata[first], times=times[first], counts=counts, weights=totals)


def pack(rows: FollowUp, eta: Array, weights: Array) -> str:
    """As text, with a character for each byte, since facts hold no arrays."""
    return str(np.array([*rows, eta, weights], "<f8", order="C").data, "latin-1")


def unpack(text: str) -> Array:
    return np.frombuffer(text.encode("latin-1"), "<f8").reshape(6, -1)


class RiskIndex:
    """A row is in the risk sets after its `before` and up to its `last`. Both are places among the
    event times, or one past their end if the stratum has no event so early."""

    def __init__(self, rows: FollowUp, events: EventTimes) -> None:
        self.events, self.size = events, len(events.times)
        self.last = self._place(rows.stratum, rows.stop)
        self.before = self._place(rows.stratum, rows.start) if rows.late else None
        self.dead = np.flatnonzero((rows.status > 0) & (self.last < self.size))
        self.slots = self.last[self.dead]
        """Of the rows that end in an event."""
        self.tied = events.tied
        among_tied = np.full(self.size + 1, len(self.tied))
        among_tied[self.tied] = np.arange(len(self.tied))
        self._ties = among_tied[np.where(rows.status > 0, self.last, self.size)]
        self.tied_rows = np.flatnonzero(self._ties < len(self.tied))
        self.tied_slots = self._ties[self.tied_rows]
        self._edges = np.flatnonzero(np.diff(events.strata, prepend=-1, append=-1))

    def _place(self, strata: Array, times: Array) -> Indices:
        keys = self.events.strata + 1j * self.events.times  # complex numbers sort as pairs
        place = np.searchsorted(keys, strata + 1j * times, "right") - 1
        return np.where(np.append(self.events.strata, -1)[place] == strata, place, self.size)

    def running(self, values: Array, backwards: bool = False) -> Array:
        """Running sums within each stratum, in place. One sum across all would cancel digits."""
        view, edges = values[: self.size], self._edges
        if backwards:
            view, edges = view[::-1], self.size - edges[::-1]
        lengths = np.diff(edges)
        for stratum in np.flatnonzero(lengths > _SHORT):
            some = view[edges[stratum] : edges[stratum + 1]]
            np.cumsum(some, axis=0, out=some)
        short = lengths <= _SHORT
        for earlier, later in pairwise(range(lengths[short].max(initial=0))):
            starts = edges[:-1][short & (lengths > later)]
            view[starts + later] += view[starts + earlier]
        return values

    def at_risk(self, weights: Array, z: Array) -> Array:
        """For each event time, Σ w·z over its risk set."""
        leaving = by_place(self.last, weights, z, self.size + 1)
        if self.before is not None:
            leaving -= by_place(self.before, weights, z, self.size + 1)
        return self.running(leaving, backwards=True)[:-1]

    def dying(self, weights: Array, z: Array) -> Array:
        """For each tied time, Σ w·z over its events."""
        size = len(self.tied)
        return by_place(self._ties, weights, z, size + 1)[:-1] if size else z[:0]

    def during(self, amounts: Array) -> Array:
        """For each row, the sum of the event times' amounts while it is at risk."""
        total = self.running(np.concatenate([amounts, np.zeros((1, *amounts.shape[1:]))]))
        sums = total.take(self.last, axis=0)
        return sums if self.before is None else sums - total.take(self.before, axis=0)


def by_place(places: Indices, weights: Array, z: Array, size: int) -> Array:
    """For each place, Σ w·z over the rows that have it."""
    from scipy.sparse import csc_array  # slow to import

    return np.asarray(csc_array((weights, places, np.arange(len(z) + 1)), (size, len(z))) @ z)
