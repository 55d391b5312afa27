"""A data frame in this process: pandas, Polars, Arrow, or a dict of columns."""

import sys

import pyarrow as pa

from fedfit_client.data import cells
from fedfit_client.data.readers import grid
from fedfit_client.data.source import Source
from fedfit_client.data.storage import store
from fedfit_client.data.table import Table
from fedfit_common.errors import DataError
from fedfit_common.labels import clean, label


def read(name: str, frame: object) -> Table:
    source = Source()
    try:
        arrow = pa.table(_plain(frame))
        names = cells.usable_columns(arrow.schema)
        batches = arrow.select(list(names)).to_batches(4 * grid.BATCH_ROWS)
        tidy = [grid.tidy_batch(batch, source) for batch in batches if len(batch)]
    except (pa.ArrowException, TypeError, ValueError) as error:
        cause = (
            f"this {type(frame).__name__} cannot be read as a table, whose columns each have "
            "one type and a name of their own"
        )
        raise DataError(cause, "; ".join(map(str, error.args))) from None
    parts, digest = store(tidy, memory=sys.maxsize)
    columns, categorical = grid.column_names([*names.values()]), cells.categorical(arrow.schema)
    for field, column in zip(arrow.schema, arrow.columns, strict=True):
        if pa.types.is_dictionary(field.type) and field.type.ordered and column.num_chunks:
            levels = column.chunk(0).dictionary.to_pylist()
            categorical[clean(field.name)] = [label(str(level)) for level in levels]
    return Table.of(name, parts, columns, source, digest, categorical=categorical)


def _plain(frame: object) -> object:
    """pandas allows any objects as names, cells and categories, as pd.cut's intervals are."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(frame, pandas.DataFrame):
        return frame
    plain = frame.rename(columns=str)
    for place, (_, column) in enumerate(frame.items()):
        if column.dtype == "category":
            plain.isetitem(place, column.cat.rename_categories(str).cat.as_ordered())
        elif column.dtype == object:
            plain.isetitem(place, column.astype("string"))
    return plain
