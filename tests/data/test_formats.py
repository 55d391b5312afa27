"""Files as other programs write them give the fit of the frame that they hold, pooled and split."""

import gzip
import os
import secrets
import shutil
import sqlite3
import zipfile
from contextlib import closing
from datetime import date, timedelta

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import sqlalchemy as sa
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st

import fedfit
from fedfit_client.data.export import BATCH_ROWS
from fedfit_client.data.loading import from_frame, load, name_of, stamp
from fedfit_client.privacy.policy import Policy
from fedfit_common.errors import DataError
from fedfit_common.study.plan import Plan
from tests.data.helpers import coefficients, fitted, stays

STAYS = stays(60).assign(hospital=["a", "b", "c"] * 20)
CSV = STAYS.to_csv(index=False)
FORMULA = "cost ~ age + weight + ward"
WARDS = ["South", "East", "North"]


def assert_fits(dataset, frame=STAYS, formula=FORMULA):
    expected = pytest.approx(smf.ols(formula, frame).fit().params.to_dict())
    assert coefficients(dataset, formula=formula) == expected
    assert coefficients(*dataset.split("hospital").values(), formula=formula) == expected


def rows(dataset):
    return len(dataset.new_rows(Plan(study={"formula": "cost ~ age"})).x)


@pytest.fixture
def workbook(tmp_path):
    def save(frame=STAYS, below=(), header=True, **cells):
        book = openpyxl.Workbook()
        for row in [[*frame]] * header + [*frame.itertuples(index=False), *below]:
            book.active.append(row)
        for place, value in cells.items():
            book.active[place] = value
        book.save(tmp_path / "stays.xlsx")
        return tmp_path / "stays.xlsx"

    return save


@pytest.mark.parametrize("error", ["#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#WERT!"])
def test_a_spreadsheets_error_cell_is_missing_in_text_too(error, saved):
    gaps = STAYS.assign(
        age=STAYS.age.mask(STAYS.index == 4), ward=STAYS.ward.mask(STAYS.index > 57)
    )
    assert_fits(saved(gaps.to_csv(index=False, na_rep=error), missing=["?"]), gaps)


NOTES = [["Source: the ward registry, 2024"], [], ["* provisional"], ["Ages are in years"]]


@pytest.mark.parametrize("first", ["age", "ward"])
def test_footnotes_are_passed_over(first, workbook, saved):
    frame = STAYS[[first, *STAYS.columns.drop(first)]]
    text, notes = frame.to_csv(index=False), ["".join(note) for note in NOTES]
    for dataset in (
        load(workbook(frame, NOTES)),
        saved("Stays\n\n" + text.replace("\n", "\n\n,\n", 3) + "\n".join(notes)),
        saved(text + "".join(f'"{note}",,,,,,\n' for note in notes)),
    ):
        assert rows(dataset) == len(STAYS)
        assert_fits(dataset)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.lists(st.sampled_from(["", "Stays by ward", "Made on: 2024-01-05"]), max_size=3),
    st.lists(st.sampled_from(["", "* provisional", "Source: ours", "(60 rows)"]), max_size=3),
)
def test_nothing_around_a_table_changes_it(tmp_path_factory, delimiter, end, above, below):
    path = tmp_path_factory.getbasetemp() / "framed.csv"
    lines = CSV.replace(",", delimiter).splitlines()
    path.write_text(end.join([*above, *lines, *below]), newline="")
    found = load(path).new_rows(Plan(study={"formula": "cost ~ age + weight"})).x
    np.testing.assert_array_equal(found, STAYS[["age", "weight"]])


def test_what_only_resembles_a_footnote_is_not_passed_over(saved):
    assert rows(saved("ward,age\nEast,1\nSt Mary,2\nSt Anne,\n")) == 3
    assert rows(saved("age,ward\n1,East\n2,West\n4,\n")) == 3
    for text in "ward,age\n\nEast,1\n,,\nWard two\nWest,2\n", "ward,age\nEast,1\nWest,2\nNor":
        with pytest.raises(DataError, match="has 1 fields"):
            saved(text)


@pytest.mark.parametrize("count", [40, BATCH_ROWS + 1])
def test_a_level_named_total_may_be_the_last_row(count, workbook):
    frame = stays(count)[["cost", "ward"]].assign(hospital=np.arange(count) % 2)
    frame.loc[[0, count - 1], "ward"] = "Total"
    assert_fits(load(workbook(frame)), frame, "cost ~ ward")


def test_totals_are_found_under_decimal_commas_and_above_footnotes(saved):
    totals = STAYS[["age", "cost"]].sum().to_frame().T
    text = pd.concat([STAYS, totals]).to_csv(index=False, sep=";", decimal=",") + "Source: ours"
    with pytest.raises(DataError, match="looks like totals"):
        saved(text)
    assert rows(saved(text, totals_row="drop")) == len(STAYS)


