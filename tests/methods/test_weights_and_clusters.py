"""Sampling weights and clustered errors, against R and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import config_context
from sklearn.model_selection import cross_val_score
from sklearn.utils import estimator_checks

import fedfit
from fedfit import DataError, HuberRegressor, MatrixRegressor, Model, StudyError
from fedfit.local import fit_local
from fedfit_client.privacy.policy import Policy
from fedfit_common.errors import Refused
from fedfit_common.study.definition import Study
from tests.methods.references import fitted_each_way
from tests.support import shared_data

STAYS = {"formula": "los ~ procedure + sex + age75 + admit", "loss": "squared"}
FAMILIES = {
    "squared": ("y", {"loss": "squared"}, sm.families.Gaussian()),
    "binomial": ("event", {"family": "binomial"}, sm.families.Binomial()),
    "poisson": ("count", {"family": "poisson"}, sm.families.Poisson()),
}


def table(seed=0, rows=900):
    rng = np.random.default_rng(seed)
    ward, x = rng.integers(0, 24, rows), rng.normal(size=rows)
    eta = 0.5 * x + 0.3 * rng.normal(size=24)[ward]
    return pd.DataFrame(
        {
            "x": x,
            "arm": rng.choice(["a", "b"], rows),
            "y": eta + rng.normal(size=rows),
            "event": 1 * (rng.logistic(size=rows) < eta),
            "count": rng.negative_binomial(3, 3 / (3 + np.exp(eta))),
            "w": rng.integers(1, 5, rows) * 250,
            "ward": ward,
            "hospital": ward % 6,
        }
    )


def by_hospital(frame, policy=None, **study):
    sites = fedfit.read(frame).split("hospital")
    return Model(fit_local(Study.parse(study), sites, policy=policy))


def errors(model):
    return model.summary().to_frame().std_error.to_numpy()


@pytest.mark.parametrize("way", ["pooled", "split", "guarded"])
def test_hospitals_as_clusters_as_in_r(way):
    frame = pd.read_csv(shared_data("azpro.csv"))
    if way == "pooled":
        model = fedfit.fit(STAYS | {"cluster": "hospital"}, frame)
    else:
        model = by_hospital(frame, Policy() if way == "guarded" else None, **STAYS, cluster="site")
    expected = [0.214450, 0.340450, 0.179303, 0.249835, 0.224417]
    np.testing.assert_allclose(errors(model), expected, atol=1e-6)
    assert "clustered on 17" in str(model.summary())
    assert model.result.estimates[0].inference.freedom.max() < 16


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    kind=st.sampled_from([*FAMILIES]),
    cluster=st.sampled_from([None, "site", "ward"]),
    policy=st.sampled_from([None, Policy()]),
)
def test_weighted_fits_and_their_sandwich_are_statsmodels(seed, kind, cluster, policy):
    frame, (response, family, their_family) = table(seed), FAMILIES[kind]
    formula = f"{response} ~ arm + x"
    ours = by_hospital(frame, policy, formula=formula, weights="w", cluster=cluster, **family)
    theirs = smf.glm(formula, frame, family=their_family, var_weights=frame.w).fit(tol=1e-12)
    scores = pd.DataFrame(theirs.model.score_obs(theirs.params, scale=1))
    units = {None: frame.index, "site": frame.hospital, "ward": frame.ward}[cluster]
    totals, bread = scores.groupby(units).sum().to_numpy(), theirs.normalized_cov_params.to_numpy()
    rows, count = len(frame), len(totals)
    factor = (rows - bool(cluster)) / (rows - 3) if kind == "squared" else 1
    factor *= count / (count - 1) if cluster else 1
    expected = np.sqrt(factor * (bread @ totals.T @ totals @ bread).diagonal())
    np.testing.assert_allclose([ours.intercept, *ours.coef], theirs.params, atol=1e-5)
    np.testing.assert_allclose(errors(ours), expected, rtol=1e-4)
    assert "aic" not in ours.statistics and ours.result.rows == rows


@pytest.mark.parametrize(
    "study",
    [
        {"formula": "y ~ arm + x", "threshold": 0.8},
        {"formula": "y ~ arm + x", "quantile": 0.8, "bandwidth": 0.3},
        {"formula": "y ~ arm * x", "loss": "squared", "penalty": "lasso", "alpha": 0.03},
        {"formula": "count ~ arm + x", "family": "negative_binomial"},
    ],
)
def test_whole_weights_give_the_estimates_of_repeated_rows(study):
    frame = table().eval("w = w / 250 - 1")
    weighted, repeated = (
        by_hospital(frame, weights="w", **study),
        frame.loc[frame.index.repeat(frame.w)],
    )
    new = frame.drop(columns="w")
    np.testing.assert_allclose(
        weighted.predict(new), fedfit.fit(study, repeated).predict(new), atol=1e-4
    )
    assert weighted.result.rows == np.count_nonzero(frame.w)


def test_weighted_least_squares_measures_and_held_out_rows():
    frame = table()[["y", "x", "w", "ward"]]
    study = {"formula": "y ~ .", "loss": "squared", "weights": "W", "cluster": "ward"}
    model, theirs = fedfit.fit(study, frame), smf.wls("y ~ x", frame, weights=frame.w).fit()
    assert model.names == ["x"] and model.predict(frame[["x"]]).shape == (900,)
    assert model.statistics["r_squared"] == pytest.approx(theirs.rsquared)
    result = fedfit.fit(study | {"holdout": 0.3}, frame).result
    assert (result.rows, result.estimates[0].held_out.rows) == (630, 270)


def test_estimators_take_weights_and_sites_as_clusters():
    frame = table().eval("w = w - 250")
    x, study = frame[["x"]], {"formula": "y ~ x", "weights": "w", "cluster": "site"}
    ours = HuberRegressor(cluster="site").fit(
        x, frame.y, sites=frame.hospital, sample_weight=frame.w
    )
    np.testing.assert_allclose(errors(ours), errors(by_hospital(frame, **study)), rtol=1e-6)
    with config_context(enable_metadata_routing=True):
        routed = (
            HuberRegressor()
            .set_fit_request(sample_weight=True)
            .set_score_request(sample_weight=False)
        )
        assert cross_val_score(routed, x, frame.y, params={"sample_weight": frame.w}).min() > 0
    with pytest.raises(StudyError, match="sample_weight="):
        ours.fit(x, frame.y, frame.w)
    with pytest.raises(TypeError, match="'weights'"):
        ours.fit(x, frame.y, weights=frame.w)


def test_weighted_matrices():
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(300, 4, 3)), rng.integers(0, 4, 300)
    y, model = x.sum(axis=(1, 2)) + rng.normal(size=300), MatrixRegressor(alpha=0.1, threshold=2)
    repeated = model.fit(x.repeat(w, axis=0), y.repeat(w)).coef_
    np.testing.assert_allclose(model.fit(x, y, sample_weight=w).coef_, repeated, atol=1e-3)


@pytest.mark.parametrize(
    "check", ["pandas_series", "not_an_array", "list", "shape", "not_overwritten"]
)
def test_scikit_learns_checks_of_weights(check):
    getattr(estimator_checks, f"check_sample_weights_{check}")("Huber", HuberRegressor())


@pytest.mark.parametrize(
    ("study", "cause"),
    [
        ({"weights": "x"}, "weight is negative"),
        ({"weights": "arm"}, "'arm' holds text"),
        ({"weights": "w", "method": "csl"}, "newton"),
        ({"weights": "w", "formula": None}, "needs a formula"),
        ({"cluster": "site", "covariance": "model"}, "the robust ones"),
        ({"cluster": "site", "penalty": "lasso"}, "needs standard errors"),
        ({"cluster": "arm"}, r'share a label.*"site\(\):arm"'),
        ({"cluster": "site", "formula": "y ~ x + (1 | ward)"}, "a random intercept takes no"),
        ({"cluster": "clinic"}, "no column 'clinic'"),
    ],
)
def test_a_wrong_setting_is_explained(study, cause):
    with pytest.raises((DataError, StudyError), match=cause):
        by_hospital(table(), **{"formula": "y ~ x"} | study)


def test_labels_can_mean_other_clusters_at_each_site():
    frame, study = table().eval("own = ward // 6"), {"formula": "y ~ x"}
    nested = by_hospital(frame, **study, cluster="site():own")
    np.testing.assert_allclose(
        errors(nested), errors(fedfit.fit(study | {"cluster": "ward"}, frame))
    )


def test_a_cox_model_with_sites_as_clusters_as_in_r():
    """coxph with cluster(inst), whose variance lacks the factor G/(G - 1)."""
    frame = pd.read_csv(shared_data("lung.csv")).dropna(subset="inst")
    study = {"formula": "Surv(time, status) ~ age + sex", "cluster": "site"}
    model = fedfit.fit(study, frame, split_by="inst")
    np.testing.assert_allclose(errors(model) * (17 / 18) ** 0.5, [0.007327, 0.128231], atol=1e-5)
    ours = fedfit.CoxRegressor(cluster="site")
    ours.fit(frame[["age", "sex"]], frame[["time", "status"]], sites=frame.inst)
    np.testing.assert_allclose(errors(ours), errors(model))


@pytest.mark.parametrize("way", ["pooled", "split", "strata", "guarded strata"])
def test_a_weighted_cox_model_as_in_r(way):
    """coxph with weights and robust = TRUE, and survfit's curve for a man of 60."""
    frame = pd.read_csv(shared_data("lung.csv")).dropna(subset="inst")
    frame = frame.eval("w = 1 + age % 4").eval("hospital = inst % 3").assign(id=frame.index)
    study = {"formula": "Surv(time, status) ~ age + sex" + " + strata(site())" * ("strata" in way)}
    study |= {"weights": "w", "cluster": "id"}  # single rows this few would be jackknifed
    policy = Policy() if "guarded" in way else None
    model = fedfit.fit(study, frame) if way == "pooled" else by_hospital(frame, policy, **study)
    expected = (
        [0.016519, -0.521782, 0.009323, 0.169166]
        if "strata" in way
        else [0.016317, -0.541467, 0.009713, 0.169839]
    )
    np.testing.assert_allclose(model.coef, expected[:2], atol=1e-2 if policy else 1e-5)
    plain = errors(model) * (226 / 227) ** 0.5
    np.testing.assert_allclose(plain, expected[2:], rtol=0.05 if policy else 1e-4)
    assert model.statistics == {} and model.result.estimates[0].survival.events == 164
    if way == "split":
        ours = fedfit.CoxRegressor()
        x, y = frame[["age", "sex"]], frame[["time", "status"]]
        ours.fit(x, y, sites=frame.hospital, sample_weight=frame.w)
        new = pd.DataFrame({"age": [60], "sex": [1]})
        assert ours.predict_survival(new, [360]).item() == pytest.approx(0.380646, abs=1e-5)
        with pytest.raises(Refused, match="strata"):
            by_hospital(frame, Policy(), **study)
        with pytest.raises(StudyError, match="weights"):
            fedfit.survival(study | {"formula": "Surv(time, status) ~ sex"}, frame)


