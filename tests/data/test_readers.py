import gzip
import os
import secrets
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

from fedfit_client.data.loading import from_frame, load, stamp
from fedfit_common.errors import DataError
from fedfit_common.study.plan import Plan
from tests.data.helpers import coefficients, design_frame, fitted, stays

FORMULA = "cost ~ age + weight + ward + smoker"
STAYS = stays(40).assign(
    weight=lambda frame: frame.weight.mask(frame.index == 3),
    smoker=lambda frame: frame.smoker == "Yes",
)
CSV = STAYS.to_csv(index=False)
HEADER, BODY = CSV.split("\n", 1)


@pytest.fixture(scope="module")
def expected():
    frame = STAYS.dropna()
    x = [np.ones(len(frame)), frame.age, frame.weight, frame.ward == "North"]
    x += [frame.ward == "South", frame.smoker]
    names = ["Intercept", "age", "weight", "ward[T.North]", "ward[T.South]", "smoker[T.True]"]
    return pytest.approx(dict(zip(names, np.linalg.lstsq(np.c_[*x], frame.cost)[0], strict=True)))


def grouped(style):
    return STAYS.assign(cost=[style(f"{cost:,.2f}") for cost in STAYS.cost])


TEXTS = {
    "plain": CSV,
    "semicolons and decimal commas": STAYS.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": STAYS.to_csv(index=False, decimal=","),
    "tabs": STAYS.to_csv(index=False, sep="\t"),
    "byte-order mark": "\ufeff" + CSV,
    "windows": CSV.replace("\n", "\r\n"),
    "old mac": CSV.replace("\n", "\r"),
    "title": "Stays, by ward\n\n" + CSV,
    "padded title": "Stays,,,,,\nExported:,2024-01-01,,,,\n,,,,,\n" + CSV,
    "group header": "Patient,,Care,,,Money\n" + CSV,
    "sep line": "sep=|\n" + CSV.replace(",", "|"),
    "empty rows": CSV.replace("\n", "\n\n  \n,,,,,\n", 5) + "\n,,\n",
    "padded headers": HEADER.upper().replace(",", " , ") + "\n" + BODY,
    "padded cells": CSV.replace(",", ", "),
    "trailing separator": CSV.replace("\n", ",\n"),
    "pandas index": STAYS.to_csv(),
    "r spelling": STAYS.to_csv(index=False, na_rep="NA").replace("True", "TRUE"),
    "thousands commas": grouped(str).to_csv(index=False),
    "thousands points": grouped(lambda s: s.translate({44: ".", 46: ","})).to_csv(sep=";"),
    "thousands spaces": grouped(lambda s: s.replace(",", "\u202f")).to_csv(index=False),
}


@pytest.mark.parametrize("variant", TEXTS)
def test_every_way_of_saving_text_gives_the_same_fit(variant, saved, expected):
    assert coefficients(saved(TEXTS[variant]), formula=FORMULA) == expected


def test_other_formats_give_the_same_fit(tmp_path, saved, expected):
    with pd.ExcelWriter(tmp_path / "stays.xlsx") as book:
        pd.DataFrame({"Read me": ["Exported for the study"]}).to_excel(
            book, sheet_name="a", index=False
        )
        STAYS.to_excel(book, sheet_name="b", index=False, startrow=3, startcol=1)
        book.sheets["b"]["A1"] = "Stays"
    STAYS.astype({"ward": "category"}).to_parquet(tmp_path / "stays.parquet", row_group_size=7)
    STAYS.to_parquet(tmp_path / "parts", partition_cols=["ward"])
    with closing(sqlite3.connect(tmp_path / "stays.db")) as database:
        STAYS.astype({"smoker": str}).to_sql("all stays", database, index=False)
    query = """path = "stays.db"\nquery = "select * from 'all stays' where ward not like '%:x'" """
    datasets = [load(tmp_path / n) for n in ("stays.xlsx", "stays.parquet", "parts", "stays.db")]
    datasets += [
        saved(query, "query.toml"),
        saved(gzip.compress(CSV.encode()), "stays.csv.gz"),
        saved(CSV.encode("utf-16"), encoding="utf-16"),
        from_frame(STAYS.set_index(STAYS.index * 3)),
        from_frame(pl.from_pandas(STAYS)),
    ]
    for dataset in datasets:
        assert coefficients(dataset, formula="cost ~ . - stage") == expected


