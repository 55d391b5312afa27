"""A run names its kind of analysis. All earlier ones were fits."""

from alembic import op
from sqlalchemy import JSON, Column, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("runs", Column("analysis", Text, nullable=False, server_default="fit"))
    op.add_column("runs", Column("options", JSON, nullable=False, server_default="{}"))
