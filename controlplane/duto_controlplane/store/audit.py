"""Reads the audit log, which says who did what."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel

from duto_controlplane.store.database import Store
from duto_controlplane.store.schema import audit

_MAX_ID = 2**31 - 1
"""The largest value that PostgreSQL will compare the id column with."""


class AuditEntry(BaseModel):
    id: int
    time: datetime
    actor: str
    action: str
    target: str
    detail: dict[str, Any]


def audit_entries(store: Store, before: int | None, limit: int) -> list[AuditEntry]:
    """Returns the entries whose id is less than `before`, newest first."""
    query = audit.select().order_by(audit.c.id.desc()).limit(limit)
    with store.read() as connection:
        rows = connection.execute(query if before is None else query.where(audit.c.id < min(before, _MAX_ID)))
        return [AuditEntry.model_validate(dict(row)) for row in rows.mappings()]
