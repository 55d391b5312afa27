"""The sums of a model whose groups each have a normal intercept, which is integrated out here."""

from functools import cache

import numpy as np

from fedfit_client.data.block import Block
from fedfit_client.data.design import Design
from fedfit_client.release import Release
from fedfit_client.statistics.base import RowSums
from fedfit_client.statistics.terms import Linear, Special, Term
from fedfit_common.errors import Refused, Rule, StudyError
from fedfit_common.families import Family
from fedfit_common.protocol import triangle
from fedfit_common.protocol.fitting import Intercepts
from fedfit_common.schema import Array


class Groups:
    """Of a block. Each intercept has the model's variance times its `stretch`."""

    def __init__(self, block: Block, variance: float) -> None:
        starts = None if block.groups is None else block.clusters()
        self.starts = np.arange(len(block.y)) if starts is None else starts
        self.sizes = np.diff(self.starts, append=len(block.y))
        self.stretch = np.full(len(self.starts), float(starts is not None))
        self.variance = variance * self.stretch

    def total(self, values: Array, axis: int = -1) -> Array:
        return np.add.reduceat(values, self.starts, axis)

    def spread(self, values: Array, axis: int = -1) -> Array:
        """Each group's value, in each of its rows."""
        return values.repeat(self.sizes, axis)


class InterceptSums(RowSums[Intercepts]):
    def check(self) -> None:
        if self.question.at.loss.integration is None:
            raise StudyError("this family takes no random intercept")

    def answer(self, design: Design, disclose: bool) -> Release:
        if disclose:
            raise Refused.by(Rule.METHOD, "a random intercept is only for your own data")
        return super().answer(design, disclose)

    @property
    def numbers(self) -> int:
        return self.side(self.question.columns) ** 2

    def terms(self, block: Block, shift: Array) -> dict[str, Term]:
        eta, z = block.predictor(self.question.at, shift), block.z(shift, self.question.columns)
        integrate = self.reml if self.question.at.loss.integration == "reml" else self.quadrature
        terms = integrate(Groups(block, self.question.variance), block.y, eta, z)
        return terms

    def reml(self, groups: Groups, y: Array, eta: Array, z: Array) -> dict[str, Term]:
        r, ones = y - eta, np.ones(len(y))
        totals, sizes = groups.total(r), groups.total(ones)
        means, kept = totals / sizes, 1 / (1 + groups.variance * sizes)
        within, pull = r - groups.spread(means), groups.stretch * totals * kept**2
        return _curvature(groups, ones, z, 0) | {
            "gradient": Linear(-within - groups.spread(means * kept)),
            "cross": Linear(groups.spread(pull)),
            "squares": _number(r, within @ within + totals @ (means * kept)),
            "group_squares": _number(r, pull @ totals),
        }

    def quadrature(self, groups: Groups, y: Array, eta: Array, z: Array) -> dict[str, Term]:
        """Adaptive Gauss-Hermite quadrature over b, the intercept in standard deviations.

        Derivatives are moments under b's posterior (Louis 1982). They are taken with each
        intercept moving as its group's predictor does. With b held still, a large group's
        information would be the small difference of two huge numbers.
        """
        family, variance, sd = self.question.at.loss, self.question.variance, groups.variance**0.5
        mode, width = _mode(family, groups, y, eta)
        nodes, logs = _rule(float((sd * width).max(initial=0)))
        b = mode + nodes[:, None] * width
        least, constant = family.saturated(y)  # type: ignore[union-attr]
        scores, bends = np.empty((2, len(nodes), len(y)))
        chance = logs[:, None] + np.log(width) - b * b / 2
        for k, moved in enumerate(eta + groups.spread(sd * at) for at in b):
            scores[k], bends[k] = family.score(y, moved), family.curvature(y, moved)
            chance[k] -= groups.total(family.value(y, moved, scores[k]) - least)
        top = chance.max(axis=0)
        chance = np.exp(chance - top)
        value = (least + constant).sum() - (top + np.log(chance.sum(axis=0))).sum()
        chance /= chance.sum(axis=0)

        def mean(of_rows: Array, times: Array | float = 1) -> Array:
            return np.asarray(np.einsum("kn,kn->n", of_rows, groups.spread(chance * times)))

        weights, totals = mean(bends), groups.total(scores)
        curvature = groups.total(weights)
        share = weights * groups.spread(sd / (1 + groups.variance * curvature))
        terms: dict[str, Term] = {}
        if self.question.excess:
            within = z - groups.spread(sd[:, None] * groups.total(z * share[:, None], 0), 0)
            terms["excess"] = Special(
                mean(scores * scores), lambda w: triangle.pack(within.T * (w - weights) @ within)
            )
        scores += share * groups.spread(b - sd * totals)
        score, scatter = mean(scores), np.zeros((z.shape[1],) * 2)
        for at, likely in zip(scores, chance, strict=True):
            gradients = groups.total(z * (at - score)[:, None], 0) * likely[:, None] ** 0.5
            scatter += gradients.T @ gradients

        if variance:
            first, second = (chance * b).sum(axis=0), (chance * b * b).sum(axis=0)
            excess = b * b - second
            slope = (1 - second).sum() / (2 * variance)
            bend = ((second - 1 / 2).sum() - (chance * excess**2).sum() / 4) / variance**2
            cross = (share * groups.spread(first) - mean(scores, excess) / 2) / variance
        else:  # with the expected second derivatives
            slope = groups.stretch @ (curvature - totals[0] ** 2) / 2
            bend, cross = ((groups.stretch * curvature) ** 2).sum() / 2, 0 * y
        numbers = {"value": value, "slope": slope, "bend": bend}
        return (
            terms
            | _curvature(groups, weights, z, scatter)
            | {"gradient": Linear(-score), "cross": Linear(cross)}
            | {name: _number(score, number) for name, number in numbers.items()}
        )


