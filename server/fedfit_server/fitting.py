"""A study from start to finish. Every interface comes through here."""

from fedfit_common import __version__
from fedfit_common.losses import Quantile
from fedfit_common.messages.fitting import Errors, Point
from fedfit_common.study import Study
from fedfit_server.agreement import agree
from fedfit_server.federation import Federation
from fedfit_server.methods import newton, published
from fedfit_server.problem import open_problem
from fedfit_server.results.result import Estimate, HeldOut, Result


def fit(federation: Federation, study: Study) -> Result:
    """The caller has already narrowed the federation to `study.sites`."""
    if study.method != "newton":
        published.check(study)
    notes: list[str] = []
    problem = open_problem(federation, agree(federation, study, notes))
    names = problem.plan.names(problem.shape)
    notes += [
        f"{names[index]} is constant, so its coefficient is 0."
        for index in (~problem.free[1:]).nonzero()[0]
    ]
    if problem.penalty is None and study.alpha not in (None, "auto", 0):
        notes.append("alpha has no effect, because the study has no penalty.")
    method = newton if study.method == "newton" else published
    estimates = method.fit(federation, problem, notes)
    if study.holdout:
        estimates = _score_held_out(federation, estimates)
    return Result(
        version=__version__,
        plan=problem.plan,
        shape=problem.shape,
        names=names,
        sites=[link.name for link in federation.links],
        data_versions={site: str(facts["version"]) for site, facts in problem.facts.items()},
        guarded=problem.guarded,
        rows=problem.rows,
        estimates=estimates,
        rounds=federation.rounds,
        notes=notes,
    )


def _score_held_out(federation: Federation, estimates: list[Estimate]) -> list[Estimate]:
    federation.phase = "inference"
    points = [
        Point(
            loss=Quantile(quantile=estimate.quantile or 0.5, bandwidth=0),
            coef=estimate.coef,
            intercept=estimate.intercept,
        )
        for estimate in estimates
    ]
    scored = []
    totals = federation.exchange([Errors(at=point) for point in points])
    for estimate, sums in zip(estimates, totals.sums, strict=True):
        rows = round(float(sums["rows"]))
        squared, mae, check = (
            float(sums[k]) / max(rows, 1) for k in ("squared", "absolute", "loss")
        )
        held_out = HeldOut(rows=rows, rmse=squared**0.5, mae=mae, check_loss=check)
        scored.append(estimate.model_copy(update={"held_out": held_out if rows else None}))
    return scored
