"""A study from start to finish. Every interface comes through here."""

from fedfit_common import __version__
from fedfit_common.labels import listing
from fedfit_common.study.definition import Study
from fedfit_server.analyses import held_out
from fedfit_server.analyses.agreement import agree
from fedfit_server.federation.federation import Federation
from fedfit_server.methods import newton, published
from fedfit_server.methods.problem import open_problem
from fedfit_server.results.result import Result


def fit(federation: Federation, study: Study, features: tuple[str, ...] = ()) -> Result:
    """The caller has already narrowed the federation to `study.sites`.

    `features` names the columns of ready arrays.
    """
    if study.method != "newton":
        published.check(study, study.structure)
    if study.structure:
        study.check_effects(study.structure)
    notes: list[str] = []
    plan = agree(federation, study, notes).model_copy(update={"features": features})
    problem = open_problem(federation, plan)
    names = problem.names
    if constant := [names[index] for index in (~problem.free[1:]).nonzero()[0]]:
        notes.append(f"Constant in all rows (coefficient 0): {listing(constant)}.")
    method = newton if study.method == "newton" else published
    estimates = method.fit(federation, problem, notes)
    if study.holdout:
        estimates = held_out.score(federation, study, estimates, notes)
    return Result(
        version=__version__,
        plan=problem.plan,
        shape=problem.structure.shape,
        names=names,
        sites=[link.name for link in federation.links],
        data_versions={site: str(facts["version"]) for site, facts in problem.facts.items()},
        guarded=problem.guarded,
        rows=problem.rows,
        estimates=estimates,
        rounds=federation.rounds,
        notes=notes,
    )