def _mode(family: Family, groups: Groups, y: Array, eta: Array) -> tuple[Array, Array]:
    """Of each b, and its standard error. Steps of at most 1 in the predictor always converge."""
    sd, b = groups.variance**0.5, np.zeros(len(groups.starts))
    for _ in range(200):
        moved = eta + groups.spread(sd * b)
        precision = 1 + groups.variance * groups.total(family.curvature(y, moved))
        step = (sd * groups.total(family.score(y, moved)) - b) / precision
        b += step / np.maximum(np.abs(sd * step), 1)
        if (step * step * precision).max(initial=0) < 1e-8:
            break
    return b, precision**-0.5


def _rule(width: float) -> tuple[Array, Array]:
    """The wider an intercept's posterior, the further it is from normal."""
    return _hermite(1 if not width else 7 if width < 0.15 else 15 if width < 0.6 else 41)


@cache
def _hermite(count: int) -> tuple[Array, Array]:
    """Nodes, and the logarithms of their weights for an integrand that holds its own density."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, np.log(weights / weights.sum()) + nodes**2 / 2


def _curvature(groups: Groups, weights: Array, z: Array, less: Array | float) -> dict[str, Term]:
    curvature = groups.total(weights)
    kept = 1 / (1 + groups.variance * curvature)
    precision = groups.stretch * curvature * kept

    def products(weights: Array, factors: Array) -> Array:
        totals = groups.total(z * weights[:, None], 0) * factors[:, None] ** 0.5
        return np.asarray(totals.T @ totals)

    def hessian(weights: Array) -> Array:
        return triangle.pack(z.T * weights @ z - products(weights, groups.variance * kept) - less)

    return {
        "hessian": Special(weights, hessian),
        "between": Special(weights, lambda w: triangle.pack(products(w, groups.stretch * kept**2))),
        "groups": _number(weights, np.count_nonzero(groups.stretch)),
        "precision": _number(weights, precision.sum()),
        "precision2": _number(weights, precision @ precision),
    }


def _number(weights: Array, number: float | np.number) -> Term:
    """One that sums with these weights nearly fix."""
    return Special(weights, lambda _: np.array(number, np.float64))
