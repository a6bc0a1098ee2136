"""Stores the results of `duto verify`."""

from alembic import op
from sqlalchemy import JSON, Column, Integer, Text

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "duto_verifications",
        Column("pipeline_id", Text, primary_key=True),
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("result", JSON, nullable=False),
        Column("examples", JSON, nullable=False),
        Column("latest", JSON, nullable=False),
    )
