import csv
import io
import json
import tomllib

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st

import fedfit
from fedfit_server.results import export
from fedfit_server.results.layout import number
from fedfit_server.results.statistics import joint_tests

SQUARED = {"formula": "days ~ ward + age", "loss": "squared"}


def agrees_with(model, oracle, level):
    table = model.summary(level).to_frame().loc[oracle.params.index]
    assert table.estimate.to_numpy() == pytest.approx(oracle.params, rel=1e-6)
    assert table.std_error.to_numpy() == pytest.approx(oracle.bse, rel=1e-6)
    assert table.p_value.to_numpy() == pytest.approx(oracle.pvalues, rel=1e-4)
    assert table[["lower", "upper"]].to_numpy() == pytest.approx(oracle.conf_int(1 - level), 1e-5)
    expected = oracle.wald_test_terms(scalar=True).table
    tests = joint_tests(model.result, model.result.estimates[0])
    assert [(test.term, test.df) for test in tests] == [("ward", 2), ("age", 1)]
    for test in tests:
        assert test.statistic == pytest.approx(expected.statistic[test.term], rel=1e-5)
        assert test.p_value == pytest.approx(expected.pvalue[test.term], rel=1e-3, abs=0)


@pytest.mark.parametrize("unit", [1, 1e7])
def test_least_squares_inference_is_that_of_statsmodels(stays, unit):
    stays["age"] *= unit
    oracle = smf.ols(SQUARED["formula"], stays).fit(cov_type="HC1")
    agrees_with(fedfit.fit(SQUARED, stays, split_by="hospital"), oracle, 0.9)


def test_clustered_inference_is_that_of_statsmodels(stays, tmp_path):
    stays["patient"] = np.arange(len(stays)) // 4
    (tmp_path / "policy.toml").write_text('id_column = "patient"')
    model = fedfit.fit(SQUARED, stays, policy=tmp_path / "policy.toml")
    oracle = smf.ols(SQUARED["formula"], stays).fit(
        cov_type="cluster", cov_kwds={"groups": stays.patient}, use_t=True
    )
    agrees_with(model, oracle, 0.95)
    assert "P>|t|" in str(model.summary()) and "clustered on 150 patients" in str(model.summary())


def test_the_printed_table_holds_the_exported_numbers(stays):
    summary = fedfit.fit({"formula": "days ~ ward + age", "quantile": 0.9}, stays).summary()
    row = summary.to_frame().loc["age"]
    printed = next(line for line in str(summary).splitlines() if line.startswith("age ")).split()
    assert [float(printed[i]) for i in (1, 2, 5, 6)] == pytest.approx(
        row[["estimate", "std_error", "lower", "upper"]].tolist(), abs=1e-4
    )
    assert max(map(len, str(summary).splitlines())) <= 80
    assert f">{printed[1]}</td>" in summary._repr_html_()
    from_csv = pd.read_csv(io.StringIO(summary.to_csv()), index_col="term")
    pd.testing.assert_frame_equal(from_csv, summary.to_frame())
    assert json.loads(summary.to_json())["coefficients"] == summary.to_frame().estimate.to_dict()


@pytest.mark.parametrize(
    ("threshold", "said"), [("auto", "the conditional mean"), (1.5, "1.5 (given")]
)
def test_it_says_where_the_threshold_came_from(stays, threshold, said):
    model = fedfit.fit({"formula": "days ~ age", "threshold": threshold}, stays)
    assert said in str(model.summary())


def test_a_refit_is_labelled_and_its_intervals_are_its_own(stays):
    stays["noise"] = np.random.default_rng(3).normal(size=len(stays))
    sparse = {"formula": "days ~ age + noise", "loss": "squared", "penalty": "lasso", "alpha": 0.2}
    summary = fedfit.fit(sparse | {"standard_errors": True}, stays).summary()
    age, text = summary.to_frame().loc["age"], " ".join(str(summary).split())
    assert age.refit == pytest.approx(smf.ols("days ~ age", stays).fit().params["age"])
    assert age.estimate < age.refit == pytest.approx((age.lower + age.upper) / 2)
    assert "conditional on the selection" in text and "Selected: 1 of 2 columns" in text
    assert summary.to_frame().estimate["noise"] == 0


def test_held_out_errors_and_notes_are_shown(stays):
    stays.loc[:9, "age"] = np.nan
    model = fedfit.fit({"formula": "days ~ age", "quantile": [0.2, 0.8], "holdout": 0.2}, stays)
    text = " ".join(str(model.summary()).split())
    assert model.result.notes and all(note in text for note in model.result.notes)
    for estimate in model.result.estimates:
        assert f"check loss {estimate.held_out.check_loss:.4g} on 118 observations" in text
    assert model.summary().to_frame().index.names == ["quantile", "term"]


def test_names_stay_text_in_the_terminal_the_notebook_and_a_spreadsheet():
    names = ["<script>alert(1)</script>", "=1+1", "\x1b[2J", " @SUM(A1)", "a\r=1", "Intercept"]
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(80, len(names))), columns=names)
    fitted = fedfit.HuberRegressor().fit(x, rng.normal(size=80), sites=names[:4] * 20)
    summary = fitted.summary()
    assert "\x1b" not in str(summary) and "\r" not in str(summary) and names[0] in str(summary)
    assert "<script" not in summary._repr_html_() and "&lt;script" in summary._repr_html_()
    terms = [row[0] for row in csv.reader(io.StringIO(summary.to_csv(), newline=""))]
    assert terms[2:] == [names[0], "'=1+1", "\\x1b[2J", "' @SUM(A1)", "a\\r=1", "`Intercept`"]
    assert export.csv_text([["a;=1", "-3", -3, "-3+x"]]) == "a;'=1,-3,-3,'-3+x\n"


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.floats(allow_nan=False, allow_infinity=False, min_value=-1e300, max_value=1e300))
def test_a_printed_number_keeps_three_digits(value):
    assert float(number(value)) == pytest.approx(value, rel=6e-3, abs=0)


@pytest.mark.parametrize(
    "study",
    [
        {"formula": "y ~ `a b`", "quantile": [0.1, 0.9], "where": "x > 3", "penalty": "none"},
        {"loss": "squared", "alpha": 0, "fit_intercept": False, "name": 'a "b"\n'},
        {"matrix": {"response": "y", "observation": "d", "rows": "h", "columns": ["a"]}},
    ],
)
def test_the_reports_study_file_reads_back_as_the_same_study(study):
    study = fedfit.Study.parse(study)
    assert fedfit.Study.parse(tomllib.loads(export.study_toml(study))) == study


def test_a_level_in_percent_is_refused(stays):
    with pytest.raises(fedfit.StudyError, match="level must be strictly between"):
        str(fedfit.fit(SQUARED, stays).summary(95))
