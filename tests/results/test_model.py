import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.exceptions import ConvergenceWarning

import fedfit

FORMAT_1 = Path(__file__).parent / "fixtures" / "format-1.json"
STUDY = {"formula": "days ~ ward + log(age)", "quantile": [0.1, 0.9]}


def test_files_frames_and_a_split_give_one_answer(stays, tmp_path):
    parts = dict(list(stays.groupby("hospital")))
    for name, part in parts.items():
        (tmp_path / name).mkdir()
        part.to_csv(tmp_path / name / "stays.csv", index=False)
    files = sorted(tmp_path.glob("*/stays.csv"))
    pooled = fedfit.fit(STUDY, stays)
    for model in [
        fedfit.fit(STUDY, files),
        fedfit.fit(STUDY, parts),
        fedfit.fit(STUDY, pl.from_pandas(stays), split_by="hospital"),
    ]:
        assert model.result.sites == ["north", "south", "west"]
        assert model.coef == pytest.approx(pooled.coef, rel=1e-7)
    chosen = fedfit.fit(STUDY | {"sites": ["west"]}, files)
    assert chosen.result.rows == len(parts["west"])
    with pytest.raises(fedfit.DataError, match="listed twice"):
        fedfit.fit(STUDY, [*files, tmp_path / "west" / ".." / "north" / "stays.csv"])
    with pytest.raises(fedfit.StudyError, match="no site 'east'; the sites are 'north'"):
        fedfit.fit(STUDY | {"sites": ["east"]}, files)


def test_a_saved_model_applies_the_same_terms_and_levels(stays, tmp_path):
    model = fedfit.fit(STUDY, stays)
    model.save(tmp_path / "model.json")
    loaded = fedfit.load(tmp_path / "model.json")
    new = pd.DataFrame({"age": [4, 5, None], "ward": ["renal", "renal ", "lung"]})
    slopes = dict(zip(model.names, model.coef.T, strict=True))
    expected = model.intercept + slopes["ward[T.renal]"] + np.log([[4], [5]]) * slopes["log(age)"]
    assert loaded.predict(new)[:2] == pytest.approx(expected)
    assert np.isnan(loaded.predict(new)[2]).all()
    assert list(loaded.predict_frame(new)) == ["prediction @ 0.1", "prediction @ 0.9"]
    assert str(loaded.summary()) == str(model.summary())
    with pytest.raises(fedfit.DataError, match="ward"):
        loaded.predict(new.assign(ward="eye"))


def test_predictions_are_in_the_responses_units_despite_bounds(stays):
    study = {"formula": "days ~ age", "loss": "squared"}
    bounded = fedfit.fit(study | {"bounds": {"days": [-5, 40], "age": [1, 12]}}, stays)
    assert bounded.predict(stays) == pytest.approx(fedfit.fit(study, stays).predict(stays))
    assert "scaled to [0, 1]" in str(bounded.summary())


def test_an_estimators_model_finds_its_columns_by_name(stays, tmp_path):
    x = stays[["age"]].assign(y=stays.age**2)
    fitted = fedfit.HuberRegressor().fit(x, stays.days)
    x[["y", "age"]].assign(other=1).to_csv(tmp_path / "new.csv", index=False)
    np.savez(tmp_path / "new.npz", X=x)
    for data in [tmp_path / "new.csv", tmp_path / "new.npz", x.to_numpy()]:
        assert fitted.model_.predict(data) == pytest.approx(fitted.predict(x))


def test_transposed_matrices_are_refused(tmp_path):
    x = np.random.default_rng(0).normal(size=(60, 3, 2))
    model = fedfit.MatrixRegressor(alpha=0.1).fit(x, x[:, 0, 0]).model_
    np.savez(tmp_path / "new.npz", X=x.transpose(0, 2, 1))
    with pytest.raises(fedfit.DataError, match=r"needs \(n, 3, 2\)"):
        model.predict(tmp_path / "new.npz")


def test_format_1_still_loads():
    """The fixture is never regenerated: a new format gets a new one."""
    model = fedfit.load(FORMAT_1)
    saved = json.loads(FORMAT_1.read_text())["estimates"]
    expected = [e["intercept"] + e["coef"][0] + e["coef"][2] * np.log(5) for e in saved]
    new = pd.DataFrame({"ward": ["lung"], "age": [5]})
    assert model.predict(new)[0] == pytest.approx(expected)
    assert "Wald test" in str(model.summary())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 3, "version": "9.0", "new": 1}, "format 3, from fedfit 9.0.*upgrade fedfit"),
        ({"format": None}, "not a fedfit model"),
        ({"names": ["age"]}, "needs 3 names"),
        ({"estimates": []}, "one estimate for each quantile"),
    ],
)
def test_what_is_no_readable_model_says_why(tmp_path, change, cause):
    (tmp_path / "m.json").write_text(json.dumps(json.loads(FORMAT_1.read_text()) | change))
    with pytest.raises(fedfit.DataError, match=f"m.json: .*{cause}"):
        fedfit.load(tmp_path / "m.json")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "model.json"
    path.write_text("old")
    path.chmod(0o600)
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"space.*model\.json"):
        patch.setattr(os, "fsync", full)
        fedfit.load(FORMAT_1).save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
    fedfit.load(FORMAT_1).save(path)
    assert fedfit.load(path).converged and path.stat().st_mode & 0o777 == 0o600


def test_an_unconverged_model_warns_again_when_loaded(stays, tmp_path):
    with pytest.warns(ConvergenceWarning):
        fedfit.fit(STUDY | {"max_rounds": 1}, stays).save(tmp_path / "m.json")
    with pytest.warns(ConvergenceWarning, match="at quantile 0.1, 0.9"):
        model = fedfit.load(tmp_path / "m.json")
    assert "NOT CONVERGED" in repr(model)
    assert "Not converged" in model.plot().layout.title.text
