import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline

from fedfit_common.errors import DataError, StudyError
from fedfit_common.study.definition import Study
from fedfit_common.study.plan import Plan
from tests.data.helpers import coefficients, design_frame, fitted, planned, sites, stays

STAYS = stays()


@pytest.mark.parametrize(
    "terms",
    [
        "age + ward",
        "ward * smoker",
        "age * ward + C(stage)",
        "(age + weight + smoker)**2",
        "ward * smoker * age - ward:smoker:age",
        "age:ward",
        "0 + ward + smoker",
        "log(age) + log10(weight):smoker",
        ". - stage",
        "ward + age + -1",
        "ward/age",
        "(ward + smoker)/age",
        "ward/smoker/age",
    ],
)
def test_columns_are_formulaics(terms):
    ours = design_frame(STAYS, formula=f"cost ~ {terms}")
    theirs = formulaic.model_matrix(f"cost ~ {terms}", STAYS).rhs
    theirs = theirs.drop(columns="Intercept", errors="ignore")
    assert sorted(ours) == sorted(theirs)
    np.testing.assert_allclose(ours, theirs[list(ours)])


def test_arithmetic_follows_the_usual_precedence():
    terms = "I(age^2/10 - 3) + I((age - 50)/10) + sqrt(weight + 1) + poly(age*2, 2) + I(age**-1)"
    age, weight = STAYS.age, STAYS.weight
    expected = [age**2 / 10 - 3, (age - 50) / 10, (weight + 1) ** 0.5, 2 * age, 4 * age**2, 1 / age]
    np.testing.assert_allclose(design_frame(STAYS, formula=f"cost ~ {terms}").T, expected)


def test_b_splines_are_formulaics():
    ours = design_frame(STAYS, formula="cost ~ bs(age, knots=[18, 40, 60, 90])")
    theirs = "0 + bs(age, knots=[40, 60], lower_bound=18, upper_bound=90)"
    np.testing.assert_allclose(ours, formulaic.model_matrix(theirs, STAYS), atol=1e-12)


def test_a_natural_spline_fits_any_natural_spline_and_its_straight_ends():
    knots, age = [30, 45, 60, 75], STAYS.age
    curve, inside = CubicSpline(knots, [1, 5, 2, 4], bc_type="natural"), age.clip(30, 75)
    y = curve(inside) + curve(inside, 1) * (age - inside)
    basis = design_frame(STAYS, formula=f"cost ~ ns(age, knots={knots})").assign(one=1)
    assert basis.shape[1] == 4
    np.testing.assert_allclose(basis @ np.linalg.lstsq(basis, y)[0], y, atol=1e-8)


def test_reference_levels_numeric_order_and_groups():
    plan, _ = planned(STAYS, formula="cost ~ C(ward, ref='North') + age + C(stage)")
    assert plan.names(()) == [
        *("C(ward)[T.East]", "C(ward)[T.South]", "age", "C(stage)[T.2]", "C(stage)[T.10]")
    ]
    assert plan.groups() == {"C(ward)": [0, 1], "age": [2], "C(stage)": [3, 4]}
    assert Plan.model_validate_json(plan.model_dump_json()) == plan
    with pytest.raises(StudyError, match=r"reference level 'West'.*'East', 'North', 'South'"):
        planned(STAYS, formula="cost ~ C(ward, ref='West')")


def test_odd_column_names():
    names = {"age": "Âge (années)", "weight": "PM2.5", "stage": "3rd.visit", "cost": "cou\u0302t"}
    frame = design_frame(
        STAYS.rename(columns=names), formula="coût ~ `Âge (années)`*PM2.5+3rd.visit"
    )
    np.testing.assert_allclose(frame["Âge (années):PM2.5"], STAYS.age * STAYS.weight)
    np.testing.assert_allclose(frame["3rd.visit"], STAYS.stage)


def test_dot_keeps_a_transformed_column_and_gives_way_to_a_factor():
    frame = design_frame(STAYS, formula="cost ~ . - ward - smoker + log(AGE) + C(stage)")
    assert list(frame) == ["AGE", "weight", "log(AGE)", "C(stage)[T.2]", "C(stage)[T.10]"]


