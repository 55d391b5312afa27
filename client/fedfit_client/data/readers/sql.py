"""A table or query of SQLite or PostgreSQL, named by the steward and read once."""

import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from fedfit_client.data.export import BATCH_ROWS, Export
from fedfit_client.data.readers import grid
from fedfit_client.data.source import Source, file_stamp, setting
from fedfit_common.errors import DataError
from fedfit_common.labels import listing

_CAUSES = {
    "invalid byte sequence": "its text is in another encoding; " + setting("encoding"),
    "unable to open database": "it cannot be opened; beside a -wal file, SQLite needs a -shm "
    "file or the right to write in the folder",
}


def read(source: Source) -> Export:
    stream = _names_then_batches(source)
    return Export(next(stream), stream)


def _names_then_batches(source: Source) -> Iterator[Any]:
    # With no log to share, and no right to make one, SQLite reads a WAL file only without locks.
    path = source.path and source.path.resolve()
    stamp = file_stamp(path) if path and _needs_a_log(path) else None
    try:
        with (_sqlite(path, bool(stamp)) if path else _postgresql(source)).connect() as connection:
            connection.execution_options(stream_results=True, no_parameters=True)
            result = connection.exec_driver_sql(source.query or _select(connection, source.table))
            yield list(result.keys())
            yield from (grid.text_batch(r, source.decimal) for r in result.partitions(BATCH_ROWS))
    except sa.exc.SQLAlchemyError as error:
        detail = str(getattr(error, "orig", error)).strip()
        causes = (cause for sign, cause in _CAUSES.items() if sign in detail)
        raise DataError(next(causes, "the database cannot be read"), detail) from None
    except ModuleNotFoundError:
        raise DataError("PostgreSQL needs, in fedfit's clone: pip install '.[postgres]'") from None
    if path and stamp not in (None, file_stamp(path)):
        raise DataError("it changed while it was read; try again")


def _needs_a_log(path: Path) -> bool:
    with path.open("rb") as file:
        in_wal_mode = file.read(20).endswith(b"\2\2")
    return in_wal_mode and not os.path.exists(f"{path}-wal") and not os.access(path.parent, os.W_OK)


def _sqlite(path: Path, immutable: bool) -> sa.Engine:
    uri = f"{path.as_uri()}?mode=ro&immutable={immutable:d}"
    return sa.create_engine(
        "sqlite://", creator=lambda: sqlite3.connect(uri, uri=True), poolclass=sa.NullPool
    )


def _postgresql(source: Source) -> sa.Engine:
    url = sa.make_url(source.url.get_secret_value() if source.url else "")
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise DataError("url starts with postgresql://; for a SQLite file, set path")
    # A SQL_ASCII database does not know its own encoding.
    query = {"client_encoding": source.encoding.replace("cp", "win"), **url.query}
    return sa.create_engine(
        url.set(drivername="postgresql+psycopg", query=query),
        poolclass=sa.NullPool,
        execution_options={"postgresql_readonly": True},
    )


def _select(connection: sa.Connection, table: str | None) -> str:
    if table is None:
        tables = sa.inspect(connection).get_table_names()
        if len(tables) != 1:
            raise DataError(f"{setting('table or query')}; the tables are {listing(tables)}")
        [table] = tables
    schema, _, table = table.rpartition(".")
    everything = sa.select(sa.text("*")).select_from(sa.table(table, schema=schema or None))
    return str(everything.compile(connection))
