"""Offsets, indicators, and responses that are one of two labels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import fedfit
from fedfit_client.privacy.policy import Policy
from fedfit_common.errors import DataError, StudyError
from fedfit_common.study.definition import Study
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
        ("I(age > 1 or weight > 1)", "one column"),
        ("I(age > open('x'))", "expected a number"),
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