def test_subtracting_a_misspelt_column_is_pointed_out():
    _, notes = planned(STAYS, formula="cost ~ . - stge")
    assert notes == ["The formula subtracts 'stge', which no site offers."]


def test_site_effects_are_those_of_a_site_column():
    ours = coefficients(STAYS[:50], STAYS[50:], formula="cost ~ age * site()")
    pooled = STAYS.assign(site=["a"] * 50 + ["b"] * 70)
    assert ours == pytest.approx(coefficients(pooled, formula="cost ~ age * site"), rel=1e-6)


def test_no_intercept():
    assert coefficients(STAYS, formula="cost ~ age - 1") == pytest.approx(
        {"Intercept": 0, "age": STAYS.age @ STAYS.cost / (STAYS.age @ STAYS.age)}
    )


def test_a_model_of_the_intercept_alone():
    assert coefficients(STAYS, formula="cost ~ 1") == pytest.approx(
        {"Intercept": STAYS.cost.mean()}
    )


@pytest.mark.parametrize(
    "code",
    [
        "open('{path}', 'w')",
        "__import__('pathlib').Path('{path}').touch()",
        "I(open('{path}', 'w'))",
        "{{open('{path}', 'w')}}",
        "C(age, open('{path}', 'w'))",
        "bs(age, knots=[open('{path}', 'w')])",
        "log(age).tofile('{path}')",
        "age.to_csv('{path}')",
        "age; open('{path}', 'w')",
        "[open('{path}', 'w') for age in age]",
    ],
)
def test_python_code_is_refused_and_runs_nowhere(code, tmp_path):
    code = code.format(path=tmp_path / "ran")
    with pytest.raises(StudyError, match=r"^formula: "):
        fitted(STAYS, formula=f"cost ~ {code}")
    with pytest.raises(StudyError, match=r"^where: "):
        fitted(STAYS, formula="cost ~ age", where=f"age > {code}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("cost", "expected ~"),
        ("cost ~", "expected a column name, but found the end"),
        ("cost ~ body weight", "backticks"),
        ("cost ~ age^2", r"I\(age\^2\)"),
        ("cost ~ exp(age)", "the functions are log"),
        ("cost ~ cost + age", "also among the covariates"),
        ("C(cost) ~ age", "must be one number"),
        ("cost ~ C(age) + age:weight", r"in C\(\) throughout"),
        ("cost ~ ns(age, knots=[3, 2])", "ascending"),
        ("cost ~ I(age^50)", "between -5 and 5"),
        pytest.param("cost ~ " + "(" * 5000 + "age", "nest more than 20", id="brackets"),
        pytest.param("cost ~ " + "log(" * 5000, "nest more than 20", id="calls"),
        pytest.param("y ~ " + "*".join(f"x{i}" for i in range(40)), "more than 6", id="order"),
        pytest.param(f"y ~ ({'+'.join(f'x{i}' for i in range(999))})^3", "expands", id="terms"),
    ],
)
def test_a_wrong_formula_is_explained(formula, cause):
    with pytest.raises(StudyError, match=cause):
        Study.parse({"formula": formula})


WORDS = [
    *"ab.+-*:^(),[]=~`'012",
    "log(",
    "I(",
    "C(",
    "bs(",
    "knots",
    "site()",
    " in ",
    " and ",
    "<",
]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(WORDS), max_size=12).map("".join))
def test_any_text_parses_or_is_refused_in_words(text):
    for field, value in ("formula", f"y ~ {text}"), ("where", text):
        try:
            assert "y" not in Study.parse({field: value}).columns[1:]
        except StudyError as error:
            assert str(error).startswith(f"{field}: ")


def test_an_undefined_transform_is_an_error_and_not_a_dropped_row():
    with pytest.raises(DataError, match=r"log\(age-50\) is .* undefined") as caught:
        fitted(STAYS, formula="cost ~ log(age - 50)")
    assert "Data row" in caught.value.private


