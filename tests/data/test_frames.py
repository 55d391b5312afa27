"""Data frames' own types, and one table split into sites."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf

import fedfit
from fedfit_client.data import splitting
from fedfit_client.data.loading import from_frame
from fedfit_client.data.readers import parquet
from fedfit_client.privacy.policy import Policy
from fedfit_common.errors import DataError
from tests.data.helpers import coefficients, design_frame, planned, stays

STAYS = stays()
WARDS = ["South", "East", "North"]


def test_categoricals_are_factors_in_their_own_order_as_in_statsmodels():
    frame = STAYS.assign(
        stage=pd.Categorical(STAYS.stage, [10, 1, 2]),
        ward=pd.Categorical(STAYS.ward, WARDS),
        age=pd.cut(STAYS.age, [5, 40, 100, 200]).cat.remove_unused_categories(),
    )
    formula = "cost ~ stage + ward + age"
    expected = smf.ols(formula, frame).fit().params
    first = (frame.ward != "South") & (frame.index < 50)
    found = coefficients(frame[first], frame[~first], formula=formula)
    assert list(found) == [*expected.index[:-1], "age[T.(40, 100]]"]
    assert list(found.values()) == pytest.approx(expected.tolist())


def test_sites_that_declare_different_orders_get_the_alphabet():
    orders = (STAYS.assign(ward=pd.Categorical(STAYS.ward, w)) for w in (WARDS, WARDS[::-1]))
    assert planned(*orders, formula="cost ~ ward")[0].levels["ward"] == ("East", "North", "South")


@pytest.mark.parametrize(("dtype", "first"), [(pl.Enum(WARDS), "South"), (pl.Categorical, "East")])
def test_polars_factors(dtype, first):
    frame = pl.from_pandas(STAYS).cast({"ward": dtype})
    model = fedfit.fit({"formula": "cost ~ ward", "loss": "squared"}, frame)
    assert model.intercept == pytest.approx(STAYS.cost[STAYS.ward == first].mean())


def test_a_duration_is_not_read_in_a_guessed_unit():
    with pytest.raises(DataError, match="'age' has cells that are not plain numbers"):
        fedfit.fit("cost ~ age", STAYS.assign(age=pd.to_timedelta(STAYS.age, "D")))


def test_an_unused_column_of_odd_objects_is_harmless():
    frame = STAYS.assign(remark=[1, "a", {}] * 40, urgent=STAYS.age > 50)
    model = fedfit.fit({"formula": "cost ~ age", "where": "urgent == True"}, frame)
    assert model.result.rows == frame.urgent.sum()


def test_predictions_keep_a_frames_index():
    model = fedfit.fit("cost ~ age", iter([STAYS[:60], STAYS[60:]]))
    predicted = model.predict_frame(STAYS.loc[[7, 3]]).prediction
    assert predicted[3] == pytest.approx(model.intercept + model.coef[0] * STAYS.age[3])


def test_gaps_and_mistyped_labels_are_named_unless_a_policy_guards_them():
    frame = STAYS.assign(weight=STAYS.weight.mask(STAYS.index < 30))
    study = {"formula": "cost ~ age + weight", "where": "ward not in ['Nroth', 'Nowhere']"}
    other = frame.assign(ward="Nowhere")
    assert planned(frame, other, **study)[1][1:] == [
        "`where` names 'Nroth', which no row has in ward.",
        "Incomplete rows left out: 30.",
        "Their gaps are in weight (30).",
    ]
    assert planned(frame, policy=Policy(), **study)[1] == ["Incomplete rows left out: 30."]


def test_errors_name_every_empty_column_and_the_likely_spelling():
    with pytest.raises(DataError, match="columns 'age', 'ward' are wholly empty"):
        planned(STAYS.assign(age=np.nan, ward=None), formula="cost ~ .")
    with pytest.raises(DataError, match="did you mean 'weight'"):
        planned(STAYS, formula="cost ~ wieght")


def test_a_split_keeps_rows_whose_chunks_were_typed_apart(monkeypatch):
    monkeypatch.setattr("fedfit_client.data.readers.frame.BATCH_ROWS", 4)
    monkeypatch.setattr(splitting, "_ROWS", 7)
    monkeypatch.setattr(splitting, "SPOOL_MEMORY", 100)
    dose = np.r_[np.full(64, 1234567890123456.0), np.arange(56) + 0.5]
    frame = STAYS.assign(dose=[f"{d:.1f}".removesuffix(".0").replace(".", ",") for d in dose])
    for ward, site in from_frame(frame).split("ward").items():
        rows = STAYS.index[STAYS.ward == ward]
        found = design_frame(site, formula="cost ~ dose").dose.sort_index()
        assert found.to_dict() == dict(zip(rows, dose[rows], strict=True))


def test_a_split_reads_each_column_once(tmp_path, monkeypatch):
    STAYS.to_parquet(tmp_path / "stays.parquet")
    reads, read = [], parquet.RowGroup.read
    monkeypatch.setattr(parquet.RowGroup, "read", lambda p, k: reads.extend(k) or read(p, k))
    fedfit.fit("cost ~ weight", tmp_path / "stays.parquet", split_by="age")
    assert reads.count("1") == 2  # for its kind, and for its values


@pytest.mark.parametrize("split_by", [None, "ward"])
def test_single_precision_numbers_are_those_that_were_written(split_by):
    frame = STAYS.assign(dose=STAYS.stage / 10)
    single = frame.astype({"dose": "float32"})
    study = {"formula": "cost ~ C(dose)", "where": "dose <= 0.2"}
    model = fedfit.fit(study, [frame, single], split_by=split_by)
    assert model.names == ["C(dose)[T.0.2]"]
    assert model.result.rows == 2 * (STAYS.stage < 10).sum()


def test_sites_may_be_named_by_their_numeric_codes():
    study = {"formula": "cost ~ site()", "loss": "squared", "sites": [2, 10]}
    model = fedfit.fit(study, STAYS, split_by="stage")
    assert model.result.sites == ["2", "10"]
    assert model.predict(STAYS[:1], site=10) == pytest.approx(STAYS.cost[STAYS.stage == 10].mean())
