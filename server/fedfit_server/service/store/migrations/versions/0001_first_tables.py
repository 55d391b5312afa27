"""The first tables."""

from alembic import op
from sqlalchemy import JSON, Column, DateTime, Float, ForeignKey, Integer, LargeBinary, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    def required(kind: type, *names: str) -> list[Column[object]]:
        return [Column(name, kind, nullable=False) for name in names]

    def optional(kind: type, *names: str) -> list[Column[object]]:
        return [Column(name, kind) for name in names]

    def of_run() -> Column[str]:
        return Column("run", Text, ForeignKey("runs.id"), primary_key=True)

    op.create_table(
        "tokens",
        Column("name", Text, primary_key=True),
        Column("digest", Text, nullable=False, unique=True),
        *required(Text, "role"),
        *required(DateTime, "created_at"),
        *optional(DateTime, "revoked_at"),
    )
    op.create_table(
        "invitations",
        Column("name", Text, primary_key=True),
        Column("digest", Text, nullable=False, unique=True),
        *required(DateTime, "expires_at"),
    )
    op.create_table(
        "sites",
        Column("name", Text, primary_key=True),
        *optional(Text, "url", "token", "digest"),
        *optional(DateTime, "revoked_at", "last_contact"),
        *optional(JSON, "status"),
    )
    op.create_table(
        "runs",
        Column("number", Integer, primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("state", Text, nullable=False, index=True),
        *required(Text, "submitted_by", "version"),
        *optional(Text, "rerun_of"),
        *required(DateTime, "created_at"),
        *optional(DateTime, "ended_at"),
        *required(Integer, "rounds"),
        *required(JSON, "study", "sites", "waiting"),
        *optional(JSON, "extent", "error"),
        *required(JSON, "usage"),
    )
    op.create_table(
        "rounds",
        of_run(),
        Column("number", Integer, primary_key=True),
        *required(Text, "phase", "progress"),
        *required(Float, "seconds"),
        *required(JSON, "questions", "traffic"),
    )
    op.create_table(
        "totals",
        of_run(),
        Column("number", Integer, primary_key=True),
        *required(Text, "request"),
        *required(LargeBinary, "body"),
    )
    op.create_table("results", of_run(), *required(Text, "body"))