def test_postgresql(saved, expected):
    if not (url := os.environ.get("FEDFIT_TEST_POSTGRES")):
        pytest.skip("FEDFIT_TEST_POSTGRES names no PostgreSQL; .ci/postgres starts one")
    engine, table = sa.create_engine(url, poolclass=sa.NullPool), f"t{secrets.token_hex(8)}"
    STAYS.to_sql(table, engine, index=False, dtype={"cost": sa.Numeric})
    try:
        for line in f'table = "public.{table}"', f'query = "select * from {table} where 3%2=1"':
            assert (
                coefficients(saved(f'url = "{url}"\n{line}', "s.toml"), formula=FORMULA) == expected
            )
        with pytest.raises(DataError, match="database cannot be read"):
            saved(f'url = "{url}"\nquery = "delete from {table} returning *"', "s.toml")
        assert len(pd.read_sql_table(table, engine)) == len(STAYS)
    finally:
        sa.Table(table, sa.MetaData()).drop(engine)


def test_a_query_cannot_change_a_sqlite_file(tmp_path):
    with closing(sqlite3.connect(tmp_path / "stays.db")) as database:
        STAYS.to_sql("stays", database)
    with pytest.raises(DataError) as caught:
        load(tmp_path / "stays.db", query="delete from stays returning *")
    assert "readonly" in caught.value.private


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("y;x\n1;1.234\n2;987\n", "'x' has numbers whose decimal mark is unclear"),
        ('y,x\n1.5,"1,234"\n2,987\n', "'x' has numbers whose decimal mark is unclear"),
        ("y;x\n1,5;1.234\n2;987\n", "'x' has numbers whose decimal mark is unclear"),
        ("y;x\n1;1,5\n2;2.5\n", "'x' has numbers whose decimal mark is unclear"),
        ("y,x\n1,5\n2,<3\n3,7\n", "'x' has cells that are not plain numbers"),
        ("y,x\n1,71 kg\n2,80 kg\n", "'x' has cells that are not plain numbers"),
        ("y,x\n1,01/02/2024\n2,03/02/2024\n", "'x' has dates in which day and month"),
        ("y,x\n1,2024-02-01\n2,2024-02-03\n", "'x' holds dates"),
        ("y,x\n1,5\ny,x\n2,6\n", "'y' has cells that are not plain numbers"),
        ("y,x,x\n1,2,3\n", "2 columns are named 'x'"),
        ("y,x\n1,2\n3,4,5\n6,7\n", "row 3 has 3 fields, but the header has 2"),
        ('y,x\n1,"a\n2,b\n3,c\n', "a quote in column 'x' is left open"),
        ("y,x,z\n1,2,a\n3,5,b\n4,7,Total\n", "looks like totals"),
        ("y,x,z\n1,2,a\n3,5,b\n4,7,\n", "looks like totals"),
        ("y,x\n1,é\n".encode("cp1252"), "not UTF-8 text"),
        (b"y,x\n" + b"1,a\n" * 5000 + b"1,\xe9\n", "not UTF-8 text"),
        ("1,2\n3,4\n", "no row names the columns"),
        ("Ann,34,No\nBo,51,Yes\n", "no row names the columns"),
        ("y,x\n", "no data rows"),
        ("y,x", "no data rows"),
        ("", "it is empty"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_doubt_is_an_error_that_names_the_file_and_the_cause(text, cause, saved):
    with pytest.raises(DataError, match=f"stays.csv: .*{cause}"):
        fitted(saved(text), formula="y ~ x")


@pytest.mark.parametrize(
    ("text", "options", "x"),
    [
        ("y;x\n1;1.234\n2;987\n", {"decimal": ","}, [1234, 987]),
        ("y;x\n1;1.234\n2;987\n", {"decimal": "."}, [1.234, 987]),
        ("y;x\n1,5;1,234\n2;−2,345\n", {}, [1.234, -2.345]),
        ("y,x\n1,1.234\n2,987\n", {}, [1.234, 987]),
        ("y,x,z\n1,2,a\n3,5,b\n4,7,Total\n", {"totals_row": "drop"}, [2, 5]),
        ("y,x,z\n1,2,Total\n3,5,Partial\n9,9,Total\n", {}, [2, 5, 9]),
        ("y,x\n1,-99\n2,5\n3,6\n", {"missing": ["-99"]}, [5, 6]),
        ("a,b\ny,x\n1,2\n3,4\n", {"header": 2}, [2, 4]),
        ('y,x,z\n1,2,"two\nlines"\n3,4,"a, b"\n', {}, [2, 4]),
    ],
)
def test_settings_and_context_settle_doubt(text, options, x, saved):
    assert list(design_frame(saved(text, **options), formula="y ~ x").x) == x


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Stays, by ward\n\ny,x\n1,2\n2,3\n", "y x"),
        ("Export, hospital A, ward B, final\ny,x,z\n1,2,3\n2,3,4\n", "y x z"),
        ("# made on day, month, 3\ny,x\n1,2\n2,3\n", "y x"),
        ("Rows,2\ny,x,z\n1,2,3\n2,3,4\n", "y x z"),
        ("id,2019,2020\na,1,2\nb,3,4\n", "id 2019 2020"),
        (",y,x\na,p,b\n\nc,q,d\n", "y x"),
        ("g,h,\na,b,\nc,d,check this\n", "g h"),
        ("weight, kg;height, cm\n71,5;180,2\n", "weight, kg height, cm"),
        ('y,x\n1,"' + "a" * 200_000 + '"\n2,b\n', "y x"),
    ],
    ids=lambda value: value[:20],
)
def test_the_header_is_found(text, names, saved):
    assert " ".join(saved(text).catalogue()) == names


