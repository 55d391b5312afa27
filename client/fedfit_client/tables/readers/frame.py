"""A data frame in this process: pandas, Polars, Arrow, or a dict of columns."""

import sys

import pyarrow as pa

from fedfit_client.tables import cells
from fedfit_client.tables.readers import grid
from fedfit_client.tables.source import Source
from fedfit_client.tables.storage import store
from fedfit_client.tables.table import Table
from fedfit_common.errors import DataError


def read(name: str, frame: object) -> Table:
    source = Source()
    try:
        arrow = pa.table(frame)
        names = cells.usable_columns(arrow.schema)
        batches = arrow.select(list(names)).to_batches(4 * grid.BATCH_ROWS)
        tidy = [grid.tidy_batch(batch, source) for batch in batches if len(batch)]
    except (pa.ArrowException, TypeError, ValueError) as error:
        cause = "it is not a table whose columns each have one type and a name of their own"
        raise DataError(cause, "; ".join(map(str, error.args))) from None
    parts, digest = store(tidy, memory=sys.maxsize)
    return Table.of(name, parts, grid.column_names(list(names.values())), source, digest)
