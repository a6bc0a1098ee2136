"""Records what deleted pipelines delivered, and when low disk space last trimmed a topic early."""

from alembic import op
from sqlalchemy import Column, Double, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "duto_past_feeds", Column("pipeline", Text, primary_key=True), Column("feed", Text, primary_key=True)
    )
    op.add_column("duto_topics", Column("trimmed_early_at", Double))
