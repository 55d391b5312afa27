"""Offsets and indicators."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from fedfit_client.privacy.policy import Policy
from fedfit_common.errors import DataError, StudyError
from fedfit_common.study.definition import Study
from tests.data.helpers import coefficients, design_frame, planned, sites, stays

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
