"""Efron's approximation: of d tied events, the one numbered l faces a risk set from which the
share f = l/d of each has gone. That set's mean of z is the whole set's plus c·`tilt`, for c = f
over its size."""

from functools import cached_property

import numpy as np

from fedfit_common.protocol.risk import RiskTotals
from fedfit_common.schema import Array


class Efron:
    """Each figure is for an event time, or for a tied one, and is a sum over its events."""

    def __init__(self, totals: RiskTotals) -> None:
        self.totals, self.tied, events = totals, totals.events.tied, totals.events
        self.counts = events.counts if events.weights is None else events.weights
        self.size = np.maximum(totals.at_risk[:, 0], 1e-100)
        ties = np.rint(events.counts[self.tied]).astype(np.int64)
        self._starts = np.cumsum(ties) - ties
        self._each = self.counts[self.tied] / ties  # 1, unless rows have weights
        gone = (np.arange(ties.sum()) - self._starts.repeat(ties)) * (1 / ties).repeat(ties)
        dying = totals.dying[:, 0]
        self._left = np.maximum(self.size[self.tied], dying).repeat(ties) - gone * dying.repeat(
            ties
        )
        self._c = gone / self._left
        self.hazard = self._all(1 / self.size, 1 / self._left)
        """Of a row with relative hazard 1."""
        self.spared = self._ties(self._c)
        """Σ c, which is how much less the hazard is for a row whose event it is."""

    def _ties(self, values: Array) -> Array:
        return np.asarray(self._each * np.add.reduceat(values, self._starts))

    def _all(self, single: Array, tied: Array) -> Array:
        sums = single * self.counts
        sums[self.tied] = self._ties(tied)
        return sums

    def logs(self) -> Array:
        """Of the risk sets' sizes."""
        return self._all(np.log(self.size), np.log(self._left))

    def squares(self) -> tuple[Array, Array]:
        """Σ c/size, and Σ c²."""
        return self._ties(self._c / self._left), self._ties(self._c**2)

    @cached_property
    def tied_means(self) -> Array:
        return np.asarray(self.totals.at_risk[self.tied] / self.size[self.tied, None])

    @cached_property
    def tilt(self) -> Array:
        return np.asarray(self.tied_means * self.totals.dying[:, :1] - self.totals.dying)
