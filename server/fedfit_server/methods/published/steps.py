"""One step of each iterated method. Either kind raises Unbounded if its surrogate is."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from fedfit_common.families import Loss
from fedfit_common.penalties import Penalty
from fedfit_common.protocol.fitting import Hessian
from fedfit_common.schema import Array, Indices
from fedfit_common.solvers.active_set import Unbounded, weighted_lasso
from fedfit_server.methods.published.anchor import Anchor, mean_fit
from fedfit_server.methods.published.settings import Settings

# In a wider design a step moves only this many columns, which leaves the fixed points as they are.
_MAX_COLUMNS = 1000


@dataclass(frozen=True)
class Visit:
    """An iterate, the alpha that led to it, and what all sites said there."""

    theta: Array
    alpha: float
    loss: Loss
    gradient: Array
    weight: float
    """The mean curvature; for quantile loss, the density of the residuals at zero."""
    value: float
    """The mean loss. Guarded sites release only its changes, so there it starts at 0."""

    def objective(self, penalty: Penalty) -> float:
        return self.value + penalty.value(self.theta[1:])


class ShiftedStep:
    """`csl`: the anchor minimises its own loss, tilted to have the pooled gradient here."""

    def __init__(self, anchor: Anchor) -> None:
        self.anchor = anchor

    def __call__(self, here: Visit, settings: Settings, alpha: float) -> Array:
        fit = self.anchor.ask(settings.local_fit(here.theta, here.loss, alpha, here.gradient))
        if fit["unbounded"]:
            raise Unbounded
        return mean_fit(fit)


class QuadraticStep:
    """argmin ½(β − β̂)'A(β − β̂) + g'(β − β̂) + alpha·‖β‖₁, with A from the anchor's rows.

    `dhsqr` and `dpqr` weight each row by a kernel. `drel` weights all by the pooled density.
    """

    def __init__(self, anchor: Anchor) -> None:
        self.anchor = anchor
        self._unweighted: dict[bytes, Array] = {}

    def __call__(self, here: Visit, settings: Settings, alpha: float) -> Array:
        problem, columns = settings.problem, self._columns(here, settings)
        if problem.study.method == "drel":
            key = columns.tobytes()
            if key not in self._unweighted:
                self._unweighted = {key: self._hessian(here, settings, columns, None)}
            curvature = here.weight * self._unweighted[key]
        else:
            curvature = self._hessian(here, settings, columns, settings.kernel(self.anchor.rows))
        first = 0 if problem.free[0] else 1
        entries, curvature = np.append(0, 1 + columns)[first:], curvature[first:, first:]
        theta, start = np.zeros(len(here.theta)), here.theta[entries]
        if len(entries):
            linear = curvature @ start - here.gradient[entries]
            theta[entries] = weighted_lasso(curvature, linear, np.where(entries, alpha, 0.0), start)
        return theta

    def _columns(self, here: Visit, settings: Settings) -> Indices:
        """All, if the anchor allows; else those in use, then those of the steepest gradient."""
        problem = settings.problem
        allowed = cast(int, problem.facts[self.anchor.name].get("hessian_limit", _MAX_COLUMNS))
        need = np.where(here.theta != 0, np.inf, np.abs(here.gradient))[1:]
        columns = np.flatnonzero(problem.free[1:])
        most = max(min(allowed, _MAX_COLUMNS), np.count_nonzero(here.theta[1:]))
        return np.sort(columns[np.argsort(-need[columns], kind="stable")[:most]])

    def _hessian(
        self, here: Visit, settings: Settings, columns: Indices, kernel: Loss | None
    ) -> Array:
        problem = settings.problem
        at = None if kernel is None else problem.point(here.theta, kernel)
        sums = self.anchor.ask(Hessian(center=problem.center, at=at, columns=columns))
        return problem.hessian(sums["hessian"], self.anchor.rows, columns)
