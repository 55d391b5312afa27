"""Kaplan and Meier's estimate for one group."""

from statistics import NormalDist

import numpy as np

from fedfit_common.schema import Array, Schema

_Z = NormalDist().inv_cdf(0.975)


class Curve(Schema):
    """One group's life table. Each count is of what happens at one of its `times`."""

    group: str
    times: Array
    events: Array
    censored: Array
    entries: Array
    """The late ones. Other rows are at risk from the start."""
    step: float | None = None
    """On a grid: counts are of the cell of this width that ends at the time."""

    @property
    def size(self) -> int:
        return round(float(self.events.sum() + self.censored.sum()))

    def at_risk(self, times: Array) -> Array:
        """Just before these times."""
        gone = np.append(0, np.cumsum(self.events + self.censored - self.entries))
        if self.step:
            return np.asarray(gone[-1] - np.interp(times, np.append(0, self.times), gone)).clip(0)
        return np.asarray(gone[-1] - gone[np.searchsorted(self.times, times)])

    def facing(self, times: Array) -> Array:
        """The rows that could have an event at these times. Within a cell, a censored row or a
        late one counts half."""
        if not self.step:
            return self.at_risk(times)
        changes = np.interp(times, self.times, self.entries - self.censored, 0, 0)
        return self.at_risk(times - self.step) + changes / 2

    def bands(self) -> Array:
        """At each time: survival, and its 95% interval by Greenwood's formula on the log scale."""
        risk = np.maximum(self.facing(self.times), np.maximum(self.events, 1e-9))
        left = risk - self.events
        survival = np.cumprod(np.where(left > 1e-6 * self.events, left / risk, 0))
        reach = _Z * np.sqrt(np.cumsum(self.events / (risk * np.maximum(left, 1e-3 * risk))))
        bounds = [survival * np.exp(-reach), np.minimum(survival * np.exp(reach.clip(0, 700)), 1)]
        return np.array([survival, *np.where(survival > 0, bounds, np.nan)])

    def at(self, times: Array) -> Array:
        """`bands` at any times. NaN beyond the follow-up, unless nobody was left."""
        bands = np.hstack([np.ones((3, 1)), self.bands()])
        if self.step:
            values = np.array([np.interp(times, np.append(0, self.times), band) for band in bands])
        else:
            values = bands[:, np.searchsorted(self.times, times, "right")]
        return np.where((times > self.times[-1]) & (bands[0, -1] > 0), np.nan, values)

    def median(self) -> list[float | None]:
        """With its interval. None where a band never falls to a half."""
        return [self._halfway(band) for band in self.bands()]

    def _halfway(self, band: Array) -> float | None:
        reached, passed = np.flatnonzero(band < 0.5 + 1e-9), np.flatnonzero(band < 0.5 - 1e-9)
        if not len(reached):
            return None
        first = reached[0]
        if self.step:
            fall = np.append(1, band)[first] - band[first]
            return float(self.times[first] - self.step * (0.5 - band[first]) / fall)
        return float(self.times[first] + self.times[passed[0] if len(passed) else -1]) / 2
