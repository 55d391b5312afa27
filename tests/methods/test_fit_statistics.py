"""Fit statistics, likelihood-ratio tests and binned residuals, against statsmodels and R."""

import json

import numpy as np
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from statsmodels.stats.outliers_influence import variance_inflation_factor

import fedfit
from fedfit import Model, StudyError
from fedfit_client.privacy.policy import Policy
from tests import support
from tests.data.helpers import fitted, stays

STAYS = stays(300)


def model(formula, frame=STAYS, **settings):
    return Model(fitted(frame[::2], frame[1::2], formula=formula, **settings))


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from(["", " - 1"]), st.sampled_from([None, Policy()]))
def test_least_squares_measures_are_statsmodels(seed, intercept, policy):
    frame, formula = stays(150, seed), f"cost ~ age + weight + I(age*weight){intercept}"
    ours, theirs = model(formula, frame, policy=policy), smf.ols(formula, frame).fit()
    expected = {
        "r_squared": theirs.rsquared,
        "adjusted_r_squared": theirs.rsquared_adj,
        "deviance": theirs.ssr,
        "residual_sd": theirs.scale**0.5,
        "aic": theirs.aic + 2,  # R counts the variance as a parameter
    }
    assert ours.statistics == pytest.approx(expected, rel=1e-7)
    factors = [variance_inflation_factor(theirs.model.exog, j) for j in (1, 2, 3) if not intercept]
    assert list(ours.inflation.values()) == pytest.approx(factors)


def test_a_logistic_model_as_in_r():
    """From car::vif and anova(test = "LRT")."""
    data, settings = support.shared_data("azpro.csv"), {"family": "binomial"}
    small, large = (
        fedfit.fit({"formula": f"I(los > 10) ~ {terms}", **settings}, data, split_by="hospital")
        for terms in ("procedure + admit", "procedure * admit + sex + age75")
    )
    assert list(large.inflation.values()) == pytest.approx(
        [7.182664, 8.541676, 1.044807, 1.024561, 10.412324], rel=1e-5
    )
    test = fedfit.compare(large, small)
    assert (test.statistic, test.df) == (pytest.approx(69.90095, abs=1e-4), 3)
    assert "VIF" in str(large.summary())


def test_cox_models_are_compared_as_in_r():
    small, large, apart = (
        fedfit.fit(f"Surv(time, status) ~ {terms}", support.shared_data("lung.csv"))
        for terms in ("age", "age * sex", "age + I(age^2) + strata(sex)")
    )
    assert fedfit.compare(small, large).statistic == pytest.approx(10.13042, abs=1e-4)
    with pytest.raises(StudyError, match="strata"):
        fedfit.compare(small, apart)


@pytest.mark.parametrize("policy", [None, Policy()])
def test_a_line_is_tested_within_its_spline(policy):
    knots = [20, 40, 60, 80]
    small = model("cost ~ age + ward", policy=policy)
    large = model(f"cost ~ C(ward) * smoker + ns(age, knots={knots})", policy=policy)
    theirs = smf.ols("cost ~ age + ward", STAYS).fit()
    residuals = STAYS.cost - large.predict(STAYS)
    test = fedfit.compare(small, large)
    assert test.statistic == pytest.approx(300 * np.log(theirs.ssr / (residuals @ residuals)))
    assert test.df == 5 and 0.05 < test.p_value < 1


@pytest.mark.parametrize(
    ("formula", "settings", "cause"),
    [
        ("cost ~ age + weight", {}, "different rows: 300 and 290"),
        ("cost ~ age + ward", {"where": "age > 0"}, "`where` differ"),
        ("cost ~ age + ward", {"frame": STAYS[::-1]}, "sites or data differ"),
        ("cost ~ log(age) + ward", {}, "not nested: the larger lacks 'age'"),
        ("log(cost) ~ age + ward", {}, "differ in their family, response"),
        ("cost ~ age + ward", {"loss": "huber"}, "with an AIC"),
        ("cost ~ age + ward", {"penalty": "lasso", "standard_errors": True}, "with an AIC"),
        ("cost ~ I(age)", {}, "nothing to test"),
    ],
)
def test_models_that_cannot_be_compared(formula, settings, cause):
    frame = STAYS.assign(weight=STAYS.weight.mask(STAYS.index < 10))
    with pytest.raises(StudyError, match=cause):
        fedfit.compare(model("cost ~ age", frame), model(formula, **{"frame": frame} | settings))


def test_the_command_compares_saved_models(tmp_path):
    models = {tmp_path / "a.json": model("cost ~ age"), tmp_path / "b.json": model("cost ~ .")}
    for path, each in models.items():
        each.save(path)
    printed = json.loads(support.fedfit("compare", *models, "--json").stdout)
    assert printed == fedfit.compare(*models.values()).model_dump()


@pytest.mark.parametrize("policy", [None, Policy()])
@pytest.mark.parametrize(
    "study",
    [
        {"formula": "cost ~ weight + log(age)"},
        {"formula": "I(weight > 75) ~ age + cost", "family": "binomial", "loss": None},
    ],
)
def test_binned_residuals_are_those_of_pandas(study, policy):
    ours = model(**study, residual_bins=5, policy=policy)
    mean, binary = ours.predict(STAYS), "family" in study
    eta = special.logit(mean) if binary else mean
    bins = np.searchsorted(stats.norm(eta.mean(), eta.std()).ppf([0.2, 0.4, 0.6, 0.8]), eta)
    groups = (((STAYS.weight > 75) if binary else STAYS.cost) - mean).groupby(bins)
    [points] = ours.plot("residuals").data
    np.testing.assert_allclose(points.y, groups.mean(), rtol=1e-6)
    np.testing.assert_allclose(points.error_y.array, 2 * groups.sem(), rtol=0.01)
    assert [int(text.split()[0]) for text in points.text] == groups.size().tolist()


@pytest.mark.parametrize(
    "settings", [{"loss": "huber"}, {"loss": "quantile", "quantile": [0.2, 0.8]}]
)
def test_binned_scores_show_a_bend_that_the_model_lacks(settings):
    def worst(formula):
        estimates = model(formula, residual_bins=6, **settings).result.estimates
        return max(np.abs(e.binned.residuals / e.binned.errors).max() for e in estimates)

    assert worst("cost ~ age + ward") < 3.5 < worst("cost ~ I(age^-2) + ward")
