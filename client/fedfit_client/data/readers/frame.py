"""A data frame in this process: pandas, Polars, Arrow, or a dict of columns."""

import re
import sys

import pyarrow as pa

from fedfit_client.data.export import BATCH_ROWS, Export
from fedfit_common.errors import DataError


def read(frame: object) -> Export:
    try:
        table = pa.table(_plain(frame))
        table = table.select(usable_columns(table.schema))
    except (pa.ArrowException, TypeError, ValueError, KeyError) as error:
        cause = (
            f"this {type(frame).__name__} cannot be read as a table, whose columns each have "
            "one type and a name of their own"
        )
        raise DataError(cause, "; ".join(map(str, error.args))) from None
    batches = table.to_batches(4 * BATCH_ROWS)
    declared = factors(batches[0]) if batches else {}
    return Export(table.column_names, batches, factors=declared, in_memory=True)


def usable_columns(schema: pa.Schema) -> list[str]:
    """Those that hold single values and are not the index that pandas adds."""
    return [
        field.name
        for field in schema
        if not re.search("list|struct|map|union|binary|extension", str(field.type))
        and not field.name.startswith("__index_level_")
    ]


def factors(batch: pa.RecordBatch) -> dict[str, list[str]]:
    """The columns that are declared factors, with their levels where those have an order."""
    described = (batch.schema.pandas_metadata or {}).get("columns", [])
    found = {str(c["name"]): list[str]() for c in described if c["pandas_type"] == "categorical"}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if pa.types.is_dictionary(column.type):
            has_order = column.type.ordered or name in found
            found[name] = [*map(str, column.dictionary.to_pylist())] if has_order else []
    return found


def _plain(frame: object) -> object:
    """pandas allows any objects as names, cells and categories, as pd.cut's intervals are."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(frame, pandas.DataFrame):
        return frame
    plain = frame.rename(columns=str)
    for place, (_, column) in enumerate(frame.items()):
        if column.dtype == "category":
            plain.isetitem(place, column.cat.rename_categories(str))
        elif column.dtype == object:
            plain.isetitem(place, column.astype("string"))
    return plain
