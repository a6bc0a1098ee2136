"""Messages that exist keep their identities, and later ones have their timestamp in theirs."""

import time

from alembic import op
from sqlalchemy import BigInteger, Column, text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("duto_installation", Column("timed_since", BigInteger, nullable=False, server_default="0"))
    since = text("UPDATE duto_installation SET timed_since = :now WHERE EXISTS (SELECT 1 FROM duto_pipelines)")
    op.execute(since.bindparams(now=time.time_ns() // 1_000_000))
