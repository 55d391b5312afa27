"""Cox's partial likelihood, row by row.

Given the totals of its risk sets, each row has its own share of the loss and of its derivatives.
Shares add across sites, whether the totals are over all of them or over this one.
"""

from functools import cached_property

import numpy as np

from fedfit_client.data.timed import TimedBlock
from fedfit_common.families.cox import FARTHEST
from fedfit_common.protocol import triangle
from fedfit_common.protocol.fitting import Point
from fedfit_common.protocol.risk import EventTimes, RiskTotals
from fedfit_common.schema import Array, Indices
from fedfit_common.survival.efron import Efron

NO_COLUMNS = np.zeros(0, np.int64)


def risk_totals(
    block: TimedBlock, shift: Array, risk: Array, columns: Indices, events: EventTimes
) -> RiskTotals:
    """Over the block's own rows, which have these relative hazards."""
    index, z = block.index(events), block.z(shift, columns)
    return RiskTotals.model_construct(
        events=index.events, at_risk=index.at_risk(risk, z), dying=index.dying(risk, z)
    )


class PartialLikelihood:
    """Of a block at a point, with z on the intercept and `columns`."""

    def __init__(
        self, block: TimedBlock, shift: Array, at: Point, columns: Indices, totals: RiskTotals
    ) -> None:
        self.block, self.efron = block, Efron(totals)
        self.index = block.index(totals.events)
        self.z = block.z(shift, columns)
        self.eta = block.predictor(at, shift).clip(-FARTHEST, FARTHEST)
        self.risk = np.exp(self.eta)

    def expected(self, g: Array | None = None) -> Array:
        """Each row's expected number of events, with each event time weighted by g."""
        index, hazard, spared = self.index, self.efron.hazard, self.efron.spared
        if g is not None:
            hazard, spared = g * hazard, g[index.tied] * spared
        exposure = index.during(hazard)
        exposure[index.tied_rows] -= spared[index.tied_slots]
        return self.risk * np.maximum(exposure, 0)

    @cached_property
    def martingale(self) -> Array:
        return self.block.y - self.expected()

    def losses(self) -> Array:
        index, losses = self.index, np.zeros(len(self.eta))
        losses[index.dead] = (self.efron.logs / self.efron.counts)[index.slots]
        return losses - self.block.y * self.eta

    def schoenfeld(self, weights: Array) -> Array:
        """Σ w·(z − the risk set's mean), for weights that are 0 but at events."""
        index = self.index
        by_time = np.bincount(index.slots, weights[index.dead], index.size)
        return np.asarray(weights @ self.z - by_time @ self.efron.means)

    def products(self, weights: Array) -> Array:
        return triangle.pack(_gram(self.z, weights))

    def mean_products(self, g: Array | None = None) -> Array:
        """What the Hessian has less than `products`: its events' share of the risk sets' means.

        The intercept's line is left as it is, since it is not fitted and gives the mean curvature.
        """
        index, (u, v) = self.index, self._roots
        share = np.bincount(index.slots, minlength=index.size) / self.efron.counts
        share *= 1 if g is None else g
        total = _gram(u, share) + _gram(v, share[index.tied])
        total[0] = total[:, 0] = 0
        return triangle.pack(total)

    @cached_property
    def _roots(self) -> tuple[Array, Array]:
        return self.efron.roots()

    def scores(self) -> Array:
        """Lin and Wei's residuals: each row's influence on the gradient."""
        index, (means, spared) = self.index, self.efron.weighted_means()
        scores = index.during(means)
        scores[index.tied_rows] -= spared[index.tied_slots]
        scores *= self.risk[:, None]
        scores += self.martingale[:, None] * self.z
        scores[index.dead] -= self.efron.means[index.slots]
        return scores


def _gram(z: Array, weights: Array) -> Array:
    """Σ w·zz', a few rows at a time so that they stay in the cache."""
    total, step = np.zeros((z.shape[1],) * 2), max(2**16 // z.shape[1], 512)
    roots = np.sqrt(weights)
    for start in range(0, len(z), step):
        part = z[start : start + step] * roots[start : start + step, None]
        total += part.T @ part
    return total
