import re

import numpy as np
import pandas as pd
import pytest

from fedfit.experiments import beijing, simulations
from fedfit_common.errors import DataError
from tests.support import fedfit, shared_data


@pytest.mark.parametrize("noise", ["normal", "t3", "cauchy"])
def test_the_sparse_truth_is_the_conditional_quantile(noise):
    x, y, intercept, coef = simulations.sparse(60_000, 6, noise, heteroscedastic=True, quantile=0.8)
    below = y <= intercept + x @ coef
    for half in (x[:, 0] > 0, x[:, 0] < 0):
        assert below[half].mean() == pytest.approx(0.8, abs=0.015)
    np.testing.assert_allclose(np.cov(x.T)[0], 0.5 ** np.arange(6), atol=0.02)


def test_the_low_rank_truth_is_the_mean_and_not_the_median():
    x, y, _, coef = simulations.low_rank(60_000, (4, 3), "skewed")
    noise = y - np.tensordot(x, coef)
    np.testing.assert_allclose(np.linalg.svdvals(coef), [3, 2, 1])
    assert abs(noise.mean()) < 0.04 and np.median(noise) < -0.4


def test_beijing_matches_a_plain_reading_of_the_files():
    days = beijing.load(folder := shared_data("beijing"))
    train, test = days.split(0)
    assert days.x.shape == (12 * 1461, 24, 8)
    assert (len(train.y), len(test.y)) == (12 * 1023, 12 * 438)
    first = pd.read_csv(next(folder.glob("*Dongsi*")), nrows=24)
    same = np.isclose(days.x[:, :, 4], (first["TEMP"] + 19.9) / 61.5).all(axis=1)
    [ours] = np.flatnonzero(same & (days.stations == "Dongsi"))
    assert days.y[ours] == pytest.approx((first["PM2.5"].mean() - 3) / 564.42)


def test_a_folder_without_stations_is_named(tmp_path):
    with pytest.raises(DataError, match="holds no station"):
        beijing.load(tmp_path)


@pytest.mark.slow
def test_the_quick_reproduction_writes_a_page_with_its_figures(tmp_path):
    done = fedfit("reproduce", "--quick", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    figures = re.findall(r"!\[.*\]\((.*)\)", (tmp_path / "results.md").read_text())
    assert len(figures) == 4 and all((tmp_path / figure).stat().st_size for figure in figures)
    fits = pd.read_csv(tmp_path / "sparse.csv").query("round.isna()")
    errors = fits.groupby("estimator")["error"].mean()
    assert errors["newton, SCAD"] < errors["dhsqr"] < errors["average"]
    ranks = pd.read_csv(tmp_path / "low-rank.csv").query("estimator == 'Huber' and N == 4000")
    assert ranks["rank"].median() == 3