def test_a_gap_in_a_single_column_keeps_its_place(saved):
    plan = Plan(study={"formula": "y ~ x"})
    np.testing.assert_array_equal(saved('x\n1,5\n""\n3\n').new_rows(plan).x, [[1.5], [np.nan], [3]])


def test_a_column_is_judged_on_all_its_chunks(saved):
    many = "y;x;z\n" + "1;1.250;7\n" * 250_000
    dataset = saved(many + "2;1.000,5;late\n")
    assert len(dataset.table.parts) > 2
    assert dataset.catalogue() == {"y": "number", "x": "number", "z": "mixed"}
    frame = design_frame(dataset, formula="y ~ x + C(z)")
    assert frame.iloc[[0, -1]].to_numpy().tolist() == [[1250, 0], [1000.5, 1]]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(st.decimals(-(10**7), 10**7, places=3).map(float), min_size=1, max_size=5),
    st.sampled_from([",", ";", "\t"]),
    st.sampled_from([".", ","]),
)
def test_numbers_are_read_right_or_not_at_all(tmp_path_factory, values, delimiter, decimal):
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    pd.DataFrame({"y": 1, "x": values}).to_csv(path, sep=delimiter, decimal=decimal, index=False)
    dataset = load(path)
    if dataset.catalogue()["x"] == "ambiguous":
        dataset = load(path, decimal=decimal)
    np.testing.assert_allclose(design_frame(dataset, formula="y ~ x").x, values, atol=1e-8)


