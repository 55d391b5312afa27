"""Cox's partial likelihood, row by row.

Given the totals of its risk sets, each row has its own share of the loss and of its derivatives.
Shares add across sites, whether the totals are over all of them or over this one.
"""

from collections.abc import Iterator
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
        self.y, self.weights, self.efron = block.y, block.weights, Efron(totals)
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
        return self.y - self.expected()

    @cached_property
    def losses(self) -> Array:
        logs = np.append(self.efron.logs() / self.efron.counts, 0)
        return np.asarray(self.y * (logs[self.index.last] - self.eta))

    def schoenfeld(self, weights: Array) -> Array:
        """Σ w·(z − the risk set's mean), for weights that are 0 but at events."""
        index, efron = self.index, self.efron
        by_time = np.bincount(index.slots, weights[index.dead], index.size)
        tilts = (by_time / efron.counts)[index.tied] * efron.spared
        means = (by_time / efron.size) @ efron.totals.at_risk + tilts @ efron.tilt
        return np.asarray(weights @ self.z - means)

    def products(self, weights: Array) -> Array:
        return triangle.pack(_gram(self.z, weights))

    def mean_products(self, g: Array) -> Array:
        """What the Hessian has less than `products`: its events' share of the risk sets' means.

        The intercept's line is left as it is, since it is not fitted and gives the mean curvature.
        """
        index, efron = self.index, self.efron
        weights = None if self.weights is None else self.weights[index.dead]
        own = np.bincount(index.slots, weights, index.size) * g
        share = (own / efron.counts)[index.tied]
        across = efron.tied_means.T * (share * efron.spared) @ efron.tilt
        total = _gram(efron.totals.at_risk, own / efron.size**2) + across + across.T
        total += _gram(efron.tilt, share * efron.squares()[1])
        total[0] = total[:, 0] = 0
        return triangle.pack(total)

    def scores(self) -> Iterator[Array]:
        """Lin and Wei's residuals, some rows at a time: each row's influence on the gradient."""
        index, efron, at_risk = self.index, self.efron, self.efron.totals.at_risk
        across, squares = efron.squares()
        means = np.zeros((index.size + 1, self.z.shape[1]))
        np.multiply(at_risk, (efron.hazard / efron.size)[:, None], out=means[:-1])
        means[index.tied] += across[:, None] * efron.tilt
        index.running(means)
        # For a row whose event is tied: what it is spared, and how its set's mean is tilted.
        spared = efron.spared[:, None] * efron.tied_means + squares[:, None] * efron.tilt
        tilts = (efron.spared / efron.counts[index.tied])[:, None] * efron.tilt
        own = self.y / np.append(efron.size, np.inf)[index.last]
        for rows in _pieces(self.z):
            last, risk = index.last[rows], self.risk[rows, None]
            scores = means.take(last, axis=0)
            if index.before is not None:
                scores -= means.take(index.before[rows], axis=0)
            scores *= risk
            scores += self.martingale[rows, None] * self.z[rows]
            if index.size:
                scores -= own[rows, None] * at_risk.take(last, axis=0, mode="clip")
            some = slice(*np.searchsorted(index.tied_rows, [rows.start, rows.stop]))
            tied, slots = index.tied_rows[some] - rows.start, index.tied_slots[some]
            scores[tied] -= risk[tied] * spared[slots] + tilts[slots]
            yield scores if self.weights is None else scores * self.weights[rows, None]


def _pieces(z: Array) -> Iterator[slice]:
    """Of rows, few enough to stay in the cache."""
    step = max(2**14 // z.shape[1], 256)
    return (slice(start, start + step) for start in range(0, max(len(z), 1), step))


def _gram(z: Array, weights: Array) -> Array:
    """Σ w·zz'."""
    roots = np.sqrt(weights)[:, None]
    parts = (z[rows] * roots[rows] for rows in _pieces(z))
    return np.asarray(sum(part.T @ part for part in parts))
