"""What the server must not forget: runs with their rounds, sites and tokens."""

import sqlite3

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, create_engine, event, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.pool import ConnectionPoolEntry

from fedfit_common.errors import ServerError
from fedfit_common.service.files import keep_whole
from fedfit_server.service.store.claim import claim
from fedfit_server.service.store.run_store import RunStore
from fedfit_server.service.store.site_store import SiteStore
from fedfit_server.service.store.token_store import TokenStore


class Store:
    """Opening a store brings its tables up to date. Only one at a time is open `alone`."""

    def __init__(self, url: str | URL, alone: bool = False) -> None:
        try:
            url = make_url(url)
            # Parameters would put the sites' tokens into error messages.
            self.engine = create_engine(url, hide_parameters=True, pool_pre_ping=True)
        except ArgumentError:
            raise ServerError("the database URL must look like postgresql://HOST/NAME") from None
        except ImportError as error:
            raise ServerError(f"{error}; for PostgreSQL, add fedfit's postgres extra") from None
        if url.get_backend_name() == "sqlite":
            event.listen(self.engine, "connect", _tune_sqlite)
            event.listen(self.engine, "begin", lambda c: c.exec_driver_sql("BEGIN"))
        elif alone:
            claim(self.engine)
        try:
            self._migrate()
        except DBAPIError as error:
            raise ServerError(f"cannot open the database {url}: {error.orig}") from None
        except CommandError as error:
            raise ServerError(f"a newer fedfit wrote the database {url}: {error}") from None
        self.runs = RunStore(self.engine)
        self.sites = SiteStore(self.engine)
        self.tokens = TokenStore(self.engine)

    def ping(self) -> None:
        with self.engine.connect() as connection:
            connection.execute(select(1))

    def close(self) -> None:
        self.engine.dispose()

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", "fedfit_server.service.store:migrations")
        with self.engine.begin() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")


def _tune_sqlite(connection: sqlite3.Connection, _: ConnectionPoolEntry) -> None:
    # The driver would leave DDL outside transactions, and a crash could leave half a migration.
    connection.isolation_level = None
    connection.execute("PRAGMA busy_timeout = 30000")
    keep_whole(connection)