def test_a_file_with_no_header_takes_names(saved, workbook):
    names, body = [*STAYS], CSV.split("\n", 1)[1]
    with pytest.raises(DataError, match=r"names = \["):
        saved(body, "stays.data")
    for text in body, body.replace(",", ", "), body.replace(",", " "), CSV:
        assert_fits(saved(text, "stays.data", names=names))
    assert_fits(saved("a,b,c,d,e,f,g\n" + body, names=names, header=1))
    assert_fits(load(workbook(header=False), names=names))
    with pytest.raises(DataError, match="has 7 fields, but `names` has 6"):
        saved(body, "stays.data", names=names[1:])
    with pytest.raises(DataError, match="has 7 columns, but `names` has 6"):
        load(workbook(header=False), names=names[1:])


def test_an_ending_may_be_in_capitals(saved):
    assert_fits(saved(gzip.compress(CSV.encode()), "STAYS.CSV.GZ"))
    assert name_of("STAYS.CSV.GZ") == "STAYS"


def assert_refused_as_a_frames_duration(dataset):
    causes = []
    for data in dataset, from_frame(STAYS.assign(age=pd.to_timedelta(STAYS.age, "h"))):
        with pytest.raises(DataError) as caught:
            fitted(data, formula="cost ~ age")
        causes.append(str(caught.value).partition("'age'")[2])
    assert causes[0] == causes[1] != ""


def test_a_workbooks_duration_is_no_factor(workbook):
    hours = pd.Series([timedelta(hours=int(age)) for age in STAYS.age], dtype=object)
    assert_refused_as_a_frames_duration(load(workbook(STAYS.assign(age=hours))))


def test_typed_numbers_are_not_read_by_the_decimal_setting(workbook):
    frame = STAYS.assign(weight=(STAYS.weight + 0.001).round(3))
    assert_fits(load(workbook(frame), decimal=","), frame)


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ('<c r="B3"><f>1+1</f><v/></c>', None),
        ('<c r="B3"><f t="shared" si="0">A1</f></c>', None),
        ('<c r="B3"><f>1+1</f><v>0</v></c>', None),  # XlsxWriter's stand-in
        ('<c r="B3"><f>4/2</f><v>2</v></c>', 2),
        ('<c r="B3"><f t="shared" si="0"/><v>2</v></c>', 2),
        ('<c r="B3" t="str"><f>""</f><v></v></c>', np.nan),
    ],
)
def test_a_formula_needs_its_stored_value(cell, value, workbook, tmp_path):
    old = '<c r="B3" t="n"><v>12345</v></c>'
    with (
        zipfile.ZipFile(workbook(B3=12345)) as source,
        zipfile.ZipFile(tmp_path / "formula.xlsx", "w") as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name).decode().replace(old, cell))
    if value is None:
        with pytest.raises(DataError, match="'weight' has formulas with no stored value"):
            load(tmp_path / "formula.xlsx")
    else:
        frame = STAYS.assign(weight=STAYS.weight.mask(STAYS.index == 1, value))
        assert_fits(load(tmp_path / "formula.xlsx"), frame)


CODED = STAYS.assign(ward=STAYS.ward.map(WARDS.index) + 1.0)
LABELS = {"ward": {1: "South", 2: "East", 3: "North", 9: "Refused"}, "age": {99: "Unknown"}}
FIRST = STAYS.index < 3


@pytest.mark.parametrize("suffix", ["sav", "zsav", "dta"])
def test_value_labels_and_declared_missing_values(suffix, tmp_path):
    path = tmp_path / f"stays.{suffix}"
    if suffix == "dta":
        frame = CODED.assign(age=STAYS.age.astype(object).mask(FIRST, "a"))
        options = {"missing_user_values": {"age": ["a"]}}
    else:
        frame = CODED.assign(age=STAYS.age.mask(FIRST, 99), ward=CODED.ward.mask(FIRST, 9))
        ranges = {"age": [{"lo": 98, "hi": 99}], "ward": [9]}
        options = {"missing_ranges": ranges, "compress": suffix == "zsav"}
    write = pyreadstat.write_dta if suffix == "dta" else pyreadstat.write_sav
    write(frame, path, variable_value_labels=LABELS, **options)
    assert_fits(load(path), STAYS.assign(ward=pd.Categorical(STAYS.ward, WARDS))[~FIRST])


def test_a_labelled_code_among_measurements_is_not_taken_for_one(tmp_path):
    frame, path = STAYS.assign(age=STAYS.age.mask(FIRST, 99)), tmp_path / "stays.sav"
    pyreadstat.write_sav(frame, path, variable_value_labels={"age": LABELS["age"]})
    with pytest.raises(DataError, match="'age'"):
        fitted(load(path), formula=FORMULA)
    assert_fits(load(path, missing=["Unknown"]), STAYS[~FIRST])
    assert_fits(load(path, missing=["99"]), STAYS[~FIRST & (STAYS.weight != 99)])


