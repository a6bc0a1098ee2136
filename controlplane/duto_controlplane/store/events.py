"""Stores events: what Duto saw of a node or did to it by itself, and why."""

import time
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel
from sqlalchemy import select

from duto_controlplane.store.database import Store
from duto_controlplane.store.schema import events
from duto_i18n import plain

MAX_EVENTS = 5000
"""The number of events kept for one pipeline. Events of the kind `dropped` report a loss, and are always kept."""

Kind = Literal[
    "scaled", "held", "stalled", "recovered", "hung", "out_of_memory", "dropped", "disk", "warning", "differences"
]


class NodeEvent(BaseModel):
    id: int
    time: datetime
    node: int
    kind: Kind
    reason: str
    detail: dict[str, Any]


class Events:
    def __init__(self, store: Store) -> None:
        self._store = store

    def record(self, pipeline_id: str, node: int, kind: Kind, reason: str, **detail: Any) -> None:
        """Stores an event, with its reason in English, and deletes the pipeline's oldest events beyond the limit."""
        reason = _storable(reason)
        values = {"pipeline_id": pipeline_id, "node": node, "kind": kind, "reason": reason, "detail": detail}
        prunable = (events.c.pipeline_id == pipeline_id) & (events.c.kind != "dropped")
        too_old = select(events.c.id).where(prunable).order_by(events.c.id.desc()).offset(MAX_EVENTS).limit(1)
        with self._store.write(quiet=True) as connection:
            connection.execute(events.insert().values(time=time.time(), **values))
            connection.execute(events.delete().where(prunable, events.c.id <= too_old.scalar_subquery()))

    def warn(self, pipeline_id: str, node: int, warning: str, since: float) -> None:
        """Records a copy's warning, unless the node has had the same event `since` the copy started."""
        same = {"pipeline_id": pipeline_id, "node": node, "kind": "warning", "reason": _storable(warning)}
        with self._store.read() as connection:
            existing = connection.scalar(select(events.c.id).filter_by(**same).where(events.c.time >= since).limit(1))
        if existing is None:
            self.record(pipeline_id, node, "warning", warning)

    def newest(self, pipeline_id: str, node: int | None, before: int | None, limit: int) -> list[NodeEvent]:
        query = events.select().where(events.c.pipeline_id == pipeline_id).order_by(events.c.id.desc()).limit(limit)
        if node is not None:
            query = query.where(events.c.node == node)
        if before is not None:
            query = query.where(events.c.id < before)
        with self._store.read() as connection:
            return [NodeEvent.model_validate(dict(row)) for row in connection.execute(query).mappings()]


def _storable(reason: str) -> str:
    return plain(reason).replace("\0", "\\0")  # PostgreSQL refuses NUL in a text.
