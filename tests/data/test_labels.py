"""Labels are text: codes keep their spelling, and missing values and dates are what they say."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedfit
from fedfit_client.data import arrow, cells
from fedfit_client.data.loading import from_frame, load
from fedfit_common import dates
from fedfit_common.errors import DataError, StudyError
from fedfit_common.study.plan import Plan
from tests.data.helpers import as_sites, coefficients, design_frame, fitted, planned, saved

CODES = ["0042", "042", "1E2", "100", "345.1", "345.10", "250", "250.0"]


def coded(codes, rows=240):
    """y is ten times the code's place, but for a little noise."""
    place = np.arange(rows) // 2 % len(codes)
    noise = np.random.default_rng(0).normal(0, 0.1, rows)
    return pd.DataFrame({"y": 10 * place + noise, "code": np.array(codes, object)[place]})


def rows_where(data, where):
    return list(design_frame(data, formula="y ~ 1", where=where).index)


@pytest.mark.parametrize("codes", [CODES, [*CODES, "V10"]], ids=["numbers", "mixed"])
def test_codes_are_distinct_levels_spelt_as_in_the_file(codes, way, tmp_path):
    frame = coded(codes, 1200)
    data, policy = as_sites(frame, way, tmp_path)
    means = frame.groupby("code").y.mean()
    assert coefficients(*data, formula="y ~ 0 + factor(code)", policy=policy) == pytest.approx(
        {"Intercept": 0} | {f"factor(code)[{code}]": means[code] for code in codes}
    )
    for where, code in ("'042'", "042"), ("'345.1'", "345.1"), ("345.10", "345.10"), ("1E2", "1E2"):
        found = coefficients(*data, formula="y ~ 1", where=f"code == {where}", policy=policy)
        assert found["Intercept"] == pytest.approx(means[code])


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.from_regex(r"[-+]?[01]{0,6}\.?[059]{0,6}(E-?0?1)?", fullmatch=True), min_size=1))
def test_any_number_comes_back_as_it_was_written(texts):
    tidy = cells.tidy(arrow.texts(["skipped", *texts])[1:], ())
    codes, names = cells.labels(tidy)
    assert [names[code] if code >= 0 else "" for code in codes] == texts
    assert [text or "" for text in cells.as_text(tidy).to_pylist()] == texts


def test_a_bare_number_that_the_column_spells_twice_needs_the_analysts_word(tmp_path):
    frame = coded(CODES)
    data = saved(frame, tmp_path)
    with pytest.raises(DataError, match=r"several ways.*in quotes.*codes = "):
        rows_where(data, "code == 345.1")
    merged = design_frame(data, formula="y ~ 1", where="code == 42", codes="merge")
    assert set(frame.code[merged.index]) == {"0042", "042"}
    plan, _ = planned(data, formula="y ~ C(code, ref=042)", codes={"code": "merge"})
    assert plan.names(()) == [f"C(code)[T.{code}]" for code in ("100", "250", "345.1")]


def test_a_quoted_code_in_another_spelling_is_not_guessed_at(tmp_path):
    data = saved(coded(["42", "7.0"], 8), tmp_path)
    assert rows_where(data, "code == '7'") == rows_where(data, "code == 07") == [2, 3, 6, 7]
    with pytest.raises(DataError, match="zeros are lost") as caught:
        rows_where(data, "code == '042'")
    assert caught.value.private == "It has '42'."


@pytest.mark.parametrize(
    ("one", "other", "levels"),
    [
        (["1", "2"], ["1.0", "2.0", "3.0"], ("1", "2", "3")),
        (["0.5", "1"], ["0.5", "1.0"], ("0.5", "1")),
        (["0.5", "1", "2"], ["0.50", "1.00", "2.00"], ("0.5", "1", "2")),
        (["042", "42"], ["42", "7"], ("7", "042", "42")),
        (["250.0", "401.9"], ["401.9"], ("250.0", "401.9")),
    ],
)
def test_how_a_program_pads_a_number_makes_no_new_level(one, other, levels, tmp_path):
    a, b = coded(one), coded(other)
    data = saved(a, tmp_path, "a.csv"), saved(b, tmp_path, "b.csv")
    result = fitted(*data, formula="y ~ 0 + C(code)")
    assert result.plan.levels["code"] == levels
    both = pd.concat([a, b])
    means = both.y.groupby(both.code if "042" in one else both.code.astype(float)).mean()
    assert sorted(result.estimates[0].coef) == pytest.approx(sorted(means))


