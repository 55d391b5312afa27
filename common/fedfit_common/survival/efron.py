"""Efron's approximation: of d tied events, the one numbered l faces a risk set from which the
share f = l/d of each has gone."""

from functools import cached_property

import numpy as np

from fedfit_common.protocol.risk import RiskTotals
from fedfit_common.schema import Array


class Efron:
    """Each figure is for an event time, and is a sum over that time's events."""

    def __init__(self, totals: RiskTotals) -> None:
        self.totals, self.counts, self.tied = totals, totals.events.counts, totals.events.tied
        self._risk = np.maximum(totals.at_risk[:, 0], 1e-100)
        ties = np.rint(self.counts[self.tied]).astype(np.int64)
        self._tie = tie = np.repeat(np.arange(len(ties)), ties)
        self._gone = (np.arange(len(tie)) - (np.cumsum(ties) - ties)[tie]) / ties[tie]
        self._each = (self.counts[self.tied] / ties)[tie]  # 1, unless guards reweigh some rows
        risk, dying = self._risk[self.tied][tie], totals.dying[tie, 0]
        self._left = np.maximum(risk, dying) - self._gone * dying
        self.hazard = self._all(1 / self._risk, 1 / self._left)
        """Of a row with relative hazard 1."""
        self.spared = self._ties(self._gone / self._left)
        """For each tied time: how much less the hazard is for a row whose event it is."""

    def _ties(self, values: Array) -> Array:
        return np.bincount(self._tie, self._each * values, len(self.tied))

    def _all(self, single: Array, tied: Array) -> Array:
        sums = single * self.counts
        sums[self.tied] = self._ties(tied)
        return sums

    @cached_property
    def logs(self) -> Array:
        """Of the risk sets' sizes."""
        return self._all(np.log(self._risk), np.log(self._left))

    @cached_property
    def _squares(self) -> tuple[Array, Array, Array]:
        """1, f and f², each over the square of the risk set's size."""
        inverse = self._left**-2
        across, both = (self._ties(self._gone**power * inverse) for power in (1, 2))
        return self._all(1 / self._risk**2, inverse), across, both

    def _mix(self, at_risk: Array, dying: Array) -> Array:
        mixed = at_risk[:, None] * self.totals.at_risk
        mixed[self.tied] -= dying[:, None] * self.totals.dying
        return mixed

    @cached_property
    def means(self) -> Array:
        """Of z over the risk set, averaged over the time's events."""
        return self._mix(self.hazard / self.counts, self.spared / self.counts[self.tied])

    def roots(self) -> tuple[Array, Array]:
        """u and, for tied times, v, such that the means' products add up to uu' + vv'."""
        plain, across, both = self._squares
        root = np.sqrt(plain)
        rest = np.sqrt(np.maximum(both - across**2 / plain[self.tied], 0))
        return self._mix(root, across / root[self.tied]), rest[:, None] * self.totals.dying

    def weighted_means(self) -> tuple[Array, Array]:
        """`hazard` and `spared`, with each event's part multiplied by its mean of z."""
        plain, across, both = self._squares
        at_risk = self.totals.at_risk[self.tied]
        spared = across[:, None] * at_risk - both[:, None] * self.totals.dying
        return self._mix(plain, across), spared
