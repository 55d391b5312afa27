import numpy as np
import pytest
from scipy.stats import norm

from fedfit import HuberRegressor, MatrixRegressor, QuantileRegressor
from fedfit.estimators.arrays import split
from fedfit.experiments import beijing, simulations
from fedfit.local import fit_local
from fedfit_client.data.arrays import Arrays
from fedfit_client.site import Site
from fedfit_common.errors import StudyError
from fedfit_common.families import Huber, Quantile
from fedfit_common.penalties import Lasso, Nuclear
from fedfit_common.study.definition import Study
from fedfit_server.analyses.fit import fit
from fedfit_server.federation.federation import Federation
from fedfit_server.federation.links.in_process import LocalLink
from tests.methods.helpers import check_loss
from tests.published.oracle import oracle
from tests.support import shared_data

KERNEL = ["dhsqr", "drel", "dpqr"]
ALL = ["csl", *KERNEL, "average", "local"]
VECTORS = simulations.sparse(2400, 8, "t3", coefficients=(1, 2, 3), seed=1)
MATRICES = simulations.low_rank(900, (4, 3), "t2.1", rank=1, seed=1)


def sites(sample, count):
    return np.arange(len(sample.y)) * count // len(sample.y)


def run(sample, labels, **settings):
    return fit_local(Study.parse(settings), split(sample.x, sample.y, labels))


def theta(estimate):
    return np.append(estimate.intercept, estimate.coef)


def design(sample, rows=slice(None)):
    x = sample.x[rows].reshape(len(sample.y[rows]), -1)
    return np.column_stack([np.ones(len(x)), x]), sample.y[rows]


def progress(result):
    return [entry for round in result.rounds for entry in round.progress]


def mean_dhsqr_error(noise, heteroscedastic, seeds):
    errors = []
    for seed in range(seeds):
        sample = simulations.sparse(noise=noise, heteroscedastic=heteroscedastic, seed=seed)
        model = QuantileRegressor(penalty="lasso", method="dhsqr")
        model.fit(sample.x, sample.y, sites=sites(sample, 40))
        errors.append(sample.error(model.intercept_, model.coef_))
    return np.mean(errors)


def test_dhsqr_is_accurate_on_the_papers_simulation():
    assert mean_dhsqr_error("t3", True, seeds=3) <= 0.07


@pytest.mark.slow
@pytest.mark.parametrize("heteroscedastic", [False, True])
@pytest.mark.parametrize("noise", ["normal", "t3", "cauchy"])
def test_dhsqr_is_accurate_in_all_six_settings(noise, heteroscedastic):
    assert mean_dhsqr_error(noise, heteroscedastic, seeds=10) <= 0.07


FIXED = {"threshold": 1.5, "alpha": 0.05, "standardize": False}


def test_local_and_average_are_the_sites_own_optima():
    labels = np.repeat(["a", "b", "c"], [200, 400, 300])
    loss, penalty = Huber(threshold=1.5), Nuclear(0.05, (4, 3))
    own = [oracle(*design(MATRICES, labels == site), loss, penalty)[1] for site in "abc"]
    [local] = run(MATRICES, labels, method="local", **FIXED).estimates
    [average] = run(MATRICES, labels, method="average", **FIXED).estimates
    assert local.converged and average.converged
    np.testing.assert_allclose(theta(local), own[1], atol=2e-4)
    np.testing.assert_allclose(theta(average), np.average(own, 0, [200, 400, 300]), atol=2e-4)


def test_one_round_of_csl_is_algorithm_2():
    (z, y), (z1, y1) = design(MATRICES), design(MATRICES, slice(300))
    loss = Huber(threshold=1.5)
    _, start = oracle(z1, y1, loss, Nuclear(0.05 * 3**0.5, (4, 3)))
    shift = loss.psi(y - z @ start) @ z / 900 - loss.psi(y1 - z1 @ start) @ z1 / 300
    _, expected = oracle(z1, y1, loss, Nuclear(0.05, (4, 3)), shift)
    [estimate] = run(MATRICES, sites(MATRICES, 3), method="csl", max_rounds=1, **FIXED).estimates
    np.testing.assert_allclose(theta(estimate), expected, atol=2e-4)
    assert not estimate.converged and "after 1 round" in estimate.reason


