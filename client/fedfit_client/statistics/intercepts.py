"""The sums of a model whose groups each have a normal intercept, which is integrated out here."""

from functools import cache

import numpy as np

from fedfit_client.data.block import Block
from fedfit_client.statistics.base import RowSums
from fedfit_client.statistics.terms import Linear, Special, Term
from fedfit_common.errors import StudyError
from fedfit_common.families import Family
from fedfit_common.protocol import triangle
from fedfit_common.protocol.fitting import Intercepts
from fedfit_common.schema import Array


class Disguised(Block):
    """A block as a guarded site would have it seen. Each vector has an entry for each row."""

    copies: Array
    """How many times the row counts."""
    sizes: Array
    """The size that its group is to seem. The intercept's variance is stretched to match."""
    changes: dict[str, Array]
    """To the weights of the named sums."""


class Groups:
    """Of a block. Each intercept has the model's variance times its `stretch`."""

    def __init__(self, block: Block, variance: float) -> None:
        starts = block.clusters()
        self.starts = np.arange(len(block.y)) if starts is None else starts
        self.sizes = np.diff(self.starts, append=len(block.y))
        self.copies, self.stretch = np.ones(len(block.y)), np.ones(len(self.starts))
        if isinstance(block, Disguised):
            self.copies = block.copies
            self.stretch = block.sizes[self.starts] / self.total(block.copies)
        self.variance = variance * self.stretch

    def total(self, values: Array, axis: int = -1) -> Array:
        return np.add.reduceat(values, self.starts, axis)

    def spread(self, values: Array, axis: int = -1) -> Array:
        """Each group's value, in each of its rows."""
        return values.repeat(self.sizes, axis)


class InterceptSums(RowSums[Intercepts]):
    by_group = True

    def check(self) -> None:
        if self.question.at.loss.integration is None:
            raise StudyError("this family takes no random intercept")

    @property
    def numbers(self) -> int:
        return self.side(self.question.columns) ** 2

    def terms(self, block: Block, shift: Array) -> dict[str, Term]:
        eta, z = block.predictor(self.question.at, shift), block.z(shift, self.question.columns)
        integrate = self.reml if self.question.at.loss.integration == "reml" else self.quadrature
        terms = integrate(Groups(block, self.question.variance), block.y, eta, z)
        for name, change in block.changes.items() if isinstance(block, Disguised) else ():
            terms[name].weights = terms[name].weights + change
        return terms

    def reml(self, groups: Groups, y: Array, eta: Array, z: Array) -> dict[str, Term]:
        r, copies = y - eta, groups.copies
        totals, sizes = groups.total(copies * r), groups.total(copies)
        means, kept = totals / sizes, 1 / (1 + groups.variance * sizes)
        within, pull = r - groups.spread(means), groups.stretch * totals * kept**2
        return _curvature(groups, copies, z, 0) | {
            "gradient": Linear(-copies * (within + groups.spread(means * kept))),
            "cross": Linear(copies * groups.spread(pull)),
            "squares": _number(r, copies @ within**2 + totals @ (means * kept)),
            "group_squares": _number(r, pull @ totals),
        }

    def quadrature(self, groups: Groups, y: Array, eta: Array, z: Array) -> dict[str, Term]:
        """Adaptive Gauss-Hermite quadrature over b, the intercept in standard deviations.

        Derivatives are moments under b's posterior (Louis 1982). They are taken with each
        intercept moving as its group's predictor does. With b held still, a large group's
        information would be the small difference of two huge numbers.
        """
        family, variance, sd = self.question.at.loss, self.question.variance, groups.variance**0.5
        (mode, width), copies = _mode(family, groups, y, eta), groups.copies
        nodes, logs = _rule(float((sd * width).max(initial=0)))
        b = mode + nodes[:, None] * width
        least, constant = family.saturated(y)  # type: ignore[union-attr]
        scores, bends = np.empty((2, len(nodes), len(y)))
        chance = logs[:, None] + np.log(width) - b * b / 2
        for k, moved in enumerate(eta + groups.spread(sd * at) for at in b):
            score = family.score(y, moved)
            scores[k], bends[k] = copies * score, copies * family.curvature(y, moved)
            chance[k] -= groups.total(copies * (family.value(y, moved, score) - least))
        top = chance.max(axis=0)
        chance = np.exp(chance - top)
        value = copies @ (least + constant) - (top + np.log(chance.sum(axis=0))).sum()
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
                mean(scores * scores) / copies,
                lambda w: triangle.pack(within.T * (w - weights) @ within),
                degree=2,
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
        precision = 1 + groups.variance * groups.total(groups.copies * family.curvature(y, moved))
        step = (sd * groups.total(groups.copies * family.score(y, moved)) - b) / precision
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
    def products(weights: Array) -> Array:
        kept = 1 / (1 + groups.variance * groups.total(weights))
        totals = groups.total(z * weights[:, None], 0)
        hessian = z.T * weights @ z - totals.T * (groups.variance * kept) @ totals - less
        between = totals.T * (groups.stretch * kept**2) @ totals
        return np.array([triangle.pack(hessian), triangle.pack(between)])

    curvature = groups.total(weights)
    precision = groups.stretch * curvature / (1 + groups.variance * curvature)
    return {
        "products": Special(weights, products, degree=2),
        "groups": _number(weights, len(groups.starts)),
        "precision": _number(weights, precision.sum()),
        "precision2": _number(weights, precision @ precision),
    }


def _number(weights: Array, number: float | np.number) -> Term:
    """One that sums with these weights nearly fix."""
    return Special(weights, lambda _: np.array(number, np.float64), judged=False)
