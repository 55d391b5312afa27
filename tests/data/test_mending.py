"""Sites never code alike: what stops a study, and what a source file mends."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import fedfit
from fedfit_client.data.loading import load
from fedfit_common.errors import DataError
from tests.data.helpers import coefficients, design_frame, fitted, planned, saved, stays

STAYS = stays(240)
A, B = STAYS[:120], STAYS[120:]


def coding(frame, *labels):
    return frame.assign(smoker=np.resize(labels, len(frame)))


def lines_in(message):
    return "\n".join(re.findall(r'(?m)^(?:\[recode|").*', message))


@pytest.mark.parametrize(
    ("one", "other", "term"),
    [
        (("No", "Yes"), ("N", "Y"), "smoker"),
        (("No", "Yes"), (False, True), "smoker"),
        (("No", "Yes", "Unknown"), ("N", "Y", "Unknown"), "smoker"),
        (("Female", "Male"), ("F", "M"), "smoker"),
        (("No", "Yes"), (0, 1), "smoker"),
        (("No", "Yes"), (0, 1), "C(smoker)"),
        ((0, 1), (1, 2), "smoker"),
        ((0, 1), (1.0, 2.0), "smoker"),
        ((0, 1), (1, 2), "C(smoker)"),
        ((0, 1, 2), (1, 2, 3), "C(smoker)"),
    ],
)
def test_other_codes_stop_a_study_and_its_lines_mend_them(one, other, term, policy, tmp_path):
    a, formula = coding(A, *one), f"cost ~ age + {term}"
    with pytest.raises(DataError, match=r"(?s)'smoker'.* at site a, but .* site b") as caught:
        fitted(a, saved(coding(B, *other), tmp_path), formula=formula, policy=policy)
    (tmp_path / "b.toml").write_text(f'path = "data.csv"\n{lines_in(str(caught.value))}')
    expected = smf.ols(formula, pd.concat([a, coding(B, *one)])).fit().params
    found = coefficients(a, load(tmp_path / "b.toml"), formula=formula, policy=policy)
    assert found == pytest.approx(dict(expected))


@pytest.mark.parametrize(
    "study",
    [
        {"formula": "cost ~ I(smoker == 'Yes')"},
        {"formula": "cost ~ age", "where": "smoker != 'Yes'"},
    ],
)
def test_a_condition_on_other_codes_is_stopped_too(study, policy):
    with pytest.raises(DataError, match=r"site b: .*no label 'Yes'.*recode") as caught:
        fitted(A, coding(B, "Nein", "Ja"), **study, policy=policy)
    assert "Ja" not in str(caught.value)
    with pytest.raises(DataError, match="coded '0', '1' at site a"):
        fitted(coding(A, 0, 1), coding(B, 1, 2), formula="cost ~ age", where="smoker == 1")


@pytest.mark.parametrize(
    "levels",
    [
        [("East", "North"), ("North", "South")],
        [("East", "North"), ("South",)],
        [("I", "II"), ("II", "III")],
        [("A", "O"), ("AB", "O")],
        [(1, 2), (2, 3)],
        [(0, 1), (1, 2), (0, 1, 2)],
        [(1, 2), (3, 4)],
        [(101, 102), (201, 202)],
        [("A1", "A2"), ("B1", "B2")],
        [("a-ICU", "a-Ward"), ("b-ICU", "b-Ward")],
        [("Oak", "Elm"), ("Rose", "Lily"), ("Lark", "Wren")],
        [("Oak", "Elm"), ("Rose", "Lily"), ("Elm", "Rose")],
    ],
)
def test_sites_may_lack_levels_or_have_their_own(levels, policy):
    data = [coding(STAYS[i::3], *own) for i, own in enumerate(levels)]
    expected = smf.ols("cost ~ C(smoker)", pd.concat(data)).fit().params
    found = coefficients(*data, formula="cost ~ C(smoker)", policy=policy)
    assert found == pytest.approx(dict(expected))


def test_a_count_that_is_low_at_one_site_and_high_at_another_is_no_code(policy):
    data = [coding(STAYS[i::3], *own) for i, own in enumerate([(0, 1), (1, 2), (0, 1, 2, 3)])]
    assert planned(*data, formula="cost ~ smoker", policy=policy)[1] == []


def test_labels_with_nothing_in_common_need_the_analysts_word(policy):
    data = coding(A, "Oak", "Elm"), coding(B, "Rose", "Lily")
    with pytest.raises(DataError, match=r'(?s)codes = \{ "smoker" = "keep" \}.*"Lily" = \.\.\.'):
        planned(*data, formula="cost ~ smoker", policy=policy)
    plan, _ = planned(*data, formula="cost ~ smoker", policy=policy, codes={"smoker": "keep"})
    assert len(plan.levels["smoker"]) == 4


def test_a_column_that_is_all_zero_at_one_site_is_named(policy, tmp_path):
    zeros = B.assign(weight=0.0)
    [note] = planned(A, saved(zeros, tmp_path), formula="cost ~ weight", policy=policy)[1]
    assert note.startswith("At site b, every value of 'weight' is 0")
    assert planned(A.assign(weight=0), zeros, formula="cost ~ weight", policy=policy)[1] == []


@pytest.mark.parametrize(
    ("cell", "setting"),
    [
        ("unmeasured", "`missing`"),
        ("?", "`missing`"),
        ("<17", "detection_limits"),
        ("9 lb", "units"),
    ],
)
def test_a_stray_cell_names_its_setting_and_stays_at_the_site(cell, setting, policy):
    with pytest.raises(DataError, match=f"site b: .*'age'.*{setting}") as caught:
        fitted(A, B.assign(age=[cell, *map(str, B.age[1:])]), formula="cost ~ age", policy=policy)
    assert cell == "?" or cell not in str(caught.value)


@pytest.mark.parametrize("name", ["b.csv", "b.parquet", "b.xlsx"])
def test_a_source_file_mends_any_format(name, policy, tmp_path):
    export = pd.DataFrame(
        {
            "Kosten": B.cost,
            "Raucher": B.smoker.map({"No": 2, "Yes": 1}),
            "lb": B.weight / 0.45359237,
            "age": B.age.astype(str).mask(B.age < 30, "<30").mask(B.age > 80, "> 80"),
            "day": np.resize(["01/02/24", "02/01/24"], len(B)),
        }
    )
    saved(export, tmp_path, name)
    (tmp_path / "b.toml").write_text(f"""
        path = "{name}"
        date_format = "%d/%m/%y"
        rename = {{ Kosten = "cost", Raucher = "smoker", lb = "weight" }}
        recode.smoker = {{ 1 = "Yes", 2 = "No" }}
        units.weight = 0.45359237
        detection_limits.age = "half"
    """)
    a = A.assign(day="2024-02-01")
    b = B.assign(age=B.age.mask(B.age < 30, 15).clip(upper=80))[::2]
    formula = "cost ~ age + weight + smoker"
    found = coefficients(
        a, load(tmp_path / "b.toml"), formula=formula, where="day >= '2024-02-01'", policy=policy
    )
    assert found == pytest.approx(dict(smf.ols(formula, pd.concat([a, b])).fit().params))


@pytest.mark.parametrize(
    ("cells", "settings", "expected"),
    [
        (["<0,5", "1,5"], {"detection_limits": {"x": "half"}}, [0.25, 1.5]),
        (["<5", "≤5", ">9"], {"detection_limits": {"x": "zero"}}, [0, 0, 9]),
        (["<5", "7"], {"detection_limits": {"x": "limit"}, "units": {"x": 2}}, [10, 14]),
        (["<5", "7"], {"detection_limits": {"x": "missing"}}, [7]),
        (["32", "212"], {"units": {"x": {"times": 5 / 9, "plus": -160 / 9}}}, [0, 100]),
        (["-99,000", "1,5"], {"units": {"x": 2}, "missing": ["-99"]}, [3]),
        (["71 kg", "80,5kg", "9"], {"units": {"x": "kg"}}, [71, 80.5, 9]),
        (["5400 s", "2 days"], {"units": {"x": "hours"}}, [1.5, 48]),
        (["1", "2", "9"], {"recode": {"x": {"1": 2, "2": 1, "9": ""}}}, [2, 1]),
        (["low", "3"], {"recode": {"x": {"low": 0.5}}}, [0.5, 3]),
    ],
)
def test_each_mend(cells, settings, expected, tmp_path):
    data = saved(pd.DataFrame({"y": range(len(cells)), "x": cells}), tmp_path, **settings)
    assert list(design_frame(data, formula="y ~ x").x) == pytest.approx(expected)


def test_a_duration_is_read_in_the_unit_that_is_asked_for(tmp_path):
    frame = pd.DataFrame({"y": [1, 2], "stay": pd.to_timedelta([36, 6], "h")})
    with pytest.raises(DataError, match=r'needs a unit.*units = \{ "stay" = "days"'):
        planned(frame, formula="y ~ stay")
    data = saved(frame, tmp_path, "a.parquet", units={"stay": "days"})
    assert list(design_frame(data, formula="y ~ stay").stay) == pytest.approx([1.5, 0.25])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"rename": {"wieght": "w"}}, "rename: there is no column 'wieght'.*'weight'"),
        ({"rename": {"age": "years"}, "units": {"age": 2}}, "units: there is no column 'age'"),
        ({"units": {"weight": "kg"}}, "give the number to multiply by"),
        ({"units": {"ward": 2}}, "'ward' holds text"),
        ({"date_format": "dd/mm/yyyy"}, "strptime's codes"),
        ({"date_format": "%d/%M/%Y"}, "year, month and day"),
        ({"detection_limits": {"age": "third"}}, "'half'"),
    ],
)
def test_a_mend_that_cannot_apply_is_refused(settings, cause, tmp_path):
    with pytest.raises(DataError, match=cause):
        saved(A, tmp_path, **settings)


def test_each_mend_is_part_of_the_version(tmp_path):
    mends = [{}, {"rename": {"age": "years"}}, {"recode": {"ward": {"East": "E"}}}]
    mends += [{"units": {"age": 2}}, {"units": {"age": 3}}, {"date_format": "%d/%m/%Y"}]
    mends += [{"detection_limits": {"age": "half"}}]
    assert len({saved(A, tmp_path, **mend).version for mend in mends}) == len(mends)
    assert len({saved(coding(A, "42", code), tmp_path).version for code in ("42", "042")}) == 2


def test_a_frame_takes_the_same_settings():
    export = coding(B, "N", "Y").assign(age=B.age.mask(B.index < 130, -99))
    mended = fedfit.read(export, missing=[-99], recode={"smoker": {"N": "No", "Y": "Yes"}})
    model = fedfit.fit({"formula": "cost ~ age + smoker", "loss": "squared"}, [A, mended])
    expected = smf.ols("cost ~ smoker + age", pd.concat([A, coding(B, "No", "Yes")[10:]])).fit()
    assert model.coef == pytest.approx(expected.params[["age", "smoker[T.Yes]"]].tolist())
    assert np.isnan(model.predict(mended)).sum() == 10
    with pytest.raises(DataError, match="no use for the setting 'sheet'"):
        fedfit.read(export, sheet="a")