def test_workbook_sheets_and_merged_cells(tmp_path):
    book = openpyxl.Workbook()
    for sheet in book.active, book.create_sheet("2024"):
        for row in ["ward", "y"], ["East", 1], [None, 2], ["West", 5]:
            sheet.append(row)
    book["2024"].merge_cells("A2:A3")
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(DataError, match=r"set sheet .* 'Sheet', '2024'"):
        load(tmp_path / "book.xlsx")
    frame = design_frame(load(tmp_path / "book.xlsx", sheet="2024"), formula="y ~ ward")
    assert list(frame["ward[T.West]"]) == [0, 0, 1]


@pytest.mark.parametrize(
    "name", ["x.xlsx", "x.parquet", "x.db", "x.npz", "x.gz", "x.toml", "x.sav"]
)
def test_a_damaged_or_unknown_file_is_named(name, saved):
    with pytest.raises(DataError, match=f"^{name}: "):
        saved(b"\x80 not what its name says" * 20, name)


def test_a_setting_that_would_do_nothing_is_refused(saved):
    with pytest.raises(DataError, match="no use for the setting 'scheduler'"):
        saved(CSV, scheduler="tcp://127.0.0.1:1")


def test_npz(tmp_path):
    x = np.random.default_rng(0).integers(0, 9, (30, 2))
    np.savez(tmp_path / "ok.npz", X=x, y=(x @ [[2], [3]] + 1).astype(np.float32))
    assert coefficients(load(tmp_path / "ok.npz")) == pytest.approx(
        {"Intercept": 1, "x0": 2, "x1": 3}
    )
    with pytest.raises(DataError, match="no named columns"):
        fitted(load(tmp_path / "ok.npz"), formula="y ~ x")
    for arrays, cause in [
        ({"X": x.astype(object), "y": x[:, 0]}, "numeric arrays"),
        ({"X": x.astype(str), "y": x[:, 0]}, "not real numbers"),
        ({"X": np.where(x > 7, np.nan, x), "y": x[:, 0]}, "X holds NaN"),
        ({"X": x, "y": x[1:, 0]}, "one number for each row"),
        ({"X": x[:, 0], "y": x[:, 0]}, "array X of shape"),
    ]:
        np.savez(tmp_path / "bad.npz", **arrays)
        with pytest.raises(DataError, match=f"bad.npz: .*{cause}"):
            load(tmp_path / "bad.npz")


@pytest.mark.parametrize("read", [load, stamp])
def test_a_study_given_as_data_is_named(tmp_path, read):
    (tmp_path / "study.toml").write_text(f'formula = "{FORMULA}"')
    with pytest.raises(DataError, match=r"study\.toml: its reading settings are wrong"):
        read(tmp_path / "study.toml")


def test_a_changed_file_never_reaches_a_loaded_data_set(tmp_path, saved, expected):
    text, before = saved(CSV), stamp(tmp_path / "stays.csv")
    assert saved(CSV).version == text.version != saved(CSV.replace("East", "West")).version
    assert stamp(tmp_path / "stays.csv") != before
    assert coefficients(text, formula=FORMULA) == expected
    STAYS.to_parquet(tmp_path / "stays.parquet")
    lazy = load(tmp_path / "stays.parquet")
    STAYS[:20].to_parquet(tmp_path / "stays.parquet")
    with pytest.raises(DataError, match="changed"):
        fitted(lazy, formula=FORMULA)


def test_reading_text_imports_neither_pandas_nor_scipy(tmp_path):
    (tmp_path / "stays.csv").write_text(TEXTS["semicolons and decimal commas"])
    script = (
        "import sys; from fedfit_client.data.loading import load;"
        "from fedfit_common.study.plan import Plan;"
        "plan = Plan(study={'formula': 'cost ~ weight', 'where': 'ward != \"East\"'});"
        "load('stays.csv').split('stage')['1'].design(plan);"
        "print({'pandas', 'scipy', 'sqlalchemy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"set()\n"
