"""New rows that lie outside what a model was fitted on."""

import itertools
import subprocess
import sys
import warnings

import formulaic
import numpy as np
import pandas as pd
import pytest

import fedfit
from fedfit.prediction import PredictionWarning
from tests.data.helpers import fitted, stays

GRID = pd.DataFrame(itertools.product("pqr", "uv", (0, 1)), columns=["a", "b", "c"])


@pytest.mark.parametrize(
    "terms", ["a * b", "a / b", "b * c", "a * b * c", "0 + b * a", "x * a * b", "a * b + c"]
)
@pytest.mark.parametrize("seed", range(3))
def test_just_the_rows_that_the_data_cannot_determine_have_no_prediction(terms, seed):
    rng = np.random.default_rng(seed)
    left_out = GRID.iloc[[0, 5, 11][seed]]
    crossed = [name for name in "abc" if name in terms.partition(" + c")[0]]
    cells = GRID[(GRID[crossed] != left_out[crossed]).any(axis=1)]
    train = pd.concat([cells] * 8, ignore_index=True)
    train = train.assign(x=rng.normal(size=len(train)), y=rng.normal(size=len(train)))
    new = GRID.assign(x=1.5)
    both = formulaic.model_matrix(terms, pd.concat([train, new], ignore_index=True)).to_numpy()
    x, z = both[: len(train)], both[len(train) :]
    estimable = np.isclose(z @ np.linalg.pinv(x) @ x, z).all(axis=1)
    expected = np.where(estimable, z @ np.linalg.lstsq(x, train.y)[0], np.nan)
    model = fedfit.fit({"formula": f"y ~ {terms}", "loss": "squared"}, [train[::2], train[1::2]])
    with pytest.warns(PredictionWarning, match="no row with their combination of"):
        np.testing.assert_allclose(model.predict(new), expected, atol=1e-6)


def test_guarded_sites_and_saved_models_know_their_empty_cells(policy, tmp_path):
    frame = stays(600).query("not (ward == 'East' and smoker == 'No')")
    result = fitted(frame[::2], frame[1::2], formula="cost ~ ward * smoker", policy=policy)
    fedfit.Model(result).save(tmp_path / "model.json")
    with pytest.warns(PredictionWarning, match="1 of the rows.*ward:smoker"):
        found = fedfit.load(tmp_path / "model.json").predict(
            {"ward": ["East", "East"], "smoker": ["No", "Yes"]}
        )
    np.testing.assert_allclose(found, [np.nan, frame.cost[frame.ward == "East"].mean()])


def test_leaving_a_b_splines_boundary_warns():
    model = fedfit.fit("cost ~ bs(age / 10, knots=[1.8, 5, 9]) * smoker", stays())
    with warnings.catch_warnings(action="error"):
        model.predict({"age": [18, 90, None], "smoker": ["No"] * 3})
    with pytest.warns(PredictionWarning, match=r"2 of the rows.*1\.8 to 9") as caught:
        assert np.isfinite(model.predict({"age": [17, 50, 91], "smoker": ["No"] * 3})).all()
    assert caught[0].filename == __file__


def test_the_command_line_warns_too(tmp_path):
    frame = stays(300).query("not (ward == 'South' and smoker == 'Yes')")
    fedfit.fit("cost ~ ward * smoker + bs(age, knots=[18, 90])", frame).save(tmp_path / "m.json")
    (tmp_path / "new.csv").write_text("ward,smoker,age\nSouth,Yes,40\nEast,No,99\n")
    command = [sys.executable, "-m", "fedfit", "predict", "m.json", "new.csv"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert [line.strip('"') == "" for line in done.stdout.splitlines()] == [False, True, False]
    assert "outside the boundary of bs(age)" in done.stderr and "ward:smoker" in done.stderr
    assert "missing" not in done.stderr
