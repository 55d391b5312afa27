"""`local` and `average`: sites fit their own rows, and nothing is iterated.

Converged means that each of those fits was solved. It says nothing of the pooled optimum.
"""

from fedfit_common.protocol.envelope import Sums
from fedfit_server.methods.published.anchor import Anchor, mean_fit
from fedfit_server.methods.published.settings import USE_DEFAULT, Settings
from fedfit_server.results.result import Estimate


def local(anchor: Anchor, settings: Settings) -> Estimate:
    return _fit(anchor, settings, anchor.rows, [anchor.name])


def average(anchor: Anchor, settings: Settings) -> Estimate:
    """Every site uses the settings that suit one of the mean size."""
    return _fit(anchor, settings, settings.problem.rows // len(anchor.federation.links), None)


def _fit(anchor: Anchor, settings: Settings, rows: int, sites: list[str] | None) -> Estimate:
    problem, federation = settings.problem, anchor.federation
    theta = problem.start()
    if not settings.family.kinked:  # the exact check loss needs no scale
        theta, settings = anchor.own_fit(settings)
    federation.phase = "fit"
    loss, alpha = settings.loss(rows), settings.alpha(rows)
    fit = federation.ask(settings.local_fit(theta, loss, alpha), sites)
    theta = mean_fit(fit)
    federation.report(settings.progress(theta))
    return settings.estimate(theta, loss, alpha, _trouble(fit))


def _trouble(fit: Sums) -> str:
    if count := round(float(fit["undetermined"])):
        return (
            f"At {count} site{'s' * (count > 1)} the rows do not determine every coefficient: a "
            f"column is constant there, or a combination of others. {USE_DEFAULT}"
        )
    if count := round(float(fit["unfinished"])):
        return f"At {count} site{'s' * (count > 1)} ADMM ran out of iterations. {USE_DEFAULT}"
    return ""
