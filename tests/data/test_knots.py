"""Splines whose knots lie at pooled quantiles."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fedfit
from fedfit import DataError
from fedfit_client.privacy.policy import Policy
from tests.data.helpers import coefficients, fitted, planned, stays

STAYS = stays(400)
LAWS = {
    "normal": stats.norm(60, 12),
    "uniform": stats.uniform(18, 72),
    "lognormal": stats.lognorm(1),
    "cauchy": stats.cauchy(),
    "timestamps": stats.norm(1.7e12, 5000),
    "tiny": stats.expon(0, 1e-9),
}


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("outlier", [False, True])
def test_knots_lie_near_the_quantiles_of_all_rows(law, outlier):
    x = np.sort(LAWS[law].rvs(2000, random_state=1))
    x[-1] = 1e20 if outlier else x[-1]
    frame = pd.DataFrame({"x": x, "y": 1.0})
    plan, _ = planned(frame[:300], frame[300:], formula="y ~ ns(x, df=4)")
    shares = np.searchsorted(x, plan.knots["ns(x)"]) / len(x)
    np.testing.assert_allclose(shares[1:-1], [0.25, 0.5, 0.75], atol=0.025)
    np.testing.assert_allclose(shares[[0, -1]], [0.05, 0.95], atol=0.05)


@pytest.mark.parametrize("policy", [None, Policy()])
def test_the_stated_knots_give_the_same_model_however_rows_are_split(policy, tmp_path):
    formula = "cost ~ ns(age, df=4) + ns(log(weight / age), 2) * smoker"
    result = fitted(STAYS[:90], STAYS[90:], formula=formula, policy=policy)
    knots = result.plan.knots
    assert knots == fitted(STAYS, formula=formula).plan.knots and result.exact
    assert not set(knots["ns(age)"]) & set(STAYS.age)
    stated = [note.split(", at")[0].split(" has ")[1] for note in result.notes]
    declared = "cost ~ ns(age, {}) + ns(log(weight / age), {}) * smoker".format(*stated)
    expected = [*coefficients(STAYS, formula=declared).values()]
    fedfit.Model(result).save(tmp_path / "model.json")
    model = fedfit.load(tmp_path / "model.json")
    np.testing.assert_allclose([model.intercept, *model.coef], expected, rtol=1e-6)
    theirs = fedfit.Model(fitted(STAYS, formula=declared)).predict(STAYS[:5])
    np.testing.assert_allclose(model.predict(STAYS[:5]), theirs)


@pytest.mark.parametrize("x", [0, 7, 1.0 * (STAYS.index < 4)])
def test_a_column_of_nearly_one_value_has_no_knots(x):
    with pytest.raises(DataError, match="nearly the same value"):
        planned(STAYS.assign(x=x), formula="cost ~ ns(x, df=3)")


def test_an_empty_band_is_named():
    with pytest.raises(DataError, match=r"cut\(age\) has no row in '\(-Inf,0\]', '\(120,Inf\]'"):
        fitted(STAYS, formula="cost ~ ward + cut(age, [0, 40, 120])")
