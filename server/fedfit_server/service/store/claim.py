"""Keeps a second server off a PostgreSQL database. Both would drive the same runs."""

import secrets
from contextlib import closing

from sqlalchemy import Engine, event
from sqlalchemy.engine.interfaces import DBAPIConnection
from sqlalchemy.pool import ConnectionPoolEntry

_SCHEMA = "hashtext('fedfit ' || current_schema())"
_RIVALS = f"""
    SELECT 1 FROM pg_locks JOIN pg_database ON database = pg_database.oid
    WHERE datname = current_database() AND locktype = 'advisory'
    AND classid = {_SCHEMA}::oid AND objid <> %s::oid
"""


def claim(engine: Engine) -> None:
    """Each connection holds a lock in this server's name, and gives way to any other's.

    So the claim ends with the process, and comes back by itself after an outage of the database.
    """
    ours = secrets.randbelow(2**31)

    @event.listens_for(engine, "connect")
    def lock(connection: DBAPIConnection, _: ConnectionPoolEntry) -> None:
        with closing(connection.cursor()) as cursor:
            # Or the locks of a machine that lost its power would last for two hours.
            cursor.execute("SET tcp_keepalives_idle = 15; SET tcp_keepalives_interval = 5")
            cursor.execute(f"SELECT pg_advisory_lock_shared({_SCHEMA}, %s)", [ours])
            cursor.execute(_RIVALS, [ours])
            rival = cursor.fetchone()
        connection.commit()
        if rival:
            connection.close()
            raise engine.dialect.loaded_dbapi.OperationalError("another fedfit server is using it")
