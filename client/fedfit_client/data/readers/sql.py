"""A table or query of SQLite or PostgreSQL, named by the steward and read once."""

import sqlite3

import sqlalchemy as sa

from fedfit_client.data.readers import grid
from fedfit_client.data.source import Source, setting
from fedfit_client.data.storage import store
from fedfit_client.data.table import Table
from fedfit_common.errors import DataError
from fedfit_common.labels import listing


def read(name: str, source: Source) -> Table:
    try:
        with _engine(source).connect() as connection:
            connection.execution_options(stream_results=True, no_parameters=True)
            result = connection.exec_driver_sql(source.query or _select(connection, source.table))
            names = grid.column_names(list(result.keys()))
            batches = map(grid.text_batch, result.partitions(grid.BATCH_ROWS))
            parts, digest = store(grid.tidy_batch(batch, source) for batch in batches)
    except sa.exc.SQLAlchemyError as error:
        cause = str(getattr(error, "orig", error)).strip()
        raise DataError("the database cannot be read", cause) from None
    except ModuleNotFoundError:
        raise DataError("PostgreSQL needs, in fedfit's clone: pip install '.[postgres]'") from None
    return Table.of(name, parts, names, source, digest)


def _engine(source: Source) -> sa.Engine:
    """Read-only, whatever the query says."""
    if source.path is not None:
        uri = f"{source.path.resolve().as_uri()}?mode=ro"
        return sa.create_engine(
            "sqlite://", creator=lambda: sqlite3.connect(uri, uri=True), poolclass=sa.NullPool
        )
    url = sa.make_url(source.url.get_secret_value() if source.url else "")
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise DataError("url starts with postgresql://; for a SQLite file, set path")
    return sa.create_engine(
        url.set(drivername="postgresql+psycopg"),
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