def test_a_clusters_own_effect_has_no_standard_error():
    model = by_hospital(table(), formula="y ~ x + site()", loss="squared", cluster="site")
    frame = model.summary().to_frame().dropna(subset="std_error")
    assert list(frame.index) == ["x"] and frame.upper.x - frame.lower.x < 7 * frame.std_error.x


def test_one_site_is_too_few_clusters():
    [estimate] = fedfit.fit({"formula": "y ~ x", "cluster": "site"}, table()).result.estimates
    assert "too few" in estimate.no_inference


@pytest.mark.slow
def test_served_sites_give_the_pooled_answer(services):
    """With every question that a formula, weights, clusters or residuals add."""
    study = {
        "formula": "I(Birthweight / GA.at.outcome) ~ Group + ns(Age, df=3) + I(BL.PD.avg > 3)",
        "loss": "squared",
        "weights": "BL.GE",
        "cluster": "Clinic",
        "residual_bins": 4,
    }
    [served], [pooled] = (
        fitted_each_way(way, services, "opt.csv", "Clinic", study) for way in ("served", "pooled")
    )
    assert served.result.plan.knots == pooled.result.plan.knots
    assert (np.abs(served.coef - pooled.coef) < 0.1 * errors(pooled)[1:]).all()
    np.testing.assert_allclose(errors(served), errors(pooled), rtol=0.1)
    np.testing.assert_allclose(*(m.plot("residuals").data[0].x for m in (served, pooled)), 0.01)
