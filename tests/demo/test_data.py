import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from fedfit.demo import data
from fedfit_client.privacy.policy import Policy
from fedfit_common.study.definition import Study


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    data.write_example(folder := tmp_path_factory.mktemp("example"))
    return folder


def pooled(example, name):
    return pd.concat(pd.read_csv(example / site / f"{name}.csv") for site in data.PATIENTS)


def test_the_same_seed_gives_the_same_files(example, tmp_path):
    data.write_example(tmp_path)
    files = [file.relative_to(example) for file in example.rglob("*.*")]
    assert len(files) == 2 * len(data.PATIENTS) + 4
    assert all((example / file).read_bytes() == (tmp_path / file).read_bytes() for file in files)


@pytest.mark.parametrize("quantile", [0.25, 0.9])
def test_statsmodels_finds_the_stated_truth_in_the_stays(example, quantile):
    formula = Study.from_toml(example / "stays.toml").formula
    fit = smf.quantreg(formula, pooled(example, "stays").reset_index()).fit(quantile)
    truth = pd.Series(json.loads((example / "truth.json").read_text())["stays"][str(quantile)])
    assert set(truth.index) == set(fit.params.index)
    assert ((fit.params - truth).abs() < 4 * fit.bse).all()


def test_the_monitoring_noise_is_centred_and_heavy_tailed(example):
    table, truth = pooled(example, "monitoring"), data.true_matrix()
    x = table[list(data.SIGNALS)].to_numpy().reshape(-1, *truth.shape)
    noise = table["severity"].to_numpy()[:: data.HOURS] - 20 - np.tensordot(x, truth)
    assert np.linalg.matrix_rank(truth) == 2
    assert abs(np.median(noise)) < 0.2
    assert np.median(np.abs(noise)) == pytest.approx(2 * 0.809, rel=0.1)  # t(2.1)'s upper quartile
    assert np.abs(noise).max() > 30


@pytest.mark.parametrize("name", ["policy.toml", "beijing-policy.toml"])
def test_the_policies_admit_studies_and_relax_no_guard(tmp_path, name):
    policy = Policy.from_toml(data.copy_file(name, tmp_path))
    assert policy.standing_rule is not None
    assert policy.model_fields_set <= {"columns", "id_column", "standing_rule"}