@pytest.mark.parametrize(("one", "other"), [("042", "42"), ("345.10", "345.1"), ("1E2", "100")])
def test_one_number_spelt_otherwise_at_each_site_is_a_message(one, other, policy, tmp_path):
    data = [saved(coded([code, "7"]), tmp_path, f"{code}.csv") for code in (one, other)]
    study = {"formula": "y ~ C(code)", "policy": policy}
    with pytest.raises(DataError, match=r"code '.*' at site ., but .*codes = .*\n.recode"):
        planned(*data, **study)
    assert set(planned(*data, **study, codes="keep")[0].levels["code"]) == {"7", one, other}
    assert len(coefficients(*data, **study, codes="merge")) == 2


def test_patients_and_sites_keep_their_spelling(tmp_path):
    data = saved(coded(["030001", "30001", "1E2", "100"]), tmp_path)
    assert list(data.split("code")) == ["100", "1E2", "030001", "30001"]
    assert list(saved(coded(["1.0", "2.0"]), tmp_path, "floats.csv").split("code")) == ["1", "2"]
    plan = Plan(study={"formula": "y ~ 1"})
    assert len(set(data.restrict(None, "code").design(plan).patients)) == 4
    padded, bare = (saved(coded(ids), tmp_path, f"{ids[0]}.csv") for ids in (["07"], ["7"]))
    assert len({d.restrict(None, "code").design(plan).patients[0] for d in (padded, bare)}) == 1


def test_a_split_keeps_spellings_across_chunks_of_different_forms(monkeypatch):
    monkeypatch.setattr("fedfit_client.data.readers.frame.BATCH_ROWS", 1)
    for last in "8", "V10":
        codes = [*["12345678901234"] * 4, *["042", "42"] * 4, *[last] * 4]
        site = from_frame({"y": range(16), "code": codes, "at": ["a"] * 16}).split("at")["a"]
        assert set(planned(site, formula="y ~ C(code)")[0].levels["code"]) == set(codes)


def test_prediction_goes_by_spelling(tmp_path):
    frame = coded(["0042", "042", "007", "1.50"])
    frame.to_csv(tmp_path / "codes.csv", index=False)
    model = fedfit.fit({"formula": "y ~ C(code)", "loss": "squared"}, tmp_path / "codes.csv")
    assert model.predict({"code": ["042", "0042"]}) == pytest.approx([10, 0], abs=0.1)
    assert model.predict({"code": [7, 1.5]}) == pytest.approx([20, 30], abs=0.1)  # typed numbers
    for unknown in "7", "1.5", 42:
        with pytest.raises(DataError, match="not among the model's"):
            model.predict({"code": [unknown]})


@pytest.mark.parametrize(
    ("levels", "written"),
    [(["1.5", "42"], ["1.50", "0042"]), (["03/04/2024", "31/12/2024"],) * 2],
)
def test_a_model_saved_before_codes_kept_their_spelling_predicts_as_it_did(
    levels, written, tmp_path
):
    model = fedfit.fit({"formula": "y ~ C(code)", "loss": "squared"}, coded(["a", "b"]))
    stored = json.loads(model.result.model_dump_json())
    stored["plan"].pop("spelt", None)
    stored["plan"]["levels"]["code"] = levels
    (tmp_path / "model.json").write_text(json.dumps(stored))
    old = fedfit.load(tmp_path / "model.json")
    assert old.predict({"code": written}) == pytest.approx([0, 10], abs=0.1)


