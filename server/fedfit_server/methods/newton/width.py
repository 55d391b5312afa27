"""The threshold or bandwidth of one estimate, which may change on the way to the optimum."""

from statistics import NormalDist

from fedfit_server.methods import defaults
from fedfit_server.methods.newton.descent import Descent
from fedfit_server.methods.newton.pilot import TIED, Pilot
from fedfit_server.methods.objective import given_width
from fedfit_server.methods.problem import Problem

_NARROWING = 4
_EXACT = 1e-8
"""The bandwidth, in residual scales, that stands for zero. The check loss is then within
0.4 bandwidths of its least value."""


class Width:
    """A nearly kinked loss is reached from a smoother one, by narrowing `value` to `goal`."""

    def __init__(
        self, problem: Problem, pilot: Pilot | None, quantile: float, threshold_share: float
    ) -> None:
        self._problem, self._pilot, self._quantile = problem, pilot, quantile
        self.given = given_width(problem)
        self.value = self.goal = self._ceiling = self.given or 0.0
        self.tied = pilot is not None and pilot.off_fit is not None and not self.given
        """Whether the fit passes exactly through many rows."""
        if pilot is None:
            return
        scale, rows, finest = pilot.scale, problem.rows, 1e2 * problem.resolution
        smooth = defaults.bandwidth(scale, rows, pilot.size)
        if self.given == 0:
            self.goal = max(_EXACT * scale, finest)
        elif self.given is None and problem.study.loss == "quantile":
            stages = 0 if self.tied else 1 if problem.guarded else 3
            self.goal = max(smooth / _NARROWING**stages, finest)
        elif self.given is None:
            if (pilot.off_fit or 0) > TIED:
                scale, self.tied = problem.spread, False
            self._ceiling = threshold_share * defaults.threshold(scale, rows, pilot.size)
            self.goal = min(self._ceiling, threshold_share * defaults.tail_threshold(scale, rows))
        # A collapsed pilot says nothing of other quantiles, and may have left rare levels behind.
        if self.tied and (quantile != 0.5 or not problem.guarded):
            smooth = defaults.bandwidth(problem.spread, rows, pilot.size)
        self.value = max(smooth, self.goal)

    def widen(self, descent: Descent) -> bool:
        """Raise an automatic threshold as far as the tails allow. Did it move?"""
        if self.value >= self._ceiling or self.tied:
            return False
        room = defaults.tail_room(descent.weight, self.value / descent.scale, self._problem.rows)
        self.value = self.goal = min(room * self.value, self._ceiling)
        return room > 1

    def narrow(self) -> None:
        self.value = max(self.value / _NARROWING, self.goal)

    def review(self, descent: Descent) -> None:
        """An automatic bandwidth narrows further only while it is far too wide for the density
        at its quantile, as it is on tied responses or at the steep end of a skewed law."""
        pilot, normal = self._pilot, NormalDist()
        if pilot is None or self.given is not None or self._problem.study.loss != "quantile":
            return
        scale = normal.pdf(normal.inv_cdf(self._quantile)) / descent.weight
        usual = defaults.bandwidth(scale, self._problem.rows, pilot.size)
        tail = min(self._quantile, 1 - self._quantile)
        surely = pilot.off_fit is not None and (tail == 0.5 or pilot.off_fit < tail)
        self.tied = surely or self.value > 2.5 * usual
        if not self.tied:
            self.goal = self.value