@pytest.mark.parametrize("suffix", ["sav", "dta", "xpt", "sas7bdat"])
def test_dates_codes_and_gaps_of_statistical_packages(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr("fedfit_client.data.readers.readstat._CELLS", 1)
    monkeypatch.setattr("fedfit_client.data.readers.readstat.BATCH_ROWS", 7)
    days = [date(2024, 1, 1) + timedelta(n) for n in range(len(STAYS))]
    frame = STAYS.assign(day=days, weight=STAYS.weight.mask(STAYS.index < 8))
    path = tmp_path / f"stays.{suffix}"
    getattr(pyreadstat, f"write_{suffix.replace('xpt', 'xport')}")(frame, path)
    assert_fits(load(path), frame)
    assert load(path).catalogue()["day"] == "date"
    assert fitted(load(path), formula="cost ~ age", where="day >= '2024-02-01'").rows == 29


@pytest.mark.parametrize(
    ("suffix", "shown", "count"),
    [
        ("dta", "%tdDD/NN/CCYY", 23_376),
        ("dta", "%tcCCYY-NN-DD_HH:MM", 23_376 * 86_400_000),
        ("sav", "EDATE10", (date(2024, 1, 1) - date(1582, 10, 14)).days * 86_400),
        ("sas7bdat", "MONYY7.", 23_376),
        ("xpt", "E8601DT19.", 23_376 * 86_400),
    ],
)
def test_a_date_is_one_in_any_display_format(suffix, shown, count, tmp_path):
    frame, path = STAYS.assign(day=np.where(FIRST, count, np.nan)), tmp_path / f"stays.{suffix}"
    write = getattr(pyreadstat, f"write_{suffix.replace('xpt', 'xport')}")
    write(frame, path, variable_format={"day": shown})
    assert fitted(load(path), formula="cost ~ age", where="day == '2024-01-01'").rows == 3


def test_sas_labels_come_from_the_catalogue_beside_the_data(tmp_path, monkeypatch):
    pyreadstat.write_sas7bdat(CODED, tmp_path / "stays.sas7bdat", variable_format={"ward": "WARDF"})
    (tmp_path / "formats.sas7bcat").touch()  # no library writes one
    catalogue = pyreadstat.metadata_container(value_labels={"WARDF": LABELS["ward"]})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda *_: ({}, catalogue))
    frame = STAYS.assign(ward=pd.Categorical(STAYS.ward, WARDS))
    assert_fits(load(tmp_path / "stays.sas7bdat"), frame)


def test_spss_hours_are_a_duration(tmp_path):
    frame = STAYS.assign(age=STAYS.age * 3600.0)
    pyreadstat.write_sav(frame, tmp_path / "stays.sav", variable_format={"age": "TIME8"})
    assert_refused_as_a_frames_duration(load(tmp_path / "stays.sav"))


def test_a_transport_file_holds_one_whole_data_set(saved, tmp_path):
    pyreadstat.write_xport(STAYS, tmp_path / "one.xpt")
    one = (tmp_path / "one.xpt").read_bytes()
    for wrong in one[:-100], one + one[240:]:
        with pytest.raises(DataError, match="cut short, or holds more"):
            saved(wrong, "wrong.xpt")


def test_statas_single_precision_and_pandas_labels(tmp_path):
    frame = STAYS.assign(dose=STAYS.stage / 10, ward=pd.Categorical(STAYS.ward, WARDS))
    frame.astype({"dose": "float32"}).to_stata(tmp_path / "stays.dta", write_index=False)
    dataset = load(tmp_path / "stays.dta")
    assert_fits(dataset, frame)
    assert fitted(dataset, formula="cost ~ age", where="dose == 0.1").rows == sum(STAYS.stage == 1)


def test_categoricals_in_parquet_are_the_frames_factors(tmp_path):
    frame = STAYS.assign(stage=pd.Categorical(STAYS.stage), ward=pd.Categorical(STAYS.ward, WARDS))
    frame.to_parquet(tmp_path / "pandas.parquet", row_group_size=2)
    assert_fits(load(tmp_path / "pandas.parquet"), frame, "cost ~ stage + ward")
    pl.from_pandas(STAYS).cast({"ward": pl.Enum(WARDS)}).write_parquet(tmp_path / "polars.parquet")
    assert_fits(load(tmp_path / "polars.parquet"), frame)


