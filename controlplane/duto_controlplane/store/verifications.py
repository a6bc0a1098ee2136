"""Stores the results of `duto verify`. The models are a stored format, and also what the API gives."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel
from sqlalchemy import func, select, tuple_

from duto_controlplane.store.database import Store
from duto_controlplane.store.schema import pipelines, verifications
from duto_i18n.fields import Translatable
from duto_runtime.verification.protocol import Kind

MAX_VERIFICATIONS = 50
"""The number of results kept for one pipeline, besides each Output's last."""
LISTED_EXAMPLES = 10
"""The examples that each table has in a list of results."""


class RowExample(BaseModel):
    key: str
    """The row's key, as a JSON object."""
    kind: Kind
    columns: list[str]
    """For a different row, the columns that differ."""
    dead_letter: int | None
    """The Input or the Output that holds a dead letter with this key, if one does."""


class TableResult(BaseModel):
    node: int
    """The Output."""
    input: int
    table: str
    """The table in the source."""
    destination: str | None
    rows: int
    """The rows that the source had."""
    missing: int
    extra: int
    different: int
    examples: list[RowExample]
    resent: int
    """The keys that a repair sent again. The counts are then what it has left."""
    note: Translatable | None = None
    """Why a repair deletes none of the extra rows."""
    error: Translatable | None
    """Why the table could not be compared."""

    @property
    def differences(self) -> int:
        return self.missing + self.extra + self.different


class OutputResult(BaseModel):
    node: int
    state: Literal["compared", "failed", "refused"]
    """`refused` is for an Output that is no direct mirror. It does not count for `ok`."""
    reason: Translatable | None = None


class Verification(BaseModel):
    id: int
    ok: bool = False
    """Whether every table of every direct mirror was compared, and equals its source."""
    tables: list[TableResult] = []
    outputs: list[OutputResult] = []
    repair: bool
    started_by: str | None
    """A token's name, or null for a schedule."""
    started_at: datetime
    finished_at: datetime | None = None
    progress: Translatable | None = None
    """What it is doing, until it has finished."""


class LastVerification(BaseModel):
    """The totals of an Output's last verification. It holds no key."""

    id: int
    time: datetime
    ok: bool
    complete: bool
    """Whether every table was compared."""
    rows: int
    missing: int
    extra: int
    different: int


class Verifications:
    """Each row also holds the last totals of all the pipeline's Outputs, so that a status reads only the newest."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def next_id(self, pipeline_id: str) -> int:
        with self._store.read() as connection:
            query = select(func.max(verifications.c.number)).filter_by(pipeline_id=pipeline_id)
            return (connection.scalar(query) or 0) + 1

    def add(self, pipeline_id: str, result: Verification, totals: Mapping[int, LastVerification]) -> None:
        """Stores a finished verification and deletes the oldest, unless the pipeline is gone."""
        latest = self.latest([pipeline_id]).get(pipeline_id, {}) | dict(totals)
        listed = result.model_dump(mode="json")
        examples = [table["examples"][LISTED_EXAMPLES:] for table in listed["tables"]]
        for table in listed["tables"]:
            del table["examples"][LISTED_EXAMPLES:]
        with self._store.write(quiet=True) as connection:
            if connection.scalar(select(pipelines.c.id).filter_by(id=pipeline_id)) is None:
                return
            connection.execute(
                verifications.insert().values(
                    pipeline_id=pipeline_id,
                    number=result.id,
                    result=listed,
                    examples=examples,
                    latest={str(node): last.model_dump(mode="json") for node, last in latest.items()},
                )
            )
            is_old = verifications.c.number <= result.id - MAX_VERIFICATIONS
            is_replaced = verifications.c.number.not_in([last.id for last in latest.values()])
            connection.execute(verifications.delete().filter_by(pipeline_id=pipeline_id).where(is_old, is_replaced))

    def find(self, pipeline_id: str, id: int) -> Verification | None:
        query = select(verifications.c.result, verifications.c.examples).filter_by(pipeline_id=pipeline_id, number=id)
        with self._store.read() as connection:
            row = connection.execute(query).first()
        if row is None:
            return None
        for table, examples in zip(row.result["tables"], row.examples, strict=True):
            table["examples"] += examples
        return Verification.model_validate(row.result)

    def newest(self, pipeline_id: str, before: int | None, limit: int) -> list[Verification]:
        query = select(verifications.c.result).filter_by(pipeline_id=pipeline_id)
        if before is not None:
            query = query.where(verifications.c.number < min(before, 2**31 - 1))
        with self._store.read() as connection:
            rows = connection.scalars(query.order_by(verifications.c.number.desc()).limit(limit))
            return list(map(Verification.model_validate, rows))

    def latest(self, pipeline_ids: Collection[str]) -> dict[str, dict[int, LastVerification]]:
        """Returns each Output's last totals, by pipeline id and node."""
        pipeline, number = verifications.c.pipeline_id, verifications.c.number
        newest = select(pipeline, func.max(number)).where(pipeline.in_(pipeline_ids)).group_by(pipeline)
        query = select(pipeline, verifications.c.latest).where(tuple_(pipeline, number).in_(newest))
        with self._store.read() as connection:
            return {id: _decode_latest(latest) for id, latest in connection.execute(query)}


def _decode_latest(stored: Mapping[str, Any]) -> dict[int, LastVerification]:
    return {int(node): LastVerification.model_validate(last) for node, last in stored.items()}
