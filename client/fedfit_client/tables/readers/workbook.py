"""Excel and OpenDocument workbooks."""

from itertools import islice

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from fedfit_client.tables.readers import grid
from fedfit_client.tables.source import Source, setting
from fedfit_client.tables.storage import store
from fedfit_client.tables.table import Table
from fedfit_common.errors import DataError
from fedfit_common.labels import listing


def read(name: str, source: Source) -> Table:
    try:
        with CalamineWorkbook.from_path(str(source.path)) as workbook:
            rows = _sheet(workbook, source.sheet).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise DataError(f"it cannot be read as a workbook: {error}") from None
    first = islice(rows, source.header or grid.HEADER_WITHIN)
    top = [[grid.as_text(cell) for cell in row] for row in first]
    index = grid.header_row(top, source)
    starts = range(index + 1, len(rows), grid.BATCH_ROWS)
    batches = (grid.text_batch(rows[start : start + grid.BATCH_ROWS]) for start in starts)
    parts, digest = store(grid.data_rows(batches, source))
    return Table.of(name, parts, grid.column_names(top[index]), source, digest)


def _sheet(workbook: CalamineWorkbook, name: str | None) -> CalamineSheet:
    if name in workbook.sheet_names:
        return workbook.get_sheet_by_name(str(name))
    shown = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    filled = [sheet for sheet in map(workbook.get_sheet_by_name, shown) if sheet.start]
    if not filled:
        raise DataError("it is empty")
    if name is None and len(filled) == 1:
        return filled[0]
    raise DataError(f"{setting('sheet')} to one of {listing(sheet.name for sheet in filled)}")
