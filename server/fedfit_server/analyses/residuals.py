"""Mean residuals in bins of the fitted value, which show where a model is wrong."""

import math
from statistics import NormalDist
from typing import cast

import numpy as np

from fedfit_common.families import Family, Tagged
from fedfit_common.protocol.fitting import Bins, Point
from fedfit_server.federation.federation import Dialogue, Federation, together
from fedfit_server.methods.problem import Problem
from fedfit_server.results.result import Binned, Estimate


def bin_all(
    federation: Federation, problem: Problem, estimates: list[Estimate], notes: list[str]
) -> list[Estimate]:
    federation.phase = "inference"
    pairs = zip(problem.study.families, estimates, strict=True)
    found = federation.hold(together([_bins(problem, *pair) for pair in pairs]))
    if any(withheld for _, withheld in found):
        notes.append("The plot of residuals lacks the bins that would expose a few patients.")
    return [
        estimate.model_copy(update={"binned": binned})
        for estimate, (binned, _) in zip(estimates, found, strict=True)
    ]


def _bins(
    problem: Problem, family: Family, estimate: Estimate
) -> Dialogue[tuple[Binned | None, bool]]:
    """Bins would be of one size if the linear predictor were normal, so no quantile is asked."""
    loss = family.at_width(estimate.threshold or estimate.bandwidth or 0)
    at = Point(
        loss=cast(Tagged, loss.at_dispersion(estimate.dispersion)),
        coef=estimate.coef,
        intercept=estimate.intercept + estimate.coef @ problem.center,
    )
    [sums] = yield [Bins(center=problem.center, at=at)]
    if sums["hidden"].any():
        return None, True
    mean, square = (float(sums[key][0] / sums["rows"][0]) for key in ("total", "squares"))
    spread, count = math.sqrt(max(square - mean**2, 0)), problem.study.residual_bins or 1
    edges = [mean + spread * NormalDist().inv_cdf(k / count) for k in range(1, count)]
    [sums] = yield [Bins(center=problem.center, at=at, edges=tuple(edges))]
    withheld = sums["hidden"] + sums["withheld"] > 1e-6
    kept = ~withheld & (sums["rows"] > 1.5)
    rows = sums["rows"][kept]
    residuals = sums["residuals"][kept] / rows
    variances = np.maximum(sums["residual_squares"][kept] / rows - residuals**2, 0)
    if family.score_variance:  # all of a bin's rows may lie on one side of a quantile
        variances[:] = family.score_variance
    binned = Binned(
        rows=rows.round().astype(np.int64),
        fitted=problem.plan.unscale(family.mean(sums["total"][kept] / rows)),
        residuals=residuals,
        errors=np.sqrt(variances / (rows - 1)),
    )
    return binned if kept.any() else None, bool(withheld.any())
