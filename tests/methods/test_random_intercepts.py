"""Random intercepts against R, statsmodels and integration, and on groups that strain them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import fedfit
from fedfit import DataError, StudyError
from fedfit_common.study.definition import Study
from tests.methods.references import fitted_each_way

TERMS = "procedure + sex + age75 + admit + (1 | hospital)"
LMER = (
    {"formula": f"log(los) ~ {TERMS}"},
    [
        [1.191993, 1.098026, -0.130355, 0.129448, 0.421475],
        [0.033876, 0.019015, 0.019530, 0.020880, 0.019231],
        {"group_sd": 0.098832, "residual_sd": 0.547265},
    ],
)
GLMER = (
    {"formula": f"I(los > 10) ~ {TERMS}", "family": "binomial"},
    [
        [-3.002023, 2.932194, -0.589443, 0.524555, 1.114845],
        [0.158639, 0.107619, 0.096584, 0.101813, 0.097374],
        {"group_sd": 0.340318},
    ],
)
KINDS = {"squared": {}, "binomial": {"family": "binomial"}, "poisson": {"family": "poisson"}}


def assert_as_in_r(model, estimates, errors, spreads):
    frame = model.summary().to_frame()
    np.testing.assert_allclose(frame.estimate, estimates, atol=1e-4)
    np.testing.assert_allclose(frame.std_error, errors, atol=1e-4)
    assert {key: model.statistics[key] for key in spreads} == pytest.approx(spreads, abs=1e-4)
    assert model.converged and model.n_rounds <= 25


def wards(kind, sizes, sd, seed=0, level=0.3):
    """`x` varies within wards, and `w` only between them."""
    rng, ward = np.random.default_rng(seed), np.arange(len(sizes)).repeat(sizes)
    x, w = rng.normal(size=len(ward)), rng.normal(size=len(sizes))[ward]
    eta = level + x / 2 - w / 3 + sd * rng.normal(size=len(sizes))[ward]
    if kind == "binomial":
        y = rng.binomial(1, special.expit(eta))
    else:
        y = rng.poisson(np.exp(eta)) if kind == "poisson" else rng.normal(eta)
    table = pd.DataFrame({"y": y, "x": x, "w": w, "ward": ward, "site": ward % 3})
    return table.sample(frac=1, random_state=0)


def fit(kind, table, formula="y ~ x + w + (1 | ward)", **more):
    return fedfit.fit({"formula": formula} | KINDS[kind] | more, table, split_by="site")


@pytest.mark.parametrize("way", ["pooled", "split"])
def test_hospitals_as_in_r(way, services):
    models = fitted_each_way(way, services, "azpro.csv", "hospital", LMER[0], GLMER[0])
    for model, (_, values) in zip(models, (LMER, GLMER), strict=True):
        assert_as_in_r(model, *values)
        assert "17, each with a random intercept" in str(model.summary())


@settings(max_examples=8, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), most=st.integers(3, 60), sd=st.floats(0.6, 20))
def test_least_squares_agrees_with_statsmodels(seed, most, sd):
    table = wards("squared", np.random.default_rng(seed).integers(1, most + 1, 40), sd, seed)
    model = fit("squared", table)
    expected = smf.mixedlm("y ~ x + w", table, groups="ward").fit(method="powell")
    frame = model.summary().to_frame()
    np.testing.assert_allclose(frame.estimate, expected.fe_params, atol=1e-3)
    np.testing.assert_allclose(frame.std_error, expected.bse_fe, rtol=0.05)  # theirs are observed
    spreads = {"group_sd": expected.cov_re.iloc[0, 0] ** 0.5, "residual_sd": expected.scale**0.5}
    assert model.statistics == pytest.approx(spreads, 1e-3)


@settings(max_examples=6, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), most=st.integers(4, 20), sd=st.floats(1, 2))
@pytest.mark.parametrize("kind", ["binomial", "poisson"])
def test_a_likelihood_agrees_with_integration_on_a_grid(kind, seed, most, sd):
    sizes = np.random.default_rng(seed).integers(2, most + 1, 30)
    table = wards(kind, sizes, sd, seed, level=-0.5).sort_values("ward")
    grid, y = np.linspace(-7, 7, 281 if kind == "binomial" else 701), table.y.to_numpy()[:, None]
    z = np.column_stack([np.ones(len(y)), table.x, table.w])

    def log_likelihood(parameters):
        eta = (z @ parameters[:3])[:, None] + parameters[3] * grid
        rows = y * eta - (np.logaddexp(0, eta) if kind == "binomial" else np.exp(eta))
        groups = np.add.reduceat(rows - special.gammaln(y + 1), sizes.cumsum() - sizes)
        logs = groups + stats.norm.logpdf(grid) + np.log(grid[1] - grid[0])
        return special.logsumexp(logs, axis=1).sum()

    model = fit(kind, table, covariance="model")
    found = np.array([model.intercept, *model.coef, model.statistics["group_sd"]])
    covariance = np.linalg.inv(-approx_hess(found, log_likelihood))
    step = covariance @ approx_fprime(found, log_likelihood, 1e-5, centered=True)
    np.testing.assert_allclose(step, 0, atol=1e-4)
    errors = model.summary().to_frame().std_error
    np.testing.assert_allclose(errors, covariance.diagonal()[:3] ** 0.5, rtol=1e-3)
    assert model.statistics["aic"] == pytest.approx(8 - 2 * log_likelihood(found), abs=1e-3)
    assert model.n_rounds <= 25


@pytest.mark.parametrize("kind", KINDS)
def test_sites_that_do_not_differ_give_a_variance_of_zero(kind):
    one = wards(kind, [200], 0)
    table = pd.concat([one.assign(site=site) for site in range(4)])
    model = fit(kind, table, "y ~ x + (1 | site())", covariance="model")
    plain = fit(kind, table, "y ~ x", covariance="model", **({} if KINDS[kind] else {"loss": kind}))
    assert model.converged and model.statistics["group_sd"] == 0
    assert "variance of their intercepts is 0" in model.result.notes[-1]
    frames = (each.summary().to_frame()[["estimate", "std_error"]] for each in (model, plain))
    np.testing.assert_allclose(*frames, rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_one_huge_group_does_not_hide_the_spread_of_the_others(kind):
    model = fit(kind, wards(kind, [5000, *[10] * 30], 1), "y ~ x + (1 | ward)")
    assert model.converged and 0.6 < model.statistics["group_sd"] < 1.5


def test_counts_of_millions_pin_each_groups_intercept():
    table = wards("poisson", [300] * 12, 0.5, level=14)
    model = fit("poisson", table, "y ~ x + (1 | ward)")
    levels = np.log(table.y / np.exp(table.x / 2)).groupby(table.ward).mean()
    assert model.statistics["group_sd"] == pytest.approx(levels.std(ddof=0), 1e-3)
    error = model.summary().to_frame().std_error.iloc[0]
    assert error == pytest.approx(levels.std(ddof=0) / 12**0.5, 1e-3) and model.n_rounds <= 25


def test_overdispersed_counts_get_the_sandwich_of_a_fit_within_groups():
    table = wards("poisson", [200] * 10, 1, level=2)
    table["y"] *= 3
    errors = fit("poisson", table).summary().to_frame().std_error
    expected = smf.poisson("y ~ x + C(ward)", table).fit(cov_type="HC0", disp=0)
    assert errors["x"] == pytest.approx(expected.bse["x"], 0.01)


def test_balanced_groups_give_the_t_test_of_their_means():
    table = wards("squared", [7] * 8, 1e3)
    frame = fit("squared", table, "y ~ w + (1 | ward)").summary().to_frame()
    expected = smf.ols("y ~ w", table.groupby("ward").mean()).fit()
    np.testing.assert_allclose(frame[["lower", "upper"]], expected.conf_int(), rtol=1e-5)


@pytest.mark.parametrize(
    ("kind", "cause"), [("squared", "not vary"), ("binomial", "without bound")]
)
def test_a_response_that_is_constant_within_groups_has_no_optimum(kind, cause):
    table = wards(kind, [6] * 30, 1).assign(y=lambda rows: rows.ward % 2)
    with pytest.warns(UserWarning, match=cause):
        assert not fit(kind, table).converged


def test_separation_and_too_few_rounds_are_not_convergence():
    table = wards("binomial", [20] * 20, 1)
    with pytest.warns(UserWarning, match="Separation: 'x'"):
        fit("binomial", table.assign(x=lambda rows: rows.y * (rows.x > 1)))
    with pytest.warns(UserWarning, match="Raise max_rounds"):
        fit("squared", table, max_rounds=1)


def test_a_group_that_spans_sites_is_an_error_unless_it_is_nested():
    table = wards("squared", [8] * 24, 1)
    renumbered = table.assign(ward=table.ward // 3)
    with pytest.raises(DataError, match=r"sites 0 and 1 share a label.*\(1 \| site\(\):ward\)"):
        fit("squared", renumbered)
    nested = fit("squared", renumbered, "y ~ x + w + (1 | site():ward)")
    assert nested.statistics == pytest.approx(fit("squared", table).statistics)


def test_rows_without_a_group_are_dropped_and_predictions_need_none(tmp_path):
    table = wards("poisson", [8] * 24, 1)
    gaps = table.assign(ward=table.ward.map("w{}".format).where(table.ward > 0))
    fit("poisson", gaps, "y ~ . + (1 | ward)").save(tmp_path / "model.json")
    model = fedfit.load(tmp_path / "model.json")
    assert model.statistics == pytest.approx(fit("poisson", table[table.ward > 0]).statistics)
    expected = np.exp(model.intercept + table[["x", "w"]] @ model.coef)
    np.testing.assert_allclose(model.predict(table[["x", "w"]]), expected)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ x + (1 | one)", "only one group"),
        ("y ~ x + (1 | site():row)", "groups of several rows"),
        ("y ~ site() + (1 | site())", "already tell all groups"),
    ],
)
def test_groups_that_say_nothing_of_a_variance(formula, cause):
    table = wards("squared", [8] * 9, 1).assign(one=1, row=range(72))
    with pytest.raises((DataError, StudyError), match=cause):
        fedfit.fit(formula, table, split_by=None if "one" in formula else "site")


@pytest.mark.parametrize(
    ("formula", "more", "cause"),
    [
        ("y ~ x + (1 | g)", {"loss": "huber"}, 'needs loss = "squared" or family = "binomial"'),
        ("y ~ x + (1 | g)", {"quantile": 0.5}, 'not "quantile"'),
        ("y ~ x + (1 | g)", {"threshold": 2}, 'not "huber"'),
        ("y ~ x + (1 | g)", {"family": "negative_binomial"}, 'not "negative_binomial"'),
        ("y ~ x + (1 | g)", {"penalty": "lasso"}, "no penalty"),
        ("y ~ x + (x | g)", {}, "no random slope"),
        ("y ~ x + (1 + x | g)", {}, "no random slope"),
        ("y ~ x:(1 | g)", {}, "one random intercept"),
        ("y ~ (1 | g) + (1 | h)", {}, "one random intercept"),
        ("y ~ (1 | site()/g)", {}, "one random intercept"),
        ("y ~ (1 | y)", {}, "response cannot"),
        ("y ~ (1 |", {}, "expected a column name"),
    ],
)
def test_studies_that_take_no_such_intercept(formula, more, cause):
    with pytest.raises(StudyError, match=cause):
        Study.parse({"formula": formula} | more)