@pytest.mark.parametrize("count", [1, 3])
def test_repeated_csl_reaches_the_pooled_optimum(count):
    result = run(MATRICES, sites(MATRICES, count), method="csl", tol=1e-10, **FIXED)
    _, expected = oracle(*design(MATRICES), Huber(threshold=1.5), Nuclear(0.05, (4, 3)))
    assert result.converged
    np.testing.assert_allclose(theta(result.estimates[0]), expected, atol=2e-4)


def test_progress_holds_the_pooled_objective():
    result = run(MATRICES, sites(MATRICES, 3), method="csl", **FIXED)
    least, _ = oracle(*design(MATRICES), Huber(threshold=1.5), Nuclear(0.05, (4, 3)))
    first, *_, last = progress(result)
    assert first.objective > last.objective == pytest.approx(least, rel=1e-6)
    assert first.step > last.step and first.gap > 1e-6 >= last.gap


@pytest.mark.parametrize("method", KERNEL)
def test_one_kernel_step_follows_its_formula(method):
    labels, h = sites(VECTORS, 4), 0.3
    (z, y), (z1, y1) = design(VECTORS), design(VECTORS, slice(600))
    common = {"quantile": 0.7, "tol": 1e-6}
    start = theta(run(VECTORS, labels, method="local", **common).estimates[0])
    e, e1 = y - z @ start, y1 - z1 @ start
    b = h * np.cbrt(np.log(601) / 600 / (np.log(2401) / 2400))
    weights = norm.pdf(e, scale=h).mean() if method == "drel" else norm.pdf(e1, scale=b)
    below = norm.cdf(-e / h) if method == "dpqr" else e <= 0
    expected = start - np.linalg.solve((z1.T * weights) @ z1 / 600, (below - 0.7) @ z / 2400)
    [estimate] = run(VECTORS, labels, method=method, bandwidth=h, max_rounds=1, **common).estimates
    np.testing.assert_allclose(theta(estimate), expected, atol=1e-6)


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("method", KERNEL)
def test_kernel_methods_end_near_the_least_check_loss(method, count):
    settings = {"penalty": "lasso", "alpha": 0.02, "standardize": False, "quantile": (0.3, 0.6)}
    result = run(VECTORS, sites(VECTORS, count), method=method, **settings)
    (z, y), penalty = design(VECTORS), Lasso(0.02)
    assert result.converged and {entry.quantile for entry in progress(result)} == {0.3, 0.6}
    for estimate in result.estimates:
        loss = Quantile(quantile=estimate.quantile, bandwidth=0)
        reached = check_loss(y - z @ theta(estimate), loss.quantile) + penalty.value(estimate.coef)
        assert reached == pytest.approx(oracle(z, y, loss, penalty)[0], rel=1e-3)


@pytest.mark.parametrize("method", ALL)
def test_units_change_nothing_else(method):
    units, labels = np.append(1e6, np.ones(7)), sites(VECTORS, 4)
    kind = QuantileRegressor if method in KERNEL else HuberRegressor
    plain = kind(penalty="lasso", method=method).fit(VECTORS.x, VECTORS.y, sites=labels)
    scaled = kind(penalty="lasso", method=method).fit(
        VECTORS.x * units, VECTORS.y * 1e-6, sites=labels
    )
    np.testing.assert_allclose(scaled.coef_ * units * 1e6, plain.coef_, atol=1e-6)
    assert VECTORS.error(plain.intercept_, plain.coef_) < 0.6


@pytest.mark.parametrize("method", ALL)
@pytest.mark.filterwarnings("ignore:NOT CONVERGED")
def test_constant_columns_and_responses(method):
    x, labels = np.column_stack([VECTORS.x[:, :3], np.full(2400, 7)]), sites(VECTORS, 4)
    model = QuantileRegressor(method=method).fit(x, np.full(2400, 2.8), sites=labels)
    np.testing.assert_allclose(
        np.append(model.intercept_, model.coef_), [2.8, 0, 0, 0, 0], atol=1e-7
    )
    model = QuantileRegressor(method=method, fit_intercept=False)
    model.fit(x[:, :3], VECTORS.y - 1, sites=labels)
    assert model.intercept_ == 0
    np.testing.assert_allclose(model.coef_, [1, 2, 3], atol=0.3)


@pytest.mark.parametrize("loss", ["huber", "squared", "quantile"])
@pytest.mark.filterwarnings("ignore:NOT CONVERGED")
def test_the_matrix_estimator_cross_validates_by_default(loss):
    data = MATRICES.x, MATRICES.y, sites(MATRICES, 3)
    model = MatrixRegressor(loss, method="csl").fit(*data[:2], sites=data[2])
    assert model.model_.result.estimates[0].tuning is not None
    assert MATRICES.error(model.intercept_, model.coef_) < 0.5


