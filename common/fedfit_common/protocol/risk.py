"""Risk sets: for each time at which an event happens, the rows of its stratum that are at risk."""

from typing import Self

import numpy as np
from pydantic import model_validator

from fedfit_common.schema import Array, Schema


class EventTimes(Schema):
    """Ascending by stratum and then by time, with the number of events at each."""

    strata: Array
    times: Array
    counts: Array
    weights: Array | None = None
    """Of those events in all, if there are sampling weights."""

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if not self.strata.shape == self.times.shape == self.counts.shape == (self.times.size,):
            raise ValueError("strata, times and counts must be lists of one length")
        if self.weights is not None and self.weights.shape != self.counts.shape:
            raise ValueError("weights must be as many as counts")
        return self

    def same(self, other: Self) -> bool:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return self is other or all(np.array_equal(*pair) for pair in pairs)

    @property
    def tied(self) -> np.ndarray:
        return np.flatnonzero(self.counts > 1.5)


class RiskTotals(Schema):
    """Sums of r·(1, z), for the relative hazard r and some columns z."""

    events: EventTimes
    at_risk: Array
    """A line for each event time."""
    dying: Array
    """A line for each tied time, over the rows whose event it is."""

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        side = self.at_risk.shape[-1:]
        shapes = (len(self.events.times), *side), (len(self.events.tied), *side)
        if (self.at_risk.shape, self.dying.shape) != shapes or not all(side):
            raise ValueError("the totals must have a line for each event time")
        return self
