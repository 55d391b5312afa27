"""Threshold, bandwidths and alpha, which the sources state for a known scale and sparsity."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fedfit_common.families import Loss
from fedfit_common.penalties import Penalty
from fedfit_common.protocol.envelope import Sums
from fedfit_common.protocol.fitting import Gradient
from fedfit_common.protocol.local import LocalFit
from fedfit_common.schema import Array
from fedfit_server.federation.rounds import Progress
from fedfit_server.methods import defaults
from fedfit_server.methods.problem import Problem
from fedfit_server.results.result import Estimate, Tuning

KERNEL_METHODS = ("dhsqr", "drel", "dpqr")
USE_DEFAULT = 'The default, method = "newton", reaches the pooled optimum however sites differ.'

# Wang and Shen's constant, which they state for noise of unit scale.
_BANDWIDTH = 0.53
# Settings stand until the scale moves by more than this share, so that the objective settles.
_DRIFT = 0.1


@dataclass(frozen=True)
class Settings:
    """What is known so far of one estimate's residuals, and what follows for a number of rows."""

    problem: Problem
    family: Loss
    scale: float
    score2: float
    """The mean squared score."""
    size: int
    """p + q for a low-rank matrix, else the number of coefficients in use."""
    tuned: float | None = None
    """The cross-validated alpha for all rows."""
    tuning: Tuning | None = None

    @classmethod
    def first(cls, problem: Problem, family: Loss) -> Settings:
        """Before any fit, the response stands in for the residuals."""
        score2 = family.score_variance or min(problem.spread, family.width) ** 2
        return cls(problem, family, problem.spread, score2, defaults.size(problem, problem.start()))

    def gradient(self, theta: Array, loss: Loss) -> Gradient:
        """A question whose sums suit `revised`."""
        at = self.problem.point(theta, loss)
        return Gradient(center=self.problem.center, at=at, scale=defaults.probe(self.scale))

    def revised(self, theta: Array, sums: Sums, rows: int) -> Settings:
        """These same settings, unless the residuals at theta call for others."""
        problem, score2 = self.problem, self.score2
        scale = defaults.residual_scale(float(sums["spread"]) / rows, defaults.probe(self.scale))
        scale = max(scale, 1e-6 * problem.spread)  # most residuals may be exactly zero
        if not self.family.score_variance:
            score2 = max(float(sums["score2"]) / rows, (1e-6 * problem.spread) ** 2)
        if max(abs(scale / self.scale - 1), abs(math.sqrt(score2 / self.score2) - 1)) < _DRIFT:
            return self
        return replace(self, scale=scale, score2=score2, size=defaults.size(problem, theta))

    def loss(self, rows: int) -> Loss:
        """Quantile loss is the exact check loss."""
        return self.family.at_width(self.family.published_width(self.scale, rows, self.size))

    def kernel(self, rows: int) -> Loss:
        """The check loss under the bandwidth for this many rows."""
        return self.family.at_width(self.bandwidth(rows))

    def bandwidth(self, rows: int) -> float:
        """scale·(s·log n / n)^(1/3). A bandwidth in the study is the one for all rows."""
        total = self.problem.rows
        pooled = _BANDWIDTH * self.scale * math.cbrt(self.size * math.log(total + 1) / total)
        widening = math.cbrt(total * math.log(rows + 1) / (rows * math.log(total + 1)))
        return widening * (pooled if math.isinf(self.family.width) else self.family.width)

    def alpha(self, rows: int) -> float:
        problem, given = self.problem, self.problem.study.alpha
        one_shot, growth = problem.study.method in ("local", "average"), problem.rows / rows
        if problem.penalty is None:
            return 0
        if isinstance(given, float):
            return given if one_shot else given * math.sqrt(growth)
        pooled = defaults.alpha(problem, self.score2, problem.rows)
        if self.tuned is not None:
            # Early steps need an alpha above the noise, whichever alpha predicts best.
            pooled = self.tuned if one_shot or growth == 1 else max(pooled, self.tuned)
        return pooled * math.sqrt(growth)

    def local_fit(
        self, theta: Array, loss: Loss, alpha: float, gradient: Array | None = None
    ) -> LocalFit:
        problem = self.problem
        # On the check loss ADMM gains its last digits slowly, and they are far below the noise.
        tol = 1e-3 if self.family.kinked else 1e-7
        return LocalFit(
            center=problem.center,
            unit=problem.unit,
            fixed=np.flatnonzero(~problem.free),
            at=problem.point(theta, loss),
            penalty="nuclear" if problem.penalty == "nuclear" else "lasso",
            alpha=alpha,
            gradient=gradient,
            tol=max(min(tol, problem.study.tol or tol), 1e-10),
        )

    def penalty(self, alpha: float) -> Penalty:
        return defaults.penalty(self.problem, self.problem.penalty, alpha, 1)

    def progress(
        self,
        theta: Array,
        step: float = 0,
        objective: float | None = None,
        gap: float | None = None,
    ) -> Progress:
        return Progress(objective, gap, step, self.penalty(0).size(theta[1:]), self.family.level)

    def estimate(self, theta: Array, loss: Loss, alpha: float, reason: str) -> Estimate:
        problem, study = self.problem, self.problem.study
        intercept, coef = problem.original(theta * problem.free)
        if study.method in KERNEL_METHODS:
            loss = self.kernel(problem.rows)
        derived = math.isinf(self.family.width) and 0 < loss.width < math.inf
        return Estimate(
            intercept=intercept,
            coef=coef,
            converged=not reason,
            reason=reason,
            estimand=loss.estimand,
            alpha=alpha if problem.penalty else None,
            scale=self.scale if derived else None,
            tuning=self.tuning,
            **loss.model_dump(exclude={"kind"}),
        )
