"""Excel and OpenDocument workbooks."""

import posixpath
import re
from functools import partial, reduce
from itertools import batched
from pathlib import Path
from xml.etree.ElementTree import fromstring
from zipfile import ZipFile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from fedfit_client.data.export import BATCH_ROWS, Export
from fedfit_client.data.readers import grid, header
from fedfit_client.data.source import Source, setting
from fedfit_common.errors import DataError
from fedfit_common.labels import listing

MAX_CELLS = 10**8

_FORMULA = re.compile(
    rb'c r="([A-Z]+)(\d+)"([^>]*)>\s*<(?:\w+:)?f\b[^>]*?(?:/>|>[^>]*>)\s*(?:<(?:\w+:)?v>([^<]*))?'
)


def read(source: Source) -> Export:
    assert source.path is not None
    try:
        with CalamineWorkbook.from_path(str(source.path)) as workbook:
            merges = not str(source.path).lower().endswith(".ods")  # the library has none there
            sheet = _sheet(workbook, source.sheet, merges)
    except CalamineError as error:
        raise DataError(f"it cannot be read as a workbook: {error}") from None
    if sheet.end and (sheet.end[0] + 1) * (sheet.end[1] + 1) > MAX_CELLS:
        raise DataError(f"the sheet spans more than {MAX_CELLS:,} cells; save it as CSV")
    rows = sheet.to_python(skip_empty_area=False)
    top = [[grid.as_text(cell) for cell in row] for row in rows[: header.sample(source)]]
    if (found := header.find(top, source)) is None:
        raise header.not_found(top)
    names, start = found
    if len(names) != len(rows[0]):
        raise DataError(f"the sheet has {len(rows[0])} columns, but `names` has {len(names)}")
    if unset := _formula_without_value(source.path, sheet.name, names, start):
        raise DataError(
            f"column {unset[0]!r} has formulas with no stored value; "
            "open the workbook in a spreadsheet program and save it",
            f"The first is in cell {unset[1]}.",
        )
    for (top_row, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
        if top_row >= start and left < len(names):  # merged downwards: it holds for each row
            for row in rows[top_row + 1 : bottom + 1]:
                row[left] = rows[top_row][left]
    batches = (
        grid.text_batch(some, source.decimal)
        for some in batched(rows[start:], BATCH_ROWS, strict=False)
    )
    return Export(names, grid.data_rows(batches), may_have_totals=True)


def _sheet(workbook: CalamineWorkbook, name: str | None, merges: bool) -> CalamineSheet:
    get = partial(workbook.get_sheet_by_name, load_merged_cells=merges)
    if name in workbook.sheet_names:
        return get(str(name))
    shown = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    filled = [sheet for sheet in map(get, shown) if sheet.start]
    if not filled:
        raise DataError("it is empty")
    tables = [sheet for sheet in filled if min(sheet.height, sheet.width) > 1] or filled
    if name is None and len(tables) == 1:  # a sheet with one row or column holds notes
        return tables[0]
    raise DataError(f"{setting('sheet')} to one of {listing(sheet.name for sheet in filled)}")


def _formula_without_value(
    path: Path, sheet: str, names: header.Row, start: int
) -> tuple[str, str] | None:
    """Its column and cell. Libraries write no value, or 0 for all, and calamine cannot tell."""
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return None
    with ZipFile(path) as archive:
        book = fromstring(archive.read("xl/workbook.xml"))
        [entry] = (e for e in book.iterfind(".//{*}sheet") if e.get("name") == sheet)
        links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        [link] = (e for e in links if e.get("Id") in [v for k, v in entry.items() if "}id" in k])
        xml = archive.read(posixpath.join("/xl", link.attrib["Target"])[1:])
    cells = _FORMULA.findall(xml) if b"f>" in xml else []
    pending = book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    zeros = pending and all(value == b"0" for *_, value in cells)
    for letters, row, attributes, value in cells:
        place = reduce(lambda total, letter: 26 * total + letter - 64, letters, 0) - 1
        lacks = zeros or not (value or b'"str"' in attributes)  # "str" may be the result ""
        if lacks and int(row) > start and (name := "".join(names[place : place + 1])):
            return name, (letters + row).decode()
    return None