def test_an_unbounded_surrogate_stops_the_run():
    result = run(MATRICES, np.arange(900) // 6, method="csl", threshold=1, alpha=1e-3)
    [estimate] = result.estimates
    assert not estimate.converged and "unbounded" in estimate.reason and "newton" in estimate.reason
    assert np.isfinite(estimate.coef).all()


@pytest.mark.parametrize("method", ["csl", *KERNEL])
def test_an_anchor_unlike_the_rest_diverges(method):
    x = VECTORS.x * np.where(np.arange(2400) < 600, 0.2, 1)[:, None]
    sample = VECTORS._replace(x=x, y=VECTORS.y + (x - VECTORS.x) @ VECTORS.coef)
    result = run(
        sample, sites(sample, 4), method=method, loss="squared" if method == "csl" else "quantile"
    )
    assert not result.converged and len(progress(result)) < 10
    assert "diverged" in result.estimates[0].reason and "newton" in result.estimates[0].reason


def test_csl_diverges_on_beijing_and_says_so():
    train, _ = beijing.load(shared_data("beijing")).split(0)
    settings = {"threshold": 0.1, "alpha": 1e-4, "standardize": False}
    result = run(train, train.stations, method="csl", **settings)
    objectives = [entry.objective for entry in progress(result)]
    assert len(objectives) < 10 and objectives[-1] > 2 * min(objectives)
    assert not result.converged
    assert "diverged" in result.estimates[0].reason and "newton" in result.estimates[0].reason


def test_a_site_that_cannot_determine_a_coefficient_spoils_the_average():
    x = VECTORS.x.copy()
    x[-600:, 0] = 0
    [estimate] = run(VECTORS._replace(x=x), sites(VECTORS, 4), method="average").estimates
    assert not estimate.converged and "At 1 site the rows do not determine" in estimate.reason


@pytest.mark.parametrize(("hosted", "anchor"), [("", "b"), ("abc", "b"), ("a", "a"), ("ac", "c")])
def test_the_anchor_is_the_largest_hosted_site_or_else_the_largest(hosted, anchor):
    data = split(MATRICES.x, MATRICES.y, np.repeat(["a", "b", "c"], [200, 400, 300]))
    links = [LocalLink(Site(name, {"data": dataset})) for name, dataset in data.items()]
    for link in links:
        link.hosted = link.name in hosted
    result = fit(Federation(links), Study(method="local", alpha="auto"))
    assert list(result.rounds[-1].sites) == [anchor]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": "dhsqr"}, 'needs loss = "quantile"'),
        ({"method": "drel", "quantile": 0.5, "bandwidth": 0}, "bandwidth above 0"),
        ({"method": "dpqr", "quantile": 0.5, "penalty": "nuclear"}, 'needs penalty = "lasso"'),
        ({"method": "csl", "penalty": "scad"}, "not defined for scad"),
        ({"method": "average", "quantile": 0.5, "bandwidth": 1}, "takes no bandwidth"),
    ],
)
def test_what_a_source_does_not_define_is_refused_before_any_round(settings, cause):
    federation = Federation([LocalLink(Site("a", {}))])
    with pytest.raises(StudyError, match=cause):
        fit(federation, Study.parse(settings))
    assert not federation.rounds


def test_arrays_of_matrices_are_refused_by_the_kernel_methods():
    with pytest.raises(StudyError, match='needs penalty = "lasso"'):
        run(MATRICES, None, method="dhsqr", quantile=0.5)


@pytest.mark.parametrize("method", ["csl", "average", "local"])
def test_a_site_without_rows_changes_nothing(method):
    study = Study.parse({"method": method, **FIXED})
    data = split(MATRICES.x, MATRICES.y, sites(MATRICES, 3))
    [expected] = fit_local(study, data).estimates
    [estimate] = fit_local(
        study, {"empty": Arrays(MATRICES.x[:0], MATRICES.y[:0])} | data
    ).estimates
    np.testing.assert_allclose(theta(estimate), theta(expected), atol=1e-6)


def test_dhsqr_takes_more_columns_than_a_hessian_can_hold():
    sample = simulations.sparse(1500, 4100, seed=2)
    [estimate] = run(
        sample, sites(sample, 3), method="dhsqr", quantile=0.5, penalty="lasso"
    ).estimates
    assert estimate.converged and sample.f1(estimate.coef) == 1
