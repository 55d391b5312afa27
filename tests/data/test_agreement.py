"""Sites whose tables differ give the pooled answer, or an error that says what differs."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from fedfit_client.data.dataset import Limits
from fedfit_client.data.loading import from_frame, load
from fedfit_client.privacy.policy import Policy
from fedfit_common.errors import DataError, FedfitError
from fedfit_common.protocol.setup import Survey
from fedfit_common.study.definition import Study
from fedfit_common.study.plan import Plan
from fedfit_server.federation.federation import Federation
from tests.data.helpers import coefficients, fitted, planned, stays
from tests.privacy.helpers import Sites
from tests.support import shared_data

STAYS = stays()
A, B = STAYS[:50], STAYS[50:]
FORMULA = "cost ~ age + weight + ward + smoker"


def pooled(frame, formula=FORMULA):
    return pytest.approx(dict(smf.ols(formula, frame).fit().params), rel=1e-6)


def test_one_site_lacks_a_level():
    assert coefficients(
        STAYS[STAYS.ward != "East"], STAYS[STAYS.ward == "East"], formula=FORMULA
    ) == pooled(STAYS)


@pytest.mark.parametrize("formula", [FORMULA, "cost ~ . - stage"])
def test_columns_and_levels_in_other_orders_and_cases(formula):
    other = B.sort_values("ward", ascending=False).iloc[:, ::-1].rename(columns=str.upper)
    assert coefficients(A.sort_values("ward"), other, formula=formula) == pooled(STAYS)


def test_padded_labels_are_one_level():
    assert coefficients(A, B.assign(smoker=B.smoker + " "), formula=FORMULA) == pooled(STAYS)


def test_labels_that_differ_in_case_need_the_analysts_word():
    other = B.assign(smoker=B.smoker.replace("No", "no"))
    with pytest.raises(DataError, match=r"'smoker' .* 'No' and 'no'.*label_case.*merge.*keep"):
        fitted(A, other, formula=FORMULA)
    assert coefficients(A, other, formula=FORMULA, label_case="merge") == pooled(STAYS)
    genes = other.assign(ward=B.ward.map({"East": "AA", "North": "Aa", "South": "aa"}))
    plan, _ = planned(genes, formula=FORMULA, label_case={"smoker": "merge", "ward": "keep"})
    assert plan.levels["ward"] == ("AA", "Aa", "aa")


@pytest.mark.parametrize("formula", [FORMULA, "cost ~ ."])
@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (B.assign(age="secret"), "holds text"),
        (B.assign(age=["secret", *map(str, B.age[1:])]), "not plain numbers"),
        (B.assign(age=np.nan), "wholly empty"),
        (B.drop(columns="age"), "no column"),
    ],
    ids=["text", "mixed", "empty", "absent"],
)
def test_an_unfit_column_names_site_column_and_cause_but_no_value(other, cause, formula):
    with pytest.raises(DataError) as caught:
        fitted(A, other, formula=formula)
    message = str(caught.value)
    assert message.startswith("site b: ") and "'age'" in message and cause in message
    assert "secret" not in message


def test_a_site_without_a_complete_row_is_named():
    odd = B.index % 2 == 1
    gappy = B.assign(age=B.age.mask(odd), weight=B.weight.mask(~odd))
    notes = fitted(A, gappy, formula=FORMULA).notes
    assert "Site b has no complete row, so it adds nothing." in notes
    assert "Incomplete rows left out: 70." in notes
    assert coefficients(A, gappy, formula=FORMULA) == pooled(A)
    assert coefficients(gappy, A, formula=FORMULA, loss="huber", threshold=1e9) == pooled(A)
    with pytest.raises(DataError, match="Site a has no complete row"):
        fitted(gappy, formula=FORMULA)


@pytest.mark.parametrize(("gaps", "told"), [(0, 0), (1, 0), (2, 0), (3, 3)])
def test_a_count_below_the_minimum_stays_at_the_site(gaps, told):
    frame = A.assign(weight=A.weight.mask(A.index < gaps))
    sums = Federation(Sites([frame]).links).ask(Survey(study=Study(formula=FORMULA)))
    assert sums == {"dropped": told, "dropped_withheld": gaps != told}


def test_the_total_behind_a_mean_is_not_one_patients_value():
    frame = A.assign(dose=123.4 * (A.index == 7))
    question = Survey(study=Study(formula="cost ~ dose", missing="mean"))
    assert from_frame(frame).tell(question).release().sums["total"][1] == pytest.approx(123.4)
    assert Federation(Sites([frame]).links).ask(question)["total"][1] == 0


def test_a_guarded_fit_reports_a_small_count_as_small():
    frame = A.assign(weight=A.weight.mask(A.index == 0))
    _, notes = planned(frame, B, formula=FORMULA, policy=Policy())
    assert notes == ["Incomplete rows left out: <3."]


def test_levels_of_too_few_patients_or_too_many_levels_stay_at_the_site():
    frame = A.assign(patient=A.index // 10, name=[f"name {i}" for i in A.index])
    dataset = from_frame(frame.assign(row=A.index)).restrict(None, "patient")
    few = Survey(study=Study(formula=FORMULA, where="row < 20"))
    assert dataset.tell(few, Limits(3)).facts["levels"] == {"ward": [], "smoker": []}
    with pytest.raises(DataError, match="'name' has more than 40 levels"):
        dataset.tell(Survey(study=Study(formula="cost ~ name")), Limits(3, 40))


@pytest.mark.parametrize(("formula", "rounds"), [(FORMULA, 1), ("cost ~ . - stage", 2)])
def test_gaps_take_the_pooled_mean_but_not_in_the_response_or_a_factor(formula, rounds):
    frame = STAYS.mask(np.random.default_rng(1).random(STAYS.shape) < 0.08)
    used = frame.dropna(subset=["cost", "ward", "smoker"])
    parts = frame[:50], frame[50:]
    assert coefficients(*parts, formula=formula, missing="mean") == pooled(
        used.fillna(used[["age", "weight"]].mean())
    )
    result = fitted(*parts, formula=formula, missing="mean")
    assert sum("survey" in round.questions for round in result.rounds) == rounds


def test_unlisted_columns_do_not_exist():
    frame = STAYS.assign(patient=STAYS.index // 2)
    dataset = from_frame(frame).restrict(["COST", "age", "patient", "elsewhere"], "patient")
    assert dataset.catalogue() == {"age": "number", "cost": "number", "patient": "id"}
    assert planned(dataset, formula="cost ~ .")[0].columns == ["cost", "age"]
    for settings, rest in [
        ({"formula": "cost ~ weight"}, ()),
        ({"formula": "cost ~ patient"}, ()),
        ({"formula": "cost ~ age", "where": "patient < 9"}, ()),
        ({"formula": "cost ~ ."}, ("WEIGHT",)),
    ]:
        with pytest.raises(FedfitError, match="no column"):
            dataset.design(Plan(study=settings, rest=rest))


def test_ids_and_patient_codes_are_stable_and_holdout_takes_whole_patients():
    long_ids = [str(10**18 + i % 30) for i in STAYS.index]  # equal as floats
    dataset = from_frame(STAYS.assign(patient=long_ids)).restrict(None, "patient")
    whole = dataset.design(Plan(study={"formula": "cost ~ age"}))
    some = dataset.design(
        Plan(study={"formula": "cost ~ age", "where": "age > 40", "holdout": 0.3})
    )
    code = dict(zip(whole.ids, whole.patients, strict=True))
    assert len(set(code.values())) == 30
    assert not set(some.patients) & set(some.held_out.patients)
    assert sorted([*some.ids, *some.held_out.ids]) == list(STAYS.query("age > 40").index)
    for part in some, some.held_out:
        assert [code[row] for row in part.ids] == list(part.patients)
        [block] = part.blocks.blocks
        np.testing.assert_array_equal(np.c_[block.x, block.y], STAYS.loc[part.ids, ["age", "cost"]])


def test_splitting_leaves_the_column_out_of_the_dot():
    parts = from_frame(STAYS).split("stage")
    assert list(parts) == ["1", "2", "10"]
    assert coefficients(*parts.values(), formula="cost ~ .") == pooled(STAYS)
    named = "cost ~ age + C(stage)"
    assert coefficients(*parts.values(), formula=named) == pooled(STAYS, named)
    with pytest.raises(DataError, match="belong to no site"):
        from_frame(STAYS.assign(stage=STAYS.stage.mask(STAYS.index == 5))).split("stage")


def test_opt_by_clinic_from_the_raw_file():
    path, formula = shared_data("opt.csv"), "Birthweight ~ Age + BMI + Group + Education + Hisp"
    frame = pd.read_csv(path)
    for column in "Education", "Hisp":
        frame[column] = frame[column].str.strip().replace("", None)
    clinics = load(path).split("Clinic").values()
    assert coefficients(*clinics, formula=formula) == pooled(frame, formula)
