"""Prediction errors on the rows that the sites held out."""

from fedfit_common.families import Quantile
from fedfit_common.protocol.envelope import Sums
from fedfit_common.protocol.fitting import Errors, Point
from fedfit_server.federation.federation import ROW_RULES, Federation
from fedfit_server.results.result import Estimate, HeldOut


def score(federation: Federation, estimates: list[Estimate], notes: list[str]) -> list[Estimate]:
    """One outlier can make up nearly all of a sum of errors. The fit stands without that sum."""
    federation.phase = "inference"
    points = [
        Point(
            loss=Quantile(quantile=estimate.quantile or 0.5, bandwidth=0),
            coef=estimate.coef,
            intercept=estimate.intercept,
        )
        for estimate in estimates
    ]
    for squared, withheld in ((True, "RMSE"), (False, "MAE or check loss")):
        with federation.expecting(ROW_RULES) as refusals:
            totals = federation.exchange([Errors(at=point, squared=squared) for point in points])
            return [
                estimate.model_copy(update={"held_out": _means(sums)})
                for estimate, sums in zip(estimates, totals.sums, strict=True)
            ]
        notes.append(f"No held-out {withheld}: it would expose a row at site {refusals[0].site}.")
    return estimates


def _means(sums: Sums) -> HeldOut | None:
    if not (rows := round(float(sums["rows"]))):
        return None
    means = {name: float(total) / rows for name, total in sums.items()}
    rmse = means["squared"] ** 0.5 if "squared" in means else None
    return HeldOut(rows=rows, rmse=rmse, mae=means["absolute"], check_loss=means["loss"])
