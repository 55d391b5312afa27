"""A study once the sites have opened it: its size, and the coordinates that methods work in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from fedfit_common.errors import DataError, StudyError
from fedfit_common.families import Family, Tagged
from fedfit_common.protocol import triangle
from fedfit_common.protocol.envelope import Facts, Sums
from fedfit_common.protocol.fitting import Point, Spread
from fedfit_common.protocol.setup import Open
from fedfit_common.schema import Array, Indices
from fedfit_common.structures import Structure, structure_of
from fedfit_common.study.definition import Study
from fedfit_common.study.plan import Plan
from fedfit_server.federation.federation import Federation

# E|Z|^(1/8) for a standard normal Z.
_MEAN_ROOT = 0.9316
_FAR = 1e4
"""A response this many times the typical size has no say in where a robust fit starts."""
_MAX_SPREAD_ROUNDS = 6


@dataclass(frozen=True)
class Problem:
    """Methods work on theta = (intercept, coef·unit), for the covariates (x − center)/unit.

    The penalty applies to theta[1:]. Entries that are not `free` stay at zero.
    """

    plan: Plan
    structure: Structure
    rows: int
    center: Array
    unit: Array
    variance: Array
    """Of each column, in those units."""
    free: np.ndarray
    """For each entry of theta: false for constant columns, and for an intercept not fitted."""
    location: float
    """The intercept to start from, or 0 without one."""
    spread: float
    """A rough, positive scale of the linear predictor."""
    facts: dict[str, Facts]
    """What each site said on opening the study."""
    observations: int
    """`rows` is their total weight, which differs only if some are held out."""
    design_effect: float | None
    """Of any sampling weights, by Kish: how many times they raise the variance of a mean."""
    covers: Sequence[float] = ()
    """The variance that guards added in each round so far, in squared standard errors."""
    every: int = 1
    """Above 1 it is the problem of a sample: one row in so many."""

    @property
    def floor(self) -> float:
        """A step of one standard error closes a relative gap of about 1/N. Cover that moves no
        estimate is reported as less than 1e-6."""
        latest = max(self.covers[-2:], default=0)
        return max(latest, 1e-4) / self.rows if latest > 1e-6 else 0

    @property
    def study(self) -> Study:
        return self.plan.study

    @property
    def family(self) -> Family:
        """The first estimate's, for what all have in common."""
        return self.study.families[0]

    @property
    def penalty(self) -> str | None:
        return self.study.penalty_for(self.structure)

    @property
    def names(self) -> list[str]:
        return self.plan.names(self.structure.shape)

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
    def squares(self) -> Array:
        """Each column's mean square, in the user's units."""
        return self.variance * self.unit**2 + self.center**2

    @property
    def resolution(self) -> float:
        """Changes in the fitted values below this are lost to rounding."""
        return 1e-15 * abs(self.location) + 1e-13 * self.spread

    def start(self) -> Array:
        return np.append(self.location, np.zeros(len(self.unit)))

    def point(self, theta: Array, loss: Family) -> Point:
        return Point(loss=cast(Tagged, loss), coef=theta[1:] / self.unit, intercept=theta[0])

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
    """Two rounds: means, then spreads about them. One round would lose digits to large values."""
    study = plan.study
    if not study.families[0].scaled and plan.response in study.bounds:
        raise StudyError(f"bounds: a {study.kind} response cannot be rescaled")
    opened = federation.exchange([Open(plan=plan)])
    structure, sums = structure_of(_common_shape(opened.facts)), opened.sums[0]
    study.check_effects(structure)
    rows = round(mass := float(sums["rows"]))
    if not rows:
        raise DataError("no site has a row that the study can use")
    center = sums["x"] / mass * study.absorbs_constant
    location, spread, squares = _locate(federation, study, center, sums)
    varies = squares / mass > (1e-14 * center) ** 2
    variance, free = squares / mass * varies, np.append(study.fit_intercept, varies)
    penalised = study.penalty_for(structure) is not None
    if not penalised and free.sum() > rows:
        raise StudyError(
            f"{rows:,} rows cannot determine {free.sum():,} coefficients: set `penalty`, such as "
            '"lasso" or "scad", or use fewer columns'
        )
    unit = np.ones(len(center))
    if len(center) and (study.standardize or not penalised):
        unit = structure.units(variance)
    variance /= unit**2
    count = round(float(sums.get("count", rows)))
    effect = count * float(sums["squares"]) / mass**2 if "squares" in sums else None
    return Problem(
        plan,
        structure,
        rows,
        center,
        unit,
        variance,
        free,
        location,
        spread,
        opened.facts,
        count,
        effect,
        federation.covers,
    )


def _locate(
    federation: Federation, study: Study, center: Array, opened: Sums
) -> tuple[float, float, Array]:
    """The start's intercept and scale, and the columns' sums of squares.

    A robust fit takes them without the rows that are far out. Such rows cost another round.
    """
    family, rows = study.families[0], float(opened["rows"])
    location, spread, within = 0.0, 0.0, None
    if study.fit_intercept:
        location = family.start(float(opened["y"]) / rows) - float(opened["offset"]) / rows
    if family.robust:
        typical = math.exp(float(opened["logs"]) / max(float(opened["nonzero"]), 1))
        if typical > 1e35:
            raise DataError("the responses are too large to compute with: rescale them")
        within = -_FAR * typical, _FAR * typical
    for _ in range(_MAX_SPREAD_ROUNDS):
        sums = federation.ask(Spread(center=center, location=location, within=within))
        inside = max(float(sums.get("rows", rows)), 1)
        found = (float(sums["y"]) / inside / _MEAN_ROOT) ** 8
        mean = float(sums["total"]) / inside if within and study.fit_intercept else location
        if abs(mean - location) > 1e-6 * found + 1e-13 * abs(location):
            location = mean
            continue
        if found <= 1e-12 * abs(location):  # all alike, so only the rows left out have a scale
            break
        spread = found
        if not (within and study.fit_intercept) or abs(float(sums["signs"])) < 0.8 * inside:
            break
        within = location - 2 * found, location + 2 * found  # a few rows drag the mean
    else:
        spread = spread or found
    spread = max(spread, 1e-12 * abs(location)) or 1e-12
    return location, spread if family.scaled else 1.0, sums["x"]


def _common_shape(facts: dict[str, Facts]) -> tuple[int, ...]:
    (first, shape), *others = ((site, cast(list[int], f["shape"])) for site, f in facts.items())
    for site, other in others:
        if other != shape:
            raise DataError(f"site {site}: covariates have shape {other}, but {shape} at {first}")
    return tuple(shape)
