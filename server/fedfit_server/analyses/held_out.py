"""Prediction errors on the rows that the sites held out."""

from typing import cast

from fedfit_common.errors import Rule
from fedfit_common.families import Tagged
from fedfit_common.protocol.envelope import Sums
from fedfit_common.protocol.fitting import Errors, Point
from fedfit_common.study.definition import Study
from fedfit_server.federation.federation import Federation
from fedfit_server.results.result import Estimate, HeldOut


def score(
    federation: Federation, study: Study, estimates: list[Estimate], notes: list[str]
) -> list[Estimate]:
    """One outlier can make up nearly all of a sum of errors. The fit stands without that sum."""
    federation.phase = "inference"
    points = [
        # Errors do not depend on the loss's width.
        Point(
            loss=cast(Tagged, family.at_width(1).at_dispersion(e.dispersion)),
            coef=e.coef,
            intercept=e.intercept,
        )
        for family, e in zip(study.families, estimates, strict=True)
    ]
    for omit, withheld in (((), "RMSE"), (("squared",), "MAE or loss")):
        with federation.expecting([Rule.EXPOSURE]) as refusals:
            totals = federation.exchange([Errors(at=point, omit=omit) for point in points])
            return [
                estimate.model_copy(update={"held_out": _means(sums)})
                for estimate, sums in zip(estimates, totals.sums, strict=True)
            ]
        notes.append(f"No held-out {withheld}: it would expose a row at site {refusals[0].site}.")
    return estimates


def _means(sums: Sums) -> HeldOut | None:
    if not (rows := round(float(sums.get("count", sums["rows"])))):
        return None
    means = {name: float(total / sums["rows"]) for name, total in sums.items()}
    rmse = means["squared"] ** 0.5 if "squared" in means else None
    return HeldOut(
        rows=rows,
        rmse=rmse,
        mae=means["absolute"],
        check_loss=means.get("loss"),
        deviance=means.get("deviance"),
    )
