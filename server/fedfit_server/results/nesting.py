"""The likelihood-ratio test between two nested models."""

from itertools import permutations

from fedfit_common.errors import StudyError
from fedfit_common.labels import fold, listing
from fedfit_common.schema import Schema
from fedfit_common.study.formulas.terms import Formula, Term, Variable
from fedfit_server.results.result import Result


class LikelihoodRatio(Schema):
    smaller: str
    larger: str
    """The formulas."""
    statistic: float
    """Twice the gain in log-likelihood. It is chi-squared if the smaller model is true."""
    df: int
    p_value: float

    def __str__(self) -> str:
        return (
            f"Likelihood-ratio test of {self.smaller} within {self.larger}: "
            f"chi2 = {self.statistic:.4f} on {self.df} df, p = {self.p_value:.4g}"
        )


def likelihood_ratio(one: Result, other: Result) -> LikelihoodRatio:
    """Raises StudyError, with the cause, where the test would not be valid."""
    from scipy import special  # slow to import

    for result in one, other:
        _require_likelihood(result)
    small, large = sorted([one, other], key=_size)
    _require_nested(small, large)
    _require_same_rows(small, large)
    if not (df := _size(large) - _size(small)):
        raise StudyError("the two models have the same coefficients, so there is nothing to test")
    gain = small.estimates[0].statistics["aic"] - large.estimates[0].statistics["aic"]
    statistic = max(gain + 2 * df, 0)
    return LikelihoodRatio(
        smaller=str(small.plan.study.formula),
        larger=str(large.plan.study.formula),
        statistic=statistic,
        df=df,
        p_value=special.chdtrc(df, statistic),
    )


def _size(result: Result) -> int:
    """The slopes that were fitted, and any intercept."""
    estimate = result.estimates[0]
    assert estimate.inference
    slopes = {*(estimate.coef.nonzero()[0] + 1), *estimate.inference.entries} - {0}
    return len(slopes) + result.plan.study.fit_intercept


def _formula(result: Result) -> Formula:
    if (formula := result.plan.study.terms(result.plan.rest)) is None:
        raise StudyError("a likelihood-ratio test needs models with formulas")
    return formula


def _require_likelihood(result: Result) -> None:
    estimate = result.estimates[0]
    if not estimate.inference or "aic" not in estimate.statistics:
        raise StudyError(
            "a likelihood-ratio test needs converged fits with an AIC: a `family` or "
            'loss = "squared", with standard errors and no penalty or weights'
        )
    if estimate.survival and estimate.survival.step and result.cover > 0.01:
        raise StudyError(
            "the sites' cover moved this model's times, so its likelihood is not that of the "
            "other. Use the Wald tests in the summary"
        )
    if estimate.inference.clusters is not None:
        raise StudyError(
            "a likelihood-ratio test takes rows as independent, but these are clustered. "
            "Use the Wald tests in the summary"
        )


def _require_same_rows(small: Result, large: Result) -> None:
    """The larger model needs every column of the smaller, so it can only have lost rows."""

    def choices(result: Result) -> dict[str, object]:
        study = result.plan.study
        return {
            "sites or data": result.data_versions,
            "`where`": study.condition,
            "`missing`": study.missing,
            "`holdout` or `seed`": study.holdout and (study.holdout, study.seed),
        }

    for name, choice in choices(small).items():
        if choice != choices(large)[name]:
            raise StudyError(f"the models were fitted on different rows: their {name} differ")
    if small.rows != large.rows:
        raise StudyError(
            f"the models were fitted on different rows: {small.rows:,} and {large.rows:,}. Give "
            "both a `where` that leaves out the larger model's gaps, such as x > -1e300"
        )


def _require_nested(small: Result, large: Result) -> None:
    def setting(result: Result) -> object:
        plan, formula = result.plan, _formula(result)
        offsets = set(map(_key, formula.offsets))
        bounds = plan.study.bounds.get(plan.response)
        times, strata = [*map(_key, formula.times)], {*map(_key, formula.strata)}
        response = _key(formula.response), times, bounds
        return plan.study.kind, response, offsets, strata, plan.study.grouping

    def spans(wide: Variable, narrow: Variable) -> bool:
        """A column lies within its own powers, splines and factor."""
        if narrow.column in small.plan.levels and wide.column not in large.plan.levels:
            return False
        if narrow.basis and wide.basis and narrow.basis.kind == wide.basis.kind == "poly":
            return _key(narrow) == _key(wide) and narrow.basis.degree <= wide.basis.degree
        bases = None, large.plan.basis(wide)
        return _key(narrow) == _key(wide) and small.plan.basis(narrow) in bases

    def holds(wide: Term, narrow: Term) -> bool:
        return len(wide) == len(narrow) and any(
            all(map(spans, order, narrow, strict=True)) for order in permutations(wide)
        )

    if setting(small) != setting(large):
        raise StudyError("the models differ in their family, response, offset, strata or groups")
    terms = _formula(large).terms
    lacking = [
        ":".join(variable.label for variable in term)
        for term in _formula(small).terms
        if not any(holds(wide, term) for wide in terms)
    ]
    lacking += ["Intercept"] * (small.plan.study.fit_intercept > large.plan.study.fit_intercept)
    if lacking:
        raise StudyError(f"the models are not nested: the larger lacks {listing(lacking)}")


def _key(variable: Variable) -> object:
    return fold(variable.column), variable.steps, variable.condition, variable.bands
