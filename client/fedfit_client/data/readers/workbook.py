"""Excel and OpenDocument workbooks."""

from functools import partial
from itertools import islice

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetVisibleEnum,
)

from fedfit_client.data.export import BATCH_ROWS, Export
from fedfit_client.data.readers import grid, header
from fedfit_client.data.source import Source, setting
from fedfit_common.errors import DataError
from fedfit_common.labels import listing

MAX_CELLS = 10**8


def read(source: Source) -> Export:
    try:
        with CalamineWorkbook.from_path(str(source.path)) as workbook:
            merges = not str(source.path).lower().endswith(".ods")  # the library has none there
            sheet = _sheet(workbook, source.sheet, merges)
    except CalamineError as error:
        raise DataError(f"it cannot be read as a workbook: {error}") from None
    if sheet.end and (sheet.end[0] + 1) * (sheet.end[1] + 1) > MAX_CELLS:
        raise DataError(f"the sheet spans more than {MAX_CELLS:,} cells; save it as CSV")
    rows = sheet.to_python(skip_empty_area=False)
    first = islice(rows, source.header or header.SAMPLE)
    top = [[grid.as_text(cell) for cell in row] for row in first]
    if (index := header.find(top, source)) is None:
        raise header.not_found(top)
    for (top_row, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
        if top_row > index and left < len(top[index]):  # merged downwards: it holds for each row
            for row in rows[top_row + 1 : bottom + 1]:
                row[left] = rows[top_row][left]
    starts = range(index + 1, len(rows), BATCH_ROWS)
    batches = (
        grid.text_batch(rows[start : start + BATCH_ROWS], source.decimal) for start in starts
    )
    return Export(top[index], grid.data_rows(batches), may_have_totals=True)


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
