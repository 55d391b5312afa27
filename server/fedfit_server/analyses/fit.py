"""A study from start to finish. Every interface comes through here."""

import math
from collections import defaultdict
from typing import Any, Literal

import numpy as np

from fedfit_common import __version__
from fedfit_common.errors import DataError
from fedfit_common.labels import listing
from fedfit_common.structures import structure_of
from fedfit_common.study.definition import Study
from fedfit_common.study.formulas.interactions import EmptyCells
from fedfit_server.analyses import held_out, residuals
from fedfit_server.analyses.agreement import agree
from fedfit_server.analyses.base import Analysis, Download
from fedfit_server.federation.federation import Federation
from fedfit_server.federation.rounds import Round
from fedfit_server.methods import cox, mixed, newton, published
from fedfit_server.methods.problem import Problem, open_problem
from fedfit_server.results import export, plots
from fedfit_server.results.layout import count
from fedfit_server.results.report import report
from fedfit_server.results.result import Result
from fedfit_server.results.summary import Summary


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
    first = 0 if plan.fills else len(federation.rounds)
    problem = open_problem(federation, plan)
    _require_bands(problem)
    names = problem.names
    if constant := [names[index] for index in (~problem.free[1:]).nonzero()[0]]:
        notes.append(f"Constant in all rows (coefficient 0): {listing(constant)}.")
    method = newton if study.method == "newton" else published
    method = mixed if study.random_intercept else cox if study.timed else method
    estimates = method.fit(federation, problem, notes)
    if study.holdout:
        estimates = held_out.score(federation, study, estimates, notes)
    if study.residual_bins:
        estimates = residuals.bin_all(federation, problem, estimates, notes)
    if cover := _cover(federation.rounds[first:], federation.covers[first:]):
        notes.append(
            "Not exact: the sites added cover to sums that would have singled out a patient. "
            f"Estimates may be off by about {cover:g} standard errors, which are themselves rough."
        )
    return Result(
        version=__version__,
        plan=problem.plan,
        shape=problem.structure.shape,
        names=names,
        sites=[link.name for link in federation.links],
        data_versions={site: str(facts["version"]) for site, facts in problem.facts.items()},
        guarded=problem.guarded,
        cover=cover,
        rows=problem.observations,
        design_effect=problem.design_effect,
        estimates=estimates,
        rounds=federation.rounds,
        notes=notes,
        empty_cells=_empty_cells(problem),
    )


def _require_bands(problem: Problem) -> None:
    """An empty band would shift the reference silently, or predict as if it were the reference."""
    terms = [term for term in problem.plan.terms() if all(part.names for part in term)]
    for term, columns in zip(terms, problem.plan.groups().values(), strict=True):
        if len(term) == 1 and (bands := term[0].variable.bands):
            shares = problem.squares[columns]
            shares = np.append(1 - shares.sum(), shares)[-len(bands) :]
            if empty := [band for band, share in zip(bands, shares, strict=True) if share < 1e-12]:
                raise DataError(
                    f"{term[0].variable.label} has no row in {listing(empty)}. Give only the "
                    "points between bands, since the outer two have no limit"
                )


def _empty_cells(problem: Problem) -> EmptyCells | None:
    terms, intercept = problem.plan.terms(), problem.study.absorbs_constant
    return EmptyCells.of(terms, intercept, problem.center, problem.squares, problem.penalty is None)


def _cover(rounds: list[Round], variances: list[float]) -> float:
    """Cover from the set-up stays in every sum. Of the rest, the last steps' moves the optimum."""
    by_phase = defaultdict(list)
    for round_, variance in zip(rounds, variances, strict=True):
        by_phase[round_.phase].append(variance)
    variance = max(by_phase["setup"]) + max(by_phase["fit"][-2:], default=0)
    return max(float(f"{math.sqrt(variance):.1g}"), 0.01) if any(variances) else 0


class Fit(Analysis[Result]):
    """A regression. Its result is the saved model."""

    kind, action, result_type = "fit", "Start the study", Result
    downloads = {
        "model.json": Download("Model", "application/json", Result.model_dump_json),
        "coefficients.csv": Download("CSV", "text/csv", export.to_csv),
        "report.html": Download("Report", "text/html", report),
    }

    def run(self, federation: Federation) -> Result:
        return fit(federation, self.study)

    def caption(self) -> str:
        (family, *more), structure = self.study.families, self.study.structure
        name = f"{family.title} {family.level or ''}".strip()
        name = count(1 + len(more), family.title.lower()) if more else name
        return ", ".join(filter(None, [name, structure.adjective if structure else ""]))

    def size_name(self, result: Result | None) -> str:
        structure = result.structure if result else self.study.structure
        return "Rank" if structure and not structure.listed else super().size_name(result)

    @staticmethod
    def show(result: Result) -> Summary:
        return Summary(result)

    @staticmethod
    def outcome(result: Result) -> Literal["converged", "unconverged"]:
        return "converged" if result.converged else "unconverged"

    @staticmethod
    def refusals(result: Result) -> list[str]:
        return [f"No standard errors: {e.no_inference}." for e in result.estimates[:1] if e.refused]

    @classmethod
    def read(cls, text: str | bytes) -> Result:
        return Result.from_json(text)

    @staticmethod
    def with_rounds(result: Result, rounds: list[Round]) -> Result:
        return result.model_copy(update={"rounds": rounds})

    def figures(self, result: Result | None, rounds: list[Round]) -> dict[str, Any]:
        if result:
            return plots.figures(result)
        if not any(round.progress for round in rounds):  # so the penalty may not suit the data
            return {}
        penalty = self.study.penalty_for(self.study.structure or structure_of((1, 1)))
        return {"convergence": plots.convergence(rounds, penalty is not None)}
