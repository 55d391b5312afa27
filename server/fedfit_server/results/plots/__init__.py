"""Plotly figures, as plain JSON-ready dicts for the notebook, the report and the dashboard."""

from fedfit_server.results.plots.fitting import convergence, residuals, tuning
from fedfit_server.results.plots.matrices import heat_maps
from fedfit_server.results.plots.style import CONFIG, RED, Spec
from fedfit_server.results.plots.vectors import across_quantiles, forest
from fedfit_server.results.result import Result

__all__ = ["CONFIG", "TITLES", "Spec", "convergence", "figures"]

TITLES = {
    "coefficients": "Coefficients",
    "quantiles": "Coefficients across quantiles",
    "matrix": "Coefficient matrix",
    "survival": "Survival",
    "residuals": "Binned residuals",
    "tuning": "Cross-validation",
    "convergence": "Convergence",
}

_DRAW = {"coefficients": forest, "quantiles": across_quantiles, "matrix": heat_maps}


def figures(result: Result) -> dict[str, Spec]:
    """Every plot that suits the result, by its name in TITLES."""
    several = len(result.estimates) > 1
    specs = {n: _DRAW[n](result) for n in result.structure.plots if several or n != "quantiles"}
    if any(estimate.binned for estimate in result.estimates):
        specs["residuals"] = residuals(result)
    if any(estimate.tuning for estimate in result.estimates):
        specs["tuning"] = tuning(result)
    if any(round.progress for round in result.rounds):
        specs["convergence"] = convergence(result.rounds, any(e.alpha for e in result.estimates))
    if not result.converged:  # in the figure itself, which may be copied out of its page
        warning = {"text": "<b>Not converged</b>", "font": {"color": RED, "size": 14}, "x": 0.5}
        for spec in specs.values():
            spec["layout"]["title"] = warning | {"y": 1, "yanchor": "top", "pad": {"t": 6}}
            spec["layout"]["margin"]["t"] += 48
    return specs