@pytest.mark.parametrize("name", ["codes.csv", "codes.parquet"])
def test_eighteen_digits_are_compared_exactly(name, tmp_path):
    code = 123456789012345678
    frame = pd.DataFrame({"y": range(5), "code": [code - 1, code, code + 1, 7, code]})
    data = saved(frame, tmp_path, name)
    assert rows_where(data, f"code == {code}") == rows_where(data, f"code in ['{code}']") == [1, 4]
    assert rows_where(data, f"code != {code}") == [0, 2, 3]
    assert rows_where(data, f"code > {code}") == [2]
    with pytest.raises(DataError, match="lack the last digits"):
        rows_where(frame.astype(float), f"code == {code}")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.csv", {}),
        ("a.csv", {"float_format": "%.3f"}),
        ("a.csv", {"float_format": "%.18e"}),
        ("a.csv", {"sep": ";", "decimal": ",", "float_format": "%.3f"}),
        ("a.parquet", {}),
        ("a.xlsx", {}),
        ("a.db", {}),
    ],
)
def test_declared_missing_values_hold_in_every_format(name, options, tmp_path):
    frame = pd.DataFrame(
        {
            "y": range(6),
            "real": [-99, 0.5, 1, 2, 3, 4],
            "count": [1, -99, 2, 3, 4, 5],
            "single": np.float32([1, 2, -99.9, 3, 4, 5]),
            "ward": ["a", "b", "a", "-99.0", "a", "b"],
        }
    ).astype({"single": "float32" if name == "a.parquet" else str})
    path = tmp_path / name
    if name == "a.db":
        with closing(sqlite3.connect(path)) as database:
            frame.to_sql("a", database, index=False)
    else:
        write = {"csv": frame.to_csv, "parquet": frame.to_parquet, "xlsx": frame.to_excel}
        write[name[2:]](path, index=False, **options)
    data = load(path, missing=["-99", -99.9])
    assert list(design_frame(data, formula="y ~ .").index) == [4, 5]


def test_a_missing_number_is_neither_a_code_nor_thousands(tmp_path):
    text = 'y,code,cost\n1,099,"99,000"\n2,99,"1,000.5"\n3,7,99.000\n4,7,5\n'
    (tmp_path / "a.csv").write_text(text)
    frame = design_frame(load(tmp_path / "a.csv", missing=["99"]), formula="y ~ C(code) + cost")
    assert frame.to_dict("list") == {"C(code)[T.099]": [1, 0], "cost": [99000, 5]}


DAYS = pd.date_range("2024-11-01 00:30", periods=120, freq="13h")


@pytest.mark.parametrize(
    "written",
    [
        *("%d/%m/%Y", "%d.%m.%Y", "%d%b%Y", "%m/%d/%Y", "%Y/%m/%d", "%d-%b-%Y", "%B %d, %Y"),
        *("%-d %B %Y", "%-m/%-d/%Y %-I:%M %p", "%d%b%Y:%H:%M:%S", "%Y-%m-%dT%H:%M:%S.%f"),
    ],
)
def test_dates_as_people_write_them(written, way, tmp_path):
    frame = pd.DataFrame({"y": np.arange(120.0), "day": DAYS.strftime(written)})
    data, policy = as_sites(frame, way, tmp_path)
    where = ["day > '2024-11-09'", "day <= '31/12/2024'"]
    found = coefficients(*data, formula="y ~ 1", where=where, policy=policy)
    inside = (DAYS >= "2024-11-10") & (DAYS < "2025-01-01")
    assert found["Intercept"] == pytest.approx(frame.y[inside].mean())


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.datetimes(pd.Timestamp("1800"), pd.Timestamp("2200")),
    st.sampled_from(["%d/%m/%Y", "%-d.%-m.%Y", "%d%b%Y", "%b %-d, %Y", "%Y-%m-%d"]),
    st.sampled_from(["", " %H:%M", " %I:%M:%S %p", "T%H:%M:%S.%f+0530"]),
)
def test_dates_are_read_as_strptime_reads_them(moment, day, time):
    text, known = moment.strftime(day + time), (day + time).replace("%-", "%")
    assert dates.parse(text) == moment.strptime(text, known.replace("+0530", "%z"))


def test_dates_that_could_be_read_two_ways_ask_for_their_format(tmp_path):
    frame = pd.DataFrame({"y": [1, 2, 3], "day": ["03/04/2024", "04/03/2024", "05/03/2024"]})
    for study in {"formula": "y ~ C(day)"}, {"formula": "y ~ 1", "where": "day < '2024-04-01'"}:
        with pytest.raises(DataError, match=r"day and month.*date_format"):
            planned(frame, **study)
    for date_format, rows in ("%d/%m/%Y", [1, 2]), ({"day": "%m/%d/%Y"}, [0]):
        data = saved(frame, tmp_path, date_format=date_format)
        assert rows_where(data, "day < '2024-04-01'") == rows