@pytest.mark.parametrize(
    ("where", "query"),
    [
        ("age >= 50", "age >= 50"),
        (["age < 70", "ward != 'East'"], "age < 70 and ward != 'East'"),
        (
            "stage in [1, 10] or age > 80 and smoker = 'No'",
            "stage != 2 or (age>80 and smoker=='No')",
        ),
        ("(stage == '2' OR age > 80) and ward not in ['East']", "(stage==2 | age>80) & ward>'F'"),
        ("weight != 70", "weight > 0 and weight != 70"),
        ("day <= '2020-01-20'", "day < '2020-01-21'"),
    ],
)
def test_where_selects_what_pandas_does(where, query):
    frame = STAYS.assign(
        weight=STAYS.weight.mask(STAYS.index % 7 == 0),
        day=pd.date_range("2020-01-01", periods=len(STAYS), freq="7h"),
    )
    chosen = design_frame(frame, formula="cost ~ age", where=where)
    assert list(chosen.index) == list(frame.query(query).index)


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("ward > 3", "'ward' holds text, but the study needs numbers"),
        ("age == 'old'", "'age' holds numbers, but the study needs text"),
        ("ward == 'east'", "another case.*label_case"),
        ("ward < 'M'", "compares numbers, or dates"),
        ("ward < '2024-02-30'", "does not exist"),
        ("ward == East", "quotes"),
        ("age > 500", "no site has a row"),
    ],
)
def test_a_criterion_that_cannot_mean_what_it_says(where, cause):
    with pytest.raises((DataError, StudyError), match=cause):
        fitted(STAYS, formula="cost ~ age", where=where)


def test_bounds_scale_and_prediction_scales_back():
    bounds = {"age": [0, 100], "cost": [500, 3500]}
    result = fitted(STAYS, formula="cost ~ age + ward", bounds=bounds)
    plain = coefficients(STAYS, formula="cost ~ age + ward")
    [estimate] = result.estimates
    assert estimate.coef[0] == pytest.approx(plain["age"] * 100 / 3000)
    x = sites({"age": [40], "ward": ["North"]})["a"].new_rows(result.plan).x
    assert result.plan.unscale(estimate.intercept + x @ estimate.coef) == pytest.approx(
        plain["Intercept"] + 40 * plain["age"] + plain["ward[T.North]"]
    )
    for formula in "cost ~ weight", "cost ~ log(age)", "cost ~ . - age":
        with pytest.raises(StudyError, match="bounds: 'age'"):
            fitted(STAYS, formula=formula, bounds=bounds)


def test_new_rows_keep_levels_fills_and_positions():
    plan, _ = planned(STAYS, formula="cost ~ ward + age + site()", missing="mean")
    new = sites({"AGE": [None, 30, 40], "ward": ["South ", None, "East"]})["a"]
    np.testing.assert_allclose(
        new.new_rows(plan, "a").x, [[0, 1, STAYS.age.mean()], [np.nan] * 3, [0, 0, 40]]
    )
    with pytest.raises(DataError, match="name the site"):
        new.new_rows(plan)
    with pytest.raises(DataError, match="'ward' has a level that is not among") as caught:
        sites({"age": [1], "ward": ["West"]})["a"].new_rows(plan, "a")
    assert caught.value.private == "Data row 1 has 'West'."


def test_dotted_names_need_no_quotes_in_a_study_file(tmp_path):
    (tmp_path / "study.toml").write_text('formula = "PM2.5 ~ x"\n[bounds]\nPM2.5 = [3, 567]')
    assert Study.from_toml(tmp_path / "study.toml").bounds == {"PM2.5": (3, 567)}


def test_a_study_file_with_a_mistake_is_named(tmp_path):
    path = tmp_path / "study.toml"
    for text, cause in ("formula = y ~ x", "line 1"), ('formla = "y ~ x"', "formla"):
        path.write_text(text)
        with pytest.raises(StudyError, match=f"^study.toml: .*{cause}"):
            Study.from_toml(path)
