"""Records what nodes may have made outside Duto, with the sealed settings that can remove it."""

from alembic import op
from sqlalchemy import Column, Double, LargeBinary, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "duto_resources",
        Column("id", Text, primary_key=True),
        Column("sealed", LargeBinary, nullable=False),
        Column("identity", Text),
        Column("created_at", Double, nullable=False),
        Column("released_at", Double),
    )
