"""A study once the sites have opened it: its size, and the coordinates that methods work in."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from fedfit_common.errors import DataError
from fedfit_common.families import Loss
from fedfit_common.protocol import triangle
from fedfit_common.protocol.envelope import Facts
from fedfit_common.protocol.fitting import Point, Spread
from fedfit_common.protocol.setup import Open
from fedfit_common.schema import Array, Indices
from fedfit_common.study.definition import Study
from fedfit_common.study.options import PenaltyName
from fedfit_common.study.plan import Plan
from fedfit_server.federation.federation import Federation

# E|Z|^(1/8) for a standard normal Z.
_MEAN_ROOT = 0.9316


@dataclass(frozen=True)
class Problem:
    """Methods work on theta = (intercept, coef·unit), for the covariates (x − center)/unit.

    The penalty applies to theta[1:]. Entries that are not `free` stay at zero.
    """

    plan: Plan
    shape: tuple[int, ...]
    rows: int
    center: Array
    unit: Array
    variance: Array
    """Of each column, in those units."""
    free: np.ndarray
    """For each entry of theta: false for constant columns, and for an intercept not fitted."""
    location: float
    """The mean response, or 0 without an intercept."""
    spread: float
    """A rough, positive scale of the response."""
    facts: dict[str, Facts]
    """What each site said on opening the study."""

    @property
    def study(self) -> Study:
        return self.plan.study

    @property
    def penalty(self) -> PenaltyName | None:
        return self.study.penalty_for(self.shape)

    @property
    def cross_validated(self) -> bool:
        default = "cv" if self.penalty == "nuclear" else "auto"
        return self.penalty is not None and (self.study.alpha or default) == "cv"

    @property
    def guarded(self) -> bool:
        return any(facts["guarded"] for facts in self.facts.values())

    @property
    def clustered(self) -> bool:
        return any(facts["clustered"] for facts in self.facts.values())

    @property
    def hessian_limit(self) -> float:
        """The most columns that every site allows in a Hessian."""
        limits = (facts.get("hessian_limit", np.inf) for facts in self.facts.values())
        return min(cast(float, limit) for limit in limits)

    @property
    def resolution(self) -> float:
        """Changes in the fitted values below this are lost to rounding."""
        return 1e-15 * abs(self.location) + 1e-13 * self.spread

    def start(self) -> Array:
        return np.append(self.location, np.zeros(len(self.unit)))

    def point(self, theta: Array, loss: Loss) -> Point:
        return Point(loss=loss, coef=theta[1:] / self.unit, intercept=theta[0])

    def gradient(self, total: Array, rows: float) -> Array:
        """The sites' sum over this many rows, as a mean in theta."""
        mean: Array = total * self.free / rows
        mean[1:] /= self.unit
        return mean

    def hessian(self, total: Array, rows: float, columns: Indices | None = None) -> Array:
        """Likewise, on the intercept and `columns`."""
        unit: Array = np.append(1, self.unit if columns is None else self.unit[columns])
        return triangle.unpack(total) / (rows * unit) / unit[:, None]

    def original(self, theta: Array) -> tuple[float, Array]:
        """The intercept and coefficients in the user's units."""
        coef = theta[1:] / self.unit
        return float(theta[0] - self.center @ coef), coef


def open_problem(federation: Federation, plan: Plan) -> Problem:
    """Two rounds: means, then spreads about them. One round would lose digits to big offsets."""
    study = plan.study
    opened = federation.exchange([Open(plan=plan)])
    shape, sums = _common_shape(opened.facts), opened.sums[0]
    rows = round(float(sums["rows"]))
    if not rows:
        raise DataError("no site has a row that the study can use")
    center = sums["x"] / rows * study.fit_intercept
    location = float(sums["y"]) / rows * study.fit_intercept

    sums = federation.ask(Spread(center=center, location=location))
    variance = sums["x"] / rows
    varies = variance > (1e-14 * center) ** 2
    variance = variance * varies
    unit = np.ones(len(center))
    if len(center) and (study.standardize or study.penalty_for(shape) is None):
        # One unit for each whole column of a matrix, which keeps its rank.
        pooled = variance.reshape(-1, shape[-1]).mean(axis=0)
        unit = np.resize(np.sqrt(np.where(pooled > 0, pooled, 1)), len(center))
    spread = max((float(sums["y"]) / rows / _MEAN_ROOT) ** 8, 1e-12 * abs(location)) or 1e-12
    free = np.append(study.fit_intercept, varies)
    return Problem(
        plan, shape, rows, center, unit, variance / unit**2, free, location, spread, opened.facts
    )


def _common_shape(facts: dict[str, Facts]) -> tuple[int, ...]:
    (first, shape), *others = ((site, cast(list[int], f["shape"])) for site, f in facts.items())
    for site, other in others:
        if other != shape:
            raise DataError(f"site {site}: covariates have shape {other}, but {shape} at {first}")
    return tuple(shape)
