"""With every default on, ordinary studies reach the answer that pooling gives."""

from contextlib import ExitStack, closing
from functools import cache
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from scipy.special import huber
from scipy.stats import norm

from fedfit.experiments import simulations
from fedfit.local import fit_local
from fedfit_client.data.arrays import Arrays
from fedfit_client.data.loading import from_frame, load
from fedfit_common.study.definition import Study
from fedfit_server.analyses.fit import fit
from fedfit_server.federation.federation import Federation
from fedfit_server.federation.links.rest import RestLink
from tests.privacy.helpers import Sites
from tests.support import TOKEN, shared_data

AZPRO = "los ~ procedure + sex + age75 + admit"
OPT = "Birthweight ~ Age + BMI + Group + Education"
USED = "^(los|procedure|sex|age75|admit|Birthweight|Age|BMI|Group|Education)$"


@pytest.fixture(params=["in process", pytest.param("REST", marks=pytest.mark.slow)])
def serve(request, services):
    """Gives the links to a site for each file."""

    def links(paths):
        if request.param == "in process":
            return Sites([load(path) for path in paths]).links
        policy, started = 'columns = "all"\n[standing_rule]', []
        for index, path in enumerate(paths):
            started.append(services.site(f"s{index}", f"data={path}", policy=policy).ready())
        return [stack.enter_context(closing(RestLink(s.name, s.url, TOKEN))) for s in started]

    with ExitStack() as stack:
        yield links


def split(name, column, folder):
    paths = []
    for label, rows in pd.read_csv(shared_data(name), dtype=str).groupby(column):
        rows.filter(regex=USED).to_csv(path := folder / f"{label}.csv", index=False)
        paths.append(path)
    return paths


def save(x, y, sites, folder):
    for index in range(sites):
        np.savez(folder / f"{index}.npz", X=x[index::sites], y=y[index::sites])
    return [folder / f"{index}.npz" for index in range(sites)]


@cache
def together(paths):
    if paths[0].suffix == ".csv":
        return from_frame(pd.concat(pd.read_csv(path) for path in paths))
    return Arrays(*(np.concatenate([np.load(path)[name] for path in paths]) for name in "Xy"))


def assert_within_standard_errors(links, paths, **settings):
    study = Study.parse(settings)
    guarded = fit(Federation(links), study)
    assert guarded.guarded and guarded.converged
    whole = fit_local(study, {"all": together(tuple(paths))})
    ours, pooled = guarded.estimates[0].inference, whole.estimates[0].inference
    distance = np.abs(ours.values - pooled.values) / np.sqrt(pooled.covariance.diagonal())
    print(settings, f"{distance.max():.1e} standard errors")
    assert distance.max() < (1e-4 if guarded.exact else 0.25)


@pytest.mark.parametrize("study", [{"quantile": 0.9}, {"loss": "huber"}], ids=str)
def test_azpro_with_all_17_hospitals(serve, study, tmp_path):
    paths = split("azpro.csv", "hospital", tmp_path)
    assert len(paths) == 17
    assert_within_standard_errors(serve(paths), paths, formula=AZPRO, **study)


def test_ten_studies_in_a_row_on_opt(serve, tmp_path):
    paths = split("opt.csv", "Clinic", tmp_path)
    links = serve(paths)
    for formula in (OPT, "Birthweight ~ Age + Group"):
        for study in ({"loss": "huber"}, *({"quantile": q} for q in (0.1, 0.25, 0.5, 0.9))):
            assert_within_standard_errors(links, paths, formula=formula, **study)


@pytest.mark.parametrize("noise", ["normal", "t3"])
@pytest.mark.parametrize("study", [{"quantile": 0.5}, {"loss": "huber"}], ids=str)
def test_two_sites_unmasked(serve, study, noise, tmp_path):
    sample = simulations.sparse(2000, 5, noise)
    paths = save(sample.x, sample.y, 2, tmp_path)
    assert_within_standard_errors(serve(paths), paths, **study)


@pytest.mark.parametrize("noise", ["normal", "t2.1"])
@pytest.mark.parametrize(
    ("rows", "side"),
    [
        (160, 6),
        pytest.param(300, 20, marks=pytest.mark.slow),
        pytest.param(900, 36, marks=pytest.mark.slow),
    ],
)
def test_matrices_with_fewer_rows_than_coefficients_tune_as_well_as_when_pooled(rows, side, noise):
    sample = simulations.low_rank(rows, (side, side), noise, seed=11)
    result = Sites([Arrays(sample.x[i::3], sample.y[i::3]) for i in range(3)]).fit()
    pooled = fit_local(Study(), {"all": Arrays(sample.x, sample.y)})
    ours, theirs = (sample.error(e.intercept, e.coef) for e in result.estimates + pooled.estimates)
    assert result.converged and ours < 1.25 * theirs
    assert any("of the 5 folds" in note for note in result.notes) == (rows < 700)


def test_too_few_rows_for_any_refit_leave_alpha_untuned_and_say_so():
    sample = simulations.low_rank(90, (6, 6), "t2.1")
    result = Sites([Arrays(sample.x[i::3], sample.y[i::3]) for i in range(3)]).fit()
    assert result.converged and result.estimates[0].tuning is None
    assert any('its "auto" value' in note for note in result.notes)


def assert_same_objective(links, paths, study, loss, penalty):
    """Against a tight unguarded fit with the settings that the guarded one chose."""
    result = fit(Federation(links), study)
    [ours] = result.estimates
    chosen = {"alpha": ours.alpha, "tol": 1e-11}
    chosen |= {name: getattr(ours, name) or "auto" for name in ("threshold", "bandwidth")}
    # A site's name decides which of its rows are held out.
    data = {link.name: load(path) for link, path in zip(links, paths, strict=True)}
    [pooled] = fit_local(study.model_copy(update=chosen), data).estimates
    blocks = []
    for name, dataset in data.items():
        list(dataset.design(result.plan, name).blocks.map(blocks.append))
    x, y = np.vstack([b.x + b.offset for b in blocks]), np.concatenate([b.y for b in blocks])

    def objective(estimate):
        residuals = y - estimate.intercept - x @ estimate.coef
        return loss(ours, residuals).mean() + ours.alpha * penalty(estimate.coef, x.var(axis=0))

    gap = objective(ours) / objective(pooled) - 1
    print(f"{len(result.rounds)} rounds, relative gap {gap:.1e}")
    assert result.guarded and ours.converged and abs(gap) < 1e-6


@pytest.mark.slow
def test_the_sparse_simulation(serve, tmp_path):
    def smoothed_check(estimate, r):
        h = estimate.bandwidth
        return r * (0.5 - norm.cdf(-r / h)) + h * norm.pdf(r / h)

    sample = simulations.sparse(noise="t3", heteroscedastic=True)
    paths, study = save(sample.x, sample.y, 40, tmp_path), Study(quantile=0.5, penalty="lasso")
    assert_same_objective(
        serve(paths), paths, study, smoothed_check, lambda coef, var: np.abs(coef) @ var**0.5
    )


@pytest.mark.slow
def test_beijing_with_tuning(serve):
    def nuclear(coef, variance):
        units = variance.reshape(24, 8).mean(axis=0) ** 0.5
        return np.linalg.norm(coef.reshape(24, 8) * units, "nuc")

    paths = sorted(shared_data("beijing").iterdir())
    study = Study.from_toml(files("fedfit.demo") / "files" / "beijing.toml")
    assert_same_objective(serve(paths), paths, study, lambda e, r: huber(e.threshold, r), nuclear)
