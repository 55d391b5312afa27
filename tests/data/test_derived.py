"""Offsets, indicators, and responses that are one of two labels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st

import fedfit
from fedfit_client.privacy.policy import Policy
from fedfit_common.errors import DataError, StudyError
from fedfit_common.study.definition import Study
from fedfit_common.study.formulas import arithmetic
from fedfit_common.study.formulas.tokens import Tokens
from tests.data.helpers import coefficients, design_frame, fitted, planned, sites, stays

STAYS = stays().assign(day=pd.date_range("2020-01-01", periods=120))


@pytest.mark.parametrize("policy", [None, Policy()])
def test_indicators_on_both_sides_are_the_columns_that_pandas_derives(policy):
    formula = (
        "I(cost<2000) ~ I(ward == 'North') * weight + I(age >= 30 & age < 60) + smoker"
        " + I(day > '2020-02-10') + I(stage in [1, 10])"
    )
    derived = STAYS.assign(
        y=1.0 * (STAYS.cost < 2000),
        north=1.0 * (STAYS.ward == "North"),
        middle=1.0 * STAYS.age.between(30, 59),
        late=1.0 * (STAYS.day > "2020-02-10"),
        outer=1.0 * (STAYS.stage != 2),
    )
    theirs = smf.ols("y ~ north * weight + middle + smoker + late + outer", derived).fit().params
    ours = coefficients(STAYS[::2], STAYS[1::2], formula=formula, policy=policy)
    assert sorted(ours.values()) == pytest.approx(sorted(theirs))
    assert ours["I(age >= 30 and age < 60)"] == pytest.approx(theirs["middle"])


@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_an_indicator_or_an_offset_is_missing_where_its_column_is(missing):
    frame = STAYS.assign(age=STAYS.age.mask(STAYS.index < 5), stage=STAYS.stage.shift(-3))
    formula = "cost ~ I(age != 50) + offset(stage)"
    assert list(design_frame(frame, formula=formula, missing=missing).index) == [*range(5, 117)]
    rows = sites(frame)["a"].new_rows(planned(frame, formula=formula, missing=missing)[0])
    assert np.isnan(rows.x).sum() == 5 and np.isnan(rows.offsets).sum() == 3


def test_offsets_add_up_and_have_no_column():
    plan, _ = planned(STAYS, formula="cost ~ offset(log(age)) + ward + offset(weight / 10)")
    assert plan.names(()) == ["ward[T.North]", "ward[T.South]"]
    assert plan.columns == ["cost", "ward", "age", "weight"]
    offsets = sites(STAYS)["a"].new_rows(plan).offsets
    np.testing.assert_allclose(offsets, np.log(STAYS.age) + STAYS.weight / 10)
    with pytest.raises(DataError, match="'ward' holds text"):
        planned(STAYS, formula="cost ~ offset(ward)")


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ("age:offset(weight)", "term of its own"),
        ("age - offset(weight)", "term of its own"),
        ("(age + offset(weight))*ward", "term of its own"),
        ("offset(cost)", "also among"),
        ("I(age > open('x'))", "not allowed"),
        ("I(age - cost)", "also among"),
        ("I(2 * 3)", "names no column"),
        ("I(age + 1/0)", "infinite"),
        ("I(2^age)", "a power is a number"),
        ("I(age - weight == 'a')", "compare it with numbers"),
        ("I(age == weight)", "a - b == 0"),
        ("C(stage) + I(age / stage)", "is a factor"),
        ("cut(age, [65, 40])", "ascending"),
        ("cut(age, 3)", r"expected \["),
        ("cut(age, [40]) + cut(age, [50]):ward", "same points"),
        ("ns(age, df=3) + ns(age, 4):ward", "same points or df"),
        ("ns(age, df=11)", "from 1 to 10"),
    ],
)
def test_a_misplaced_offset_or_condition_is_explained(terms, cause):
    with pytest.raises(StudyError, match=cause):
        Study.parse({"formula": f"cost ~ {terms}"})


TRIAL = stays(600).assign(
    died=lambda f: 1 * (np.random.default_rng(1).logistic(50, 25, 600) < f.age)
)
LOGISTIC = {"formula": "died ~ age + ward", "family": "binomial"}


def with_outcomes(frame, *labels):
    return frame.assign(died=np.array(labels, object)[frame.died])


@pytest.mark.parametrize(
    ("one", "other", "event"),
    [
        (("No", "Yes"), ("No", "Yes"), "Yes"),
        (("false", "true"), ("FALSE", "TRUE"), "True"),
        (("1", "2"), ("1.0", "2.0"), "2"),
        ((0, 1), (0, 1), "1"),
    ],
)
def test_the_later_of_two_labels_is_the_event(one, other, event, policy):
    data = with_outcomes(TRIAL[::2], *one), with_outcomes(TRIAL[1::2], *other)
    model = fedfit.Model(fitted(*data, **LOGISTIC, policy=policy))
    theirs = smf.logit(LOGISTIC["formula"], TRIAL).fit(disp=False)
    np.testing.assert_allclose(model.predict(TRIAL.drop(columns="died")), theirs.predict(), 1e-5)
    assert f"died = {event}" in str(model.summary())


def test_a_site_may_have_only_events():
    frame = with_outcomes(TRIAL, "No", "Yes")
    apart = (TRIAL.died == 1) & (TRIAL.index < 100)
    theirs = smf.logit(LOGISTIC["formula"], TRIAL).fit(disp=False).params
    assert coefficients(frame[apart], frame[~apart], **LOGISTIC) == pytest.approx(
        dict(theirs), 1e-5
    )


@pytest.mark.parametrize(
    ("one", "other", "cause"),
    [
        (("No", "Yes"), ("No", "Unsure"), "third value.*site b has 'No', 'Unsure'"),
        ((0, 1), (1, 2), r"(?s)coded '0', '1' at site a.*\[recode"),
        (("No", "No"), ("No", "No"), "only one value"),
    ],
)
def test_a_binary_response_has_just_two_values(one, other, cause, policy):
    data = with_outcomes(TRIAL[::2], *one), with_outcomes(TRIAL[1::2], *other)
    with pytest.raises(DataError, match=cause):
        planned(*data, **LOGISTIC, policy=policy)


def test_a_site_does_not_list_a_response_of_many_values(policy):
    with pytest.raises(DataError, match=r"site a: .*more than two values.*I\(") as caught:
        planned(TRIAL.assign(died=TRIAL.stage + 770), **LOGISTIC, policy=policy)
    assert "771" not in str(caught.value) and "771" in caught.value.private


ARITHMETIC = st.recursive(
    st.sampled_from(["a", "b", "c", "a", "2", "0.5"]),
    lambda inner: (
        st.builds("{}{}{}".format, inner, st.sampled_from([*"+-*/", "*-"]), inner)
        | st.builds(str.format, st.sampled_from(["({})", "({})**2", "abs(b+{})", "(-{})"]), inner)
    ),
    max_leaves=8,
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(ARITHMETIC)
def test_arithmetic_is_pythons(text):
    columns = dict(zip("abc", np.random.default_rng(0).normal(size=(3, 5)), strict=True))
    try:
        found = arithmetic.read(Tokens(text))
    except StudyError as error:
        assert "names no column" in str(error) or "infinite" in str(error)
        return
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found.evaluate(columns.get), eval(text, {}, columns))
    assert arithmetic.read(Tokens(found.label)) == found


@pytest.mark.parametrize("policy", [None, Policy()])
def test_columns_derived_from_several_are_those_that_pandas_derives(policy):
    formula = (
        "I(cost - 10*weight) ~ weight + I(weight / age^2) + cut(age, [40, 65]) * smoker"
        " + I(weight > age) + I((weight + age)/2 >= 60 or stage == 1)"
    )
    derived = STAYS.assign(
        band=pd.cut(STAYS.age, [0, 40, 65, 200]),
        heavy=1.0 * (STAYS.weight > STAYS.age),
        either=1.0 * ((STAYS.weight + STAYS.age >= 120) | (STAYS.stage == 1)),
    )
    theirs = "I(cost - 10*weight) ~ weight + I(weight / age**2) + band * smoker + heavy + either"
    theirs = smf.ols(theirs, derived).fit().params
    ours = coefficients(STAYS[::2], STAYS[1::2], formula=formula, policy=policy)
    assert sorted(ours.values()) == pytest.approx(sorted(theirs), rel=1e-3)
    assert ours["cut(age)[T.(40,65]]"] == pytest.approx(theirs.filter(like="(40, 65").iloc[0], 1e-3)


def test_a_saved_model_derives_its_columns_from_new_rows(tmp_path):
    formula = "I(cost - weight) ~ I(weight / age) + cut(age, [40, 65], right=FALSE)"
    fedfit.fit({"formula": formula, "loss": "squared"}, STAYS).save(tmp_path / "model.json")
    model = fedfit.load(tmp_path / "model.json")
    assert model.names[1:] == ["cut(age)[T.[40,65)]", "cut(age)[T.[65,Inf)]"]
    new = pd.DataFrame({"age": [39, 40, 65, None, 50], "weight": [78, 80, 65, 70, None]})
    x = np.array([[2, 0, 0], [2, 1, 0], [1, 0, 1], [np.nan] * 3, [np.nan] * 3])
    np.testing.assert_allclose(model.predict(new), model.intercept + x @ model.coef)


def test_dates_have_bands_and_two_bands_make_a_response():
    bands = design_frame(STAYS, formula="cost ~ cut(day, ['2020-01-31', '2020-02-29'])")
    assert bands.sum().tolist() == [29, 60]
    ours = coefficients(STAYS, formula="cut(cost, [2000]) ~ 1")
    assert ours["Intercept"] == pytest.approx((STAYS.cost > 2000).mean())


def test_an_undefined_comparison_stops_a_formula_and_meets_no_criterion():
    frame = STAYS.assign(stage=STAYS.stage - 1)
    with pytest.raises(DataError, match=r"age/stage is infinite.*'age', 'stage'"):
        design_frame(frame, formula="cost ~ I(age / stage > 9)")
    chosen = design_frame(frame, formula="cost ~ I(age / stage)", where="age / stage > 2 * 3")
    assert list(chosen.index) == list(frame.query("stage > 0 and age / stage > 6").index)
