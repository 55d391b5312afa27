"""The coefficients of a fit that get standard errors."""

import numpy as np

from fedfit_common.protocol import triangle
from fedfit_common.protocol.fitting import Influence
from fedfit_common.schema import Array, Indices
from fedfit_server.federation.federation import Dialogue
from fedfit_server.methods.problem import Problem

MAX_COUNTED = 1000
"""With more coefficients, their directions would not fit into a request."""


class Frame:
    """The coefficients that get standard errors, and the way from theta to the user's units."""

    def __init__(self, problem: Problem, columns: Indices, gram: Array) -> None:
        self.problem, self.columns = problem, columns
        self._free = slice(int(not problem.free[0]), None)
        self.entries = np.append(0, columns + 1)[self._free]
        self.gram = gram[self._free, self._free]
        self._unit = np.append(1, problem.unit[columns])
        change = np.diag(1 / self._unit)
        change[0, 1:] = -problem.center[columns] / self._unit[1:]
        self.change = change[self._free, self._free]
        mean, variance = problem.center[columns], (problem.variance * problem.unit**2)[columns]
        self.dummies = np.append(True, np.isclose(variance, mean * (1 - mean)))[self._free]
        """The intercept counts as one."""
        self.levels = self.dummies & (self.entries > 0)
        self.counts = np.full(len(self.entries), np.inf)
        """For each coefficient, the effective number of rows or patients that it rests on."""
        self.absorbed = np.zeros(len(self.entries))
        """For each, the share of its clusters' variance that the fit takes out of the residuals."""

    def mean(self, total: Array) -> Array:
        return self.problem.hessian(total, self.problem.rows, self.columns)[self._free, self._free]

    def inverse(self) -> Array:
        """Of the sum of zz', as sites hold z."""
        inverse = np.zeros((len(self._unit),) * 2)
        inverse[self._free, self._free] = np.linalg.inv(self.gram) / self.problem.rows
        return np.asarray(inverse / self._unit / self._unit[:, None])

    def count(self) -> Dialogue[None]:
        """Carter, Schnepel and Steigerwald's effective number of clusters."""
        if not 0 < len(self.entries) <= MAX_COUNTED:
            return
        directions = self.change * self._unit[self._free] @ self.inverse()[self._free]
        directions /= np.sqrt(self.variances(np.linalg.inv(self.gram)))[:, None]
        center, clustered = self.problem.center, self.problem.clustered
        inverse = triangle.pack(self.inverse()) if clustered else None
        [sums] = yield [
            Influence(center=center, columns=self.columns, directions=directions, inverse=inverse)
        ]
        self.counts = sums["shares"] ** 2 / sums["squares"]
        self.absorbed = np.maximum(sums.get("absorbed", 0) / sums["shares"], 1 / self.counts)

    def covariance(self, of_theta: Array) -> Array:
        return np.asarray(self.change @ of_theta @ self.change.T / self.problem.rows)

    def variances(self, of_theta: Array) -> Array:
        return self.covariance(of_theta).diagonal()
