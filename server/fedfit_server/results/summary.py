"""A result as an analyst reads it, in a terminal, a notebook, the report and the dashboard."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from markupsafe import Markup

from fedfit_server.results import export
from fedfit_server.results.layout import Section, Table, as_text, count, number, p_value, templates
from fedfit_server.results.result import INTERCEPT, Estimate, Result
from fedfit_server.results.statistics import Coefficient, coefficients, is_normal, joint_tests

if TYPE_CHECKING:
    import pandas as pd

MAX_ROWS = 200
MAX_SITES = 20
MAX_GRID = (40, 10)

_PENALTIES = {
    None: "none",
    "lasso": "lasso",
    "scad": "SCAD",
    "mcp": "MCP",
    "nuclear": "nuclear norm",
}
_STATISTICS = {
    "aic": "AIC",
    "r_squared": "R-squared",
    "adjusted_r_squared": "Adj. R-squared",
    "group_sd": "Group SD",
    "residual_sd": "Residual SD",
}


@dataclass(frozen=True, repr=False)
class Summary:
    """Print it, show it in a notebook, or export it. `level` is that of the intervals."""

    result: Result
    level: float = 0.95

    def __repr__(self) -> str:
        return as_text(self.sections(), alerts(self.result))

    def html(self) -> Markup:
        """A fragment with no style or script of its own. See templates/summary.css."""
        template = templates().get_template("summary.html")
        return Markup(template.render(sections=self.sections(), alerts=alerts(self.result)))

    def _repr_html_(self) -> str:
        return f"<style>{templates().get_template('summary.css').render()}</style>{self.html()}"

    def to_frame(self) -> pd.DataFrame:
        """Every coefficient, indexed by term; by quantile and term if there are several."""
        import pandas as pd

        index = ["quantile", "term"] if len(self.result.estimates) > 1 else ["term"]
        frame = pd.DataFrame(export.records(self.result, self.level)).set_index(index)
        return frame.astype(float).astype({"converged": bool})

    def to_csv(self) -> str:
        return export.to_csv(self.result, self.level)

    def to_json(self) -> str:
        return export.to_json(self.result, self.level)

    def sections(self) -> list[Section]:
        result = self.result
        head = Section(title(result), _overview(result))
        fits = [self._fit(estimate) for estimate in result.estimates]
        if len(fits) == 1:
            facts, remarks = head.facts | fits[0].facts, fits[0].remarks + result.notes
            return [Section(head.title, facts, fits[0].tables, remarks)]
        # What holds for every quantile is said once.
        shared = [r for r in fits[0].remarks if all(r in fit.remarks for fit in fits)]
        for fit in fits:
            fit.remarks[:] = [remark for remark in fit.remarks if remark not in shared]
        notes = shared + result.notes
        return [head, *fits] + [Section("Notes", remarks=notes)] * bool(notes)

    def _fit(self, estimate: Estimate) -> Section:
        result = self.result
        rows = coefficients(result, estimate, self.level)
        section = Section(f"Quantile {estimate.quantile}", _settings(result, estimate))
        if not result.structure.listed and estimate.inference is None:
            _add_matrix(section, result, estimate)
        else:
            if result.penalty:
                rows = [row for row in rows if row.estimate or row.std_error is not None]
            section.tables.append(_coefficient_table(rows[:MAX_ROWS], estimate, self.level))
            if result.family.ratio and estimate.converged:
                section.tables.append(
                    _ratio_table(rows[:MAX_ROWS], result.family.ratio, self.level)
                )
            if len(rows) > MAX_ROWS:
                section.remarks.append(f"The first {MAX_ROWS} rows are shown; exports have all.")
        _add_inference(section, result, estimate)
        if estimate.survival:
            estimate.survival.add_to(section, result.guarded)
        return section


def title(result: Result) -> str:
    study = result.plan.study
    kind = " ".join(filter(None, [result.family.title, result.structure.adjective, "regression"]))
    return f"{study.name} ({kind})" if study.name else kind


def alerts(result: Result) -> list[str]:
    """One for each reason why an estimate did not converge."""
    failed: dict[str, list[str]] = {}
    for estimate in result.estimates:
        if not estimate.converged:
            failed.setdefault(estimate.reason, []).append(str(estimate.quantile))
    return [
        "NOT CONVERGED"
        + f" at quantile {', '.join(quantiles)}" * (len(result.estimates) > 1)
        + f": do not rely on these numbers. {reason}".rstrip()
        for reason, quantiles in failed.items()
    ]


def _overview(result: Result) -> dict[str, str]:
    study, sites = result.plan.study, result.sites
    facts = {}
    if study.formula:
        facts["Formula"] = study.formula
    if (event := result.plan.event) is not None:
        facts["Event"] = f"{study.outcome} = {event}"
    if study.matrix:
        facts["Response"] = study.matrix.response
    facts |= result.structure.facts()
    if study.where:
        facts["Where"] = "; ".join(study.where)
    facts["Observations"] = f"{result.rows:,}"
    if effect := result.design_effect:
        facts["Weights"] = (
            f"{study.weights or 'given'} (effective size {result.rows / effect:,.0f})"
        )
    more = f" and {len(sites) - MAX_SITES:,} more" * (len(sites) > MAX_SITES)
    facts["Sites"] = f"{len(sites):,} ({', '.join(sites[:MAX_SITES])}{more})"
    facts["Method"] = f"{study.method}, {count(len(result.rounds), 'round')} in all"
    facts["Converged"] = "yes" if result.converged else "NO"
    return facts


def _settings(result: Result, estimate: Estimate) -> dict[str, str]:
    study = result.plan.study
    facts = {}
    if estimate.estimand:
        facts["Estimates"] = estimate.estimand
    for key in result.family.own_keys():
        value, origin = getattr(estimate, key), getattr(study, key)
        origin = "from the data" if origin == "auto" else "given"
        if key != "quantile":
            facts[key.capitalize()] = f"{value:.4g} ({origin if value else 'exact check loss'})"
        elif len(result.estimates) == 1:
            facts["Quantile"] = str(value)
    if estimate.random:
        facts["Groups"] = f"{estimate.random.groups:,}, each with a random intercept"
    penalty = result.penalty
    if penalty and estimate.alpha is not None:
        origin = "given" if isinstance(study.alpha, float) else "from the data"
        origin = "cross-validated" if estimate.tuning else origin
        facts["Penalty"] = f"{_PENALTIES[penalty]}, alpha {estimate.alpha:.4g} ({origin})"
    if penalty and penalty != "nuclear":
        used = np.count_nonzero(estimate.coef)
        facts["Selected"] = f"{used:,} of {count(len(estimate.coef), 'column')}"
    for name, value in estimate.statistics.items():
        label = _STATISTICS.get(name) or name.replace("_", " ").capitalize()
        facts[label] = f"{value:,.2f}" if abs(value) >= 100 else f"{value:.4g}"
    if held := estimate.held_out:
        errors = "" if held.rmse is None else f"RMSE {held.rmse:.4g}, "
        errors += f"MAE {held.mae:.4g}"
        errors += f", check loss {held.check_loss:.4g}" if estimate.quantile else ""
        errors += "" if held.deviance is None else f", mean deviance {held.deviance:.4g}"
        errors += " (response scaled to [0, 1])" * (result.plan.response in study.bounds)
        facts["Held out"] = f"{errors} on {count(held.rows, 'observation')}"
    return facts


def _add_matrix(section: Section, result: Result, estimate: Estimate) -> None:
    matrix, rank = estimate.coef.reshape(result.shape), result.rank(estimate) or 0
    section.facts["Intercept"] = number(estimate.intercept)
    section.facts["Rank"] = f"{rank} of {min(result.shape)}"
    if rank:
        values = [f"{value:.4g}" for value in np.linalg.svdvals(matrix)[: min(rank, 10)]]
        section.facts["Singular values"] = ", ".join(values + ["..."] * (rank > 10))
    if np.less_equal(result.shape, MAX_GRID).all():
        section.tables.append(_grid(result, matrix))
    else:
        section.remarks.append("The matrix is too large to print: plot it, or export it.")


def _grid(result: Result, matrix: np.ndarray) -> Table:
    (down, across), study = result.axes(), result.plan.study
    form = ".4f" if 0.01 <= np.abs(matrix).max() < 1e4 else ".2e"
    rows = [[name, *(format(v, form) for v in row)] for name, row in zip(down, matrix, strict=True)]
    return Table([study.matrix.rows if study.matrix else "", *across], rows)


def _coefficient_table(rows: list[Coefficient], estimate: Estimate, level: float) -> Table:
    columns = {"": [row.term for row in rows], "coef": [number(row.estimate) for row in rows]}
    if inference := estimate.inference:
        letter, tail = "z" if is_normal(inference) else "t", (1 - level) / 2
        if inference.conditional:
            columns["refit"] = [number(row.refit) for row in rows]
        columns["std err"] = [number(row.std_error) for row in rows]
        columns[letter] = [_statistic(row.statistic) for row in rows]
        columns[f"P>|{letter}|"] = [p_value(row.p_value) for row in rows]
        columns[f"[{tail:.6g}"] = [number(row.lower) for row in rows]
        columns[f"{1 - tail:.6g}]"] = [number(row.upper) for row in rows]
    return Table(list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def _ratio_table(rows: list[Coefficient], name: str, level: float) -> Table:
    tail = (1 - level) / 2
    header = ["", name.lower(), f"[{tail:.6g}", f"{1 - tail:.6g}]"]
    slopes = [row for row in rows if row.term != INTERCEPT] or rows
    cells = [[row.term, *map(number, row.ratios().values())] for row in slopes]
    keep = len(header) if any(row.lower is not None for row in slopes) else 2
    return Table(header[:keep], [line[:keep] for line in cells], f"{name}s")


def _add_inference(section: Section, result: Result, estimate: Estimate) -> None:
    inference = estimate.inference
    if inference is None:
        if estimate.no_inference:
            section.remarks.append(f"No standard errors: {estimate.no_inference}.")
        return
    name = "chi2" if is_normal(inference) else "F"
    kind = "sandwich estimates, robust to unequal variances"
    if inference.clusters is not None:
        clusters = count(inference.clusters, result.plan.study.cluster_unit)
        kind = f"sandwich estimates, clustered on {clusters}"
    if result.plan.study.covariance == "model":
        kind = "the classical ones, which trust the model and take rows as independent"
    if estimate.random:
        robust = result.plan.study.allows_for_overdispersion
        kind = "the mixed model's own" + ", widened for any overdispersion" * robust
        kind += ". Given its intercept, a group's rows count as independent"
    if tests := joint_tests(result, estimate)[:MAX_ROWS]:
        rows = [[t.term, _statistic(t.statistic), str(t.df), p_value(t.p_value)] for t in tests]
        header = ["", name, "df", f"P>{name}"]
        if inflation := inference.inflation:
            header.append("VIF")
            rows = [[*row, _statistic(inflation.get(row[0]))] for row in rows]
        section.tables.append(Table(header, rows, "Wald test of each term"))
    section.remarks.append(f"Standard errors are {kind}.")
    if inference.clusters and inference.freedom is not None and min(inference.freedom) < 30:
        section.remarks.append(
            "So few clusters make them too small. Intervals and tests allow for that, with as few "
            f"as {min(inference.freedom):.2g} degrees of freedom."
        )
    if inference.withheld:
        section.remarks.append(f"No standard error for {inference.withheld}.")
    if inference.steps is not None:
        section.remarks.append(
            "The response is discrete, so its exact quantiles differ between groups by whole "
            "steps. Estimates and tests are of the smoothed quantile. Intervals of groups are "
            "widened to whole steps, so that they hold the exact one too."
        )
    if inference.conditional:
        section.remarks.append(
            "Standard errors, tests and intervals belong to a refit of the selected columns "
            "without penalty. They are conditional on the selection, which used the same data, "
            "so they may be too optimistic."
        )


def _statistic(value: float | None) -> str:
    return f"{value:.2f}" if value is not None and abs(value) < 1e6 else number(value)