@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_a_partitioned_folder_is_the_table_that_was_written(writer, tmp_path):
    frame = STAYS.assign(ward=STAYS.ward.replace({"East": "E/W 1%"}).mask(FIRST))
    folder = tmp_path / "year=2020" / "stays"
    if writer == "pandas":
        frame.to_parquet(folder, partition_cols=["ward", "stage"])
    else:
        pl.from_pandas(frame).write_parquet(folder, partition_by=["ward", "stage"], mkdir=True)
    (folder / "_SUCCESS").touch()
    assert_fits(load(folder), frame, "cost ~ ward + stage")
    assert load(folder).catalogue().keys() == {*STAYS}
    STAYS.to_parquet(folder.with_suffix(".parquet"))
    assert load(folder.with_suffix(".parquet")).catalogue().keys() == {*STAYS}


def test_a_delta_table_is_refused_by_name(tmp_path):
    STAYS.to_parquet(tmp_path / "stays", partition_cols=["ward"])
    (tmp_path / "stays" / "_delta_log").mkdir()
    for folder in "stays", "stays/ward=East":
        with pytest.raises(DataError, match="Delta table"):
            load(tmp_path / folder)


def test_a_parquet_version_is_of_the_content(tmp_path):
    path, plain = tmp_path / "stays.parquet", {"compression": None, "use_dictionary": False}
    STAYS.to_parquet(path, **plain)
    dataset, status = load(path), path.stat()
    assert load(shutil.copyfile(path, tmp_path / "copy.parquet")).version == dataset.version
    os.utime(path, (0, 0))
    assert_fits(dataset)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    before = stamp(path)
    assert_fits(dataset)
    STAYS.assign(cost=STAYS.cost.to_numpy()[::-1]).to_parquet(path, **plain)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    assert load(path).version != dataset.version and stamp(path) != before
    with pytest.raises(DataError, match="changed"):
        fitted(dataset, formula=FORMULA)


def test_sqlite_in_wal_mode_in_a_read_only_folder(tmp_path, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "stays.db")) as database:
        database.execute("pragma journal_mode=wal")
        STAYS.to_sql("stays", database, index=False)
        assert_fits(load(tmp_path / "stays.db"))  # its rows are still in the log
    if os.geteuid() == 0:  # root writes anywhere
        monkeypatch.setattr(os, "access", lambda path, mode: False)
    tmp_path.chmod(0o555)
    try:
        assert_fits(load(tmp_path / "stays.db"))
        assert os.listdir(tmp_path) == ["stays.db"]
    finally:
        tmp_path.chmod(0o755)


def test_postgresql_in_sql_ascii_with_an_interval(saved):
    if not (url := os.environ.get("FEDFIT_TEST_POSTGRES")):
        pytest.skip("FEDFIT_TEST_POSTGRES names no PostgreSQL; .ci/postgres starts one")
    name, frame = f"d{secrets.token_hex(8)}", STAYS.replace({"South": "Süd"})
    own = f"{url.rpartition('/')[0]}/{name}"
    with sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT").connect() as db:
        db.exec_driver_sql(f"create database {name} encoding 'SQL_ASCII' template template0")
        try:
            for table, encoding in ("new", "utf8"), ("old", "win1252"):
                engine = sa.create_engine(
                    f"{own}?client_encoding={encoding}", poolclass=sa.NullPool
                )
                frame.to_sql(table, engine, index=False)
            source = f'url = "{own}"', "s.toml"
            assert_fits(saved(*source, table="new"), frame)
            assert_fits(saved(*source, table="old", encoding="cp1252"), frame)
            with pytest.raises(DataError, match="set encoding"):
                saved(*source, table="old")
            query = "select cost, age * interval '1 hour' as age from new"
            assert_refused_as_a_frames_duration(saved(*source, query=query))
        finally:
            db.exec_driver_sql(f"drop database {name} with (force)")


def test_more_arrays_of_an_archive_are_columns(tmp_path):
    more = {name: STAYS[name].to_numpy(str) for name in ("ward", "hospital")}
    more |= {"patient": np.arange(60) // 2, "about": ["age", "weight"], "odd": np.full(60, None)}
    np.savez(tmp_path / "stays.npz", X=STAYS[["age", "weight"]], y=STAYS.cost, **more)
    dataset = load(tmp_path / "stays.npz")
    frame = STAYS.rename(columns={"cost": "y", "age": "x0", "weight": "x1"})
    assert_fits(dataset, frame, "y ~ x0 + x1 + ward")
    plain = smf.ols("y ~ x0 + x1", frame).fit()
    for split_by in None, "hospital":
        model = fedfit.fit({"loss": "squared"}, tmp_path / "stays.npz", split_by=split_by)
        assert model.predict(tmp_path / "stays.npz") == pytest.approx(plain.fittedvalues)
    design = dataset.restrict(None, "patient").design(Plan(study={}))
    assert len(set(design.patients)) == 30
    with pytest.raises(DataError, match="only some columns of X"):
        fitted(dataset, policy=Policy(columns=("y", "x0")))
