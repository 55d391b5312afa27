"""What a study would release, in words for the steward."""

from fedfit_client.privacy.approval import Decision, Proposal
from fedfit_common.study.definition import Study

_SUMS = (
    "the number of rows used and dropped; the labels of text columns; counts, means and spreads "
    "(Table 1), also for this site alone; and in each round of a fit, sums over all rows of the "
    "columns and their products, weighted by how well a trial model fits each row."
)
_REST = "the other columns"
_NO_ROW = "No row, minimum or maximum."
_MASKED = "where three sites or more mask them, the server sees only totals over the sites."
_TRACED = "the server can tell this site's sums apart, so they must pass its guards alone."
_MODELS = (
    "This method also releases models fitted to this site's rows alone, and unsmoothed scores. "
    "These can give single rows away."
)

STATUS: dict[Decision, str] = {
    "standing": "admitted by the standing rule",
    "exact": "approved exactly",
}
"""The decisions that need more words than their names."""
EXACT = (
    "this site would neither cover nor withhold any of the study's sums. Beside other results, "
    "they can give away the values of a patient who is in one study and not in another, or who "
    "is alone in a group."
)


def explain(proposal: Proposal) -> list[tuple[str, str]]:
    """Headings and sentences. Those without content are left out."""
    study = proposal.study
    traced = study.site_effects or study.random_intercept or study.method != "newton"
    lines = {
        "Name": study.name,
        "Data set": proposal.dataset,
        "Question": _question(study),
        "Model": _model(study, bool(proposal.columns)),
        "Method": study.method if study.method != "newton" else "",
        "Columns": ", ".join(proposal.columns),
        "Rows": f"those where {' and '.join(f'({c})' for c in study.where)}" if study.where else "",
        "Weights": study.weights or "",
        "Clusters": study.cluster or "",
        "Held out": f"{study.holdout:.0%} of rows, for sums of their errors"
        if study.holdout
        else "",
        "Sites": ", ".join(study.sites or ["all that the server knows"]),
        "Releases": f"{_SUMS} {_NO_ROW if study.method == 'newton' else _MODELS}",
        "To whom": _TRACED if traced else _MASKED,
        "If exact": EXACT,
    }
    return [(heading, text) for heading, text in lines.items() if text]


def _question(study: Study) -> str:
    """The formula, for a steward who does not read formulas."""
    formula = study.terms((_REST,))
    if not (formula and (variables := [*formula.variables, *formula.strata])):
        return ""
    causes = dict.fromkeys(
        column or "the site" for variable in variables for column in variable.columns
    )
    outcome = "the time to " * study.timed + formula.response.label
    return f"how {outcome} depends on {', '.join(causes)}"


def _model(study: Study, has_columns: bool) -> str:
    if study.matrix:
        about = (
            f"{study.matrix.response} on a matrix for each {', '.join(study.matrix.observation)}"
        )
    elif study.formula is None and has_columns:
        return "none: only a description of the columns"
    else:
        about = study.formula or "the array y on the array X"
    levels = ", ".join(f"{family.level:g}" for family in study.families if family.level)
    kind = f"{study.families[0].title} regression{f' at {levels}' * bool(levels)}"
    return f"{about} ({kind})"
