"""What the sites say of a model with its intercepts integrated out, and where a search ends."""

from dataclasses import dataclass, field

import numpy as np

from fedfit_common.protocol.envelope import Sums
from fedfit_common.protocol.fitting import Intercepts
from fedfit_common.schema import Array
from fedfit_server.federation.federation import Dialogue
from fedfit_server.methods.newton.frame import Frame


class Marginal:
    """The sums of an `Intercepts` question, on the frame's entries of theta."""

    def __init__(self, frame: Frame, theta: Array, variance: float, sums: Sums) -> None:
        problem = frame.problem
        self.frame, self.theta, self.variance = frame, theta, variance
        self.numbers = {name: float(total) for name, total in sums.items() if not total.ndim}
        self.gradient = problem.gradient(sums["gradient"], 1)[frame.entries]
        self.cross = problem.gradient(sums["cross"], 1)[frame.entries]
        hessian, self.between = (frame.mean(total) * problem.rows for total in sums["products"])
        self.excess = frame.mean(sums["excess"]) * problem.rows if "excess" in sums else None
        self.inverse = np.linalg.inv(hessian)
        self.step = -self.inverse @ self.gradient
        """To the best coefficients at this variance."""

    @property
    def whole(self) -> float:
        """The variance of a typical group's own estimate of its intercept."""
        return self.numbers["precision"] / self.numbers["precision2"]

    @property
    def spare(self) -> float:
        """The groups' precision, less what the coefficients use up."""
        return self.numbers["precision"] - float((self.inverse * self.between).sum())

    def moved(self, step: Array) -> Array:
        theta = self.theta.copy()
        theta[self.frame.entries] += step
        return theta

    def cautious(self, variance: float) -> float:
        """Where groups differ in size, a leap to zero can pass over a better optimum."""
        return max(variance, self.variance / 10) if self.variance > self.whole / 2 else variance

    def widening(self) -> Array:
        """What the sandwich adds to the covariance. In no direction is it less than nothing."""
        assert self.excess is not None
        root = np.linalg.cholesky(self.inverse)
        values, vectors = np.linalg.eigh(root.T @ self.excess @ root)
        return np.asarray(root @ vectors * values.clip(0) @ (root @ vectors).T)

    def freedom(self) -> Array:
        """Satterthwaite's degrees of freedom, which come to the groups' for a group's own trait."""
        used = self.inverse @ self.between
        rise = self.frame.variances(used @ self.inverse) / self.frame.variances(self.inverse)
        information = self.numbers["precision2"] - float((used * used.T).sum())
        return np.asarray(information / np.maximum(rise, 1e-100) ** 2)


def ask(frame: Frame, theta: Array, variance: float, excess: bool = False) -> Dialogue[Marginal]:
    problem = frame.problem
    [sums] = yield [
        Intercepts(
            center=problem.center,
            at=problem.point(theta, problem.family),
            variance=variance,
            excess=excess,
            columns=frame.columns,
        )
    ]
    return Marginal(frame, theta, variance, sums)


@dataclass(frozen=True)
class Standing:
    """The estimate that follows from a marginal, and the next point to ask about."""

    at: Marginal
    theta: Array
    variance: float
    gain: float
    """How far the log-likelihood should yet rise on the way there."""
    inverse: Array
    """Of the information on the coefficients."""
    residual_variance: float | None = None
    """If there is one, `variance` and `inverse` are multiples of it."""
    value: float | None = None
    """Minus the log-likelihood, where a step is to be judged by it."""
    statistics: dict[str, float] = field(default_factory=dict)
    obstacle: str = ""
    """Why there is no optimum."""
