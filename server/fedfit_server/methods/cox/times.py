"""When the events are."""

import math
from dataclasses import dataclass

import numpy as np

from fedfit_common.protocol.fitting import Point
from fedfit_common.protocol.risk import EventTimes
from fedfit_common.protocol.survival import CELLS, Histories, LifeTable
from fedfit_common.schema import Array
from fedfit_common.survival import follow_up
from fedfit_common.survival.follow_up import FollowUp
from fedfit_server.federation.federation import Federation


def typical(federation: Federation) -> float:
    """The geometric mean of the times at which rows stop, but for those of 0."""
    sums = federation.opening_sums
    return math.exp(float(sums["log_stop"]) / max(float(sums["lasting"]), 1))


def histories(
    federation: Federation,
    at: Point | None = None,
    center: Array | None = None,
    apart: bool = False,
) -> tuple[FollowUp, Array, Array | None]:
    """All rows of own data, their linear predictors, and any sampling weights.

    If sites are strata `apart`, a row's is its own times the number of sites, plus its site's.
    """
    facts = federation.exchange([Histories(at=at, center=center)]).facts
    parts = [follow_up.unpack(str(facts[link.name]["histories"])) for link in federation.links]
    start, stop, stratum, status, eta, weights = np.hstack(parts)
    if apart:
        sizes = [part.shape[1] for part in parts]
        stratum = stratum * len(parts) + np.repeat(np.arange(len(parts)), sizes)
    return FollowUp(start, stop, stratum, status), eta, weights if (weights != 1).any() else None


@dataclass(frozen=True)
class Grid:
    """The answer to `LifeTable`."""

    step: float
    counts: Array
    ties: Array

    @property
    def note(self) -> str:
        return (
            f"So that no patient's time leaves a site, times were rounded to intervals of "
            f"{self.step:g} or more, each with several patients."
        )

    def events(self) -> EventTimes:
        strata, cells = np.nonzero(self.ties > 1e-6)
        times = (cells + 0.5) * self.step
        return EventTimes(strata=strata, times=times, counts=self.ties[strata, cells])


def grid(federation: Federation, *, wide: bool) -> Grid:
    """More rows fill finer cells. The step is a round number, so studies cannot shift the cells."""
    sums = federation.opening_sums
    lasting = max(float(sums["lasting"]), 1)
    duration = math.exp(float(sums["log_duration"]) / lasting)
    wanted = max(duration / np.clip(lasting**0.5 / 2, 4, 40), 4 * typical(federation) / CELLS)
    steps = np.array([1, 2, 3, 5, 10]) * 10.0 ** math.floor(math.log10(wanted))
    step = float(f"{steps[np.abs(np.log(steps / wanted)).argmin()]:.1g}")
    return Grid(step, **federation.ask(LifeTable(step=step, wide=wide)))
