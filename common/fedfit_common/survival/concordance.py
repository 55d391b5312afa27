"""Harrell's concordance: how often the row that has its event first has the higher hazard."""

import numpy as np

from fedfit_common.schema import Array, Indices
from fedfit_common.survival.follow_up import FollowUp, RiskIndex

_ROUNDING = 1e-12
"""Equal rows differ by less, wherever their sites centred them."""


def concordance(rows: FollowUp, index: RiskIndex, eta: Array) -> tuple[float, float]:
    """The concordant pairs, of which a tie in eta is half, and all comparable pairs.

    A pair is an event, and a row of its risk set that outlasts it.
    """
    # A row meets the events at the places below its mark. Entries take back what came before them.
    marks = np.where(index.last < index.size, index.last + (rows.status == 0), -1)
    order, ranks = np.argsort(eta), np.empty(len(eta), np.int64)
    ranks[order] = np.cumsum(np.diff(eta[order], prepend=-np.inf) > _ROUNDING)
    if rows.stratum.any():
        ranks = np.unique(rows.stratum * len(eta) + ranks, return_inverse=True)[1]
    first = np.searchsorted(index.events.strata, rows.stratum)
    earlier = np.append(0, np.cumsum(index.events.counts))
    concordant = pairs = 0.0
    sides = [(1, marks)]
    if index.before is not None:
        sides.append((-1, np.where(index.before < index.size, index.before + 1, -1)))
    for sign, own in sides:
        met = own >= 0
        pairs += sign * float((earlier[own[met]] - earlier[first[met]]).sum())
        concordant += sign * _outranked(index.slots, ranks[index.dead], own[met], ranks[met])
    return concordant, pairs


def _outranked(places: Indices, ranks: Indices, marks: Indices, others: Indices) -> float:
    """Pairs of an event, and a row with a mark above its place and a rank below its own."""
    order = np.argsort(np.append(2 * places + 1, 2 * marks), kind="stable")
    is_event, values = order < len(places), np.append(ranks, others)[order]
    count = 0
    # A radix sort from the highest bit, which settles each pair at the first bit that differs.
    values = (2 * values + is_event).astype(np.uint32)
    for bit in reversed(range(1, int(values.max(initial=0)).bit_length())):
        high = values & (1 << bit) > 0
        count += _pairs(values >> (bit + 1), high & is_event, ~(high | is_event))
        values = np.append(values.compress(high), values.compress(~high))
        is_event = values & 1 > 0
    tied = _pairs(values >> 1, is_event, ~is_event)
    return count + tied / 2


def _pairs(groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> int:
    """Those of a `first` and a later `second` within one run of equal `groups`."""
    before = np.zeros(len(first) + 1, np.int32)
    np.cumsum(first, out=before[1:])
    starts = np.flatnonzero(groups[1:] != groups[:-1]) + 1
    seconds = np.add.reduceat(second, starts, dtype=np.int64)
    return int((before[:-1] * second).sum(dtype=np.int64) - seconds @ before[starts])
