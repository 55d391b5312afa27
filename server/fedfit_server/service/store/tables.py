"""The tables. A change here needs a migration; a test compares the two."""

from datetime import UTC, datetime

from sqlalchemy import (
    JSON,
    Column,
    DateTime,
    Dialect,
    Float,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)


def now() -> datetime:
    return datetime.now(UTC)


class Moment(TypeDecorator[datetime]):
    """A time in UTC. SQLite keeps no zone, so none is stored."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


metadata = MetaData()

tokens = Table(
    "tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text, nullable=False),
    Column("digest", Text, nullable=False, unique=True),
    Column("created_at", Moment, nullable=False),
    Column("revoked_at", Moment),
)

invitations = Table(
    "invitations",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    Column("expires_at", Moment, nullable=False),
)

sites = Table(
    "sites",
    metadata,
    Column("name", Text, primary_key=True),
    Column("url", Text),
    # We present a REST site's token, so we keep it; a dial-in site's we only check.
    Column("token", Text),
    Column("digest", Text),
    Column("revoked_at", Moment),
    Column("last_contact", Moment),
    Column("status", JSON),
)

runs = Table(
    "runs",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("state", Text, nullable=False, index=True),
    Column("submitted_by", Text, nullable=False),
    Column("rerun_of", Text),
    Column("version", Text, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("ended_at", Moment),
    Column("rounds", Integer, nullable=False),
    Column("extent", JSON),
    Column("study", JSON, nullable=False),
    Column("sites", JSON, nullable=False),
    Column("waiting", JSON, nullable=False),
    Column("error", JSON),
    Column("usage", JSON, nullable=False),
    Column("analysis", Text, nullable=False, server_default="fit"),
    Column("options", JSON, nullable=False, server_default="{}"),
)

rounds = Table(
    "rounds",
    metadata,
    Column("run", Text, ForeignKey("runs.id"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("phase", Text, nullable=False),
    Column("seconds", Float, nullable=False),
    Column("questions", JSON, nullable=False),
    # Text, because PostgreSQL's JSON refuses the infinite objective of a diverging run.
    Column("progress", Text, nullable=False),
    Column("traffic", JSON, nullable=False),
)

# Kept only while the run may still be replayed.
totals = Table(
    "totals",
    metadata,
    Column("run", Text, ForeignKey("runs.id"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("request", Text, nullable=False),
    Column("body", LargeBinary, nullable=False),
)

results = Table(
    "results",
    metadata,
    Column("run", Text, ForeignKey("runs.id"), primary_key=True),
    Column("body", Text, nullable=False),
)