@pytest.mark.parametrize(
    ("days", "date_format"),
    [(["31/12/23", "01/01/24"], "%d/%m/%y"), ([20231231, 20240101], {"day": "%Y%m%d"})],
)
def test_short_years_and_dates_as_numbers_need_their_format(days, date_format, tmp_path):
    frame = pd.DataFrame({"y": [1, 2], "day": days})
    with pytest.raises(DataError, match="date_format"):
        rows_where(frame, "day < '2024-01-01'")
    assert rows_where(saved(frame, tmp_path, date_format=date_format), "day < '2024-01-01'") == [0]


def test_dates_in_two_orders_are_never_mixed(tmp_path):
    frame = pd.DataFrame({"y": [1, 2, 3], "day": ["03/04/2024", "31/12/2024", "03/04/2024 9:00"]})
    assert rows_where(saved(frame, tmp_path, date_format="%d/%m/%Y"), "day = '2024-04-03'") == [
        0,
        2,
    ]
    with pytest.raises(DataError, match="does not fit date_format"):
        rows_where(saved(frame, tmp_path, date_format="%m/%d/%Y"), "day < '2024-04-01'")
    with pytest.raises(DataError, match="day and month"):  # as a spreadsheet leaves them
        rows_where(frame.assign(day=["2024-03-04", *frame.day[1:]]), "day < '2024-04-01'")


def test_the_calendars_ends_and_a_factor_without_levels_are_read():
    days = ["0001-01-01T00:00+01:00", "9999-12-31T23:59-05:00"]
    frame = pd.DataFrame({"y": [1, 2], "day": days, "none": pd.Categorical([None, None])})
    assert rows_where(frame, "day > '2024-01-01'") == [1]


def test_an_id_that_looks_like_a_huge_number_is_a_label():
    ids = ["12E3456789012345678901", "13E3456789012345678901", "A7", "7"]
    assert rows_where(coded(ids, 8), f"code in ['{ids[0]}', 7]") == [0, 1, 6, 7]


def test_sites_that_write_dates_differently_have_the_same_levels():
    one, other = coded(["31/12/2024", "02/01/2025"]), coded(["2024-12-31", "2jan2025"])
    plan, _ = planned(one, other, formula="y ~ C(code)")
    assert plan.levels["code"] == ("2024-12-31", "2025-01-02")
    with pytest.raises(DataError, match="does not exist"):
        planned(coded(["31/02/2024"]), formula="y ~ C(code)")


def test_times_with_zones_are_instants():
    times = ["2024-01-01T23:30-05:00", "2024-01-02T04:30:00Z", "2024-01-02 09:00:00+0900"]
    frame = pd.DataFrame({"y": range(3), "at": times})
    typed = frame.assign(at=pd.to_datetime(times, format="ISO8601", utc=True).tz_convert("EST"))
    for data in frame, typed:
        assert rows_where(data, "at >= '2024-01-02T02:00+01:00'") == [0, 1]
        assert rows_where(data, "at > '2023-06-01'") == [0, 1, 2]
        assert len(planned(data, formula="y ~ C(at)")[0].levels["at"]) == 2
        with pytest.raises(DataError, match="has times with zones"):
            rows_where(data, "at >= '2024-01-02'")


def test_one_data_set_given_twice_is_refused(tmp_path):
    frame = coded(["a", "b"])
    for name in "north.csv", "copy.csv":
        frame.to_csv(tmp_path / name, index=False)
    with pytest.raises(DataError, match="north and copy hold the same data"):
        fedfit.fit("y ~ code", [tmp_path / "north.csv", tmp_path / "copy.csv"])
    with pytest.raises(DataError, match="a and c hold the same data"):
        fedfit.fit("y ~ code", {"a": frame, "b": frame[1:], "c": frame.copy()})


@pytest.mark.parametrize(
    ("study", "cause"),
    [
        ({"formula": "y ~ ns(x, knots=[0, 5, 1e300])"}, r"knots of ns\(x\).*too large"),
        ({"formula": "y ~ bs(x, knots=[-1e299, 5])"}, r"knots of bs\(x\).*too large"),
        ({"formula": "y ~ x", "bounds": {"x": [-1e308, 1e308]}}, "bounds of x.*too large"),
        ({"formula": "y ~ x", "bounds": {"y": [-1e18, 1e18]}}, "bounds of 'y'.*round"),
    ],
)
def test_knots_and_bounds_that_leave_no_digits_are_refused(study, cause):
    with pytest.raises((StudyError, DataError), match=cause):
        fitted(coded([1, 2, 3]).rename(columns={"code": "x"}), **study)
