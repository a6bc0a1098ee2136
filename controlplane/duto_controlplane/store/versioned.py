"""What pipelines and medallion projects share: a draft that anyone may edit, and versions that never change."""

import hashlib
import json
import time
import uuid
from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, Generic, TypeVar

import msgspec
from pydantic import BaseModel
from sqlalchemy import Connection, Row, Select, Table, select

from duto_controlplane.errors import Conflict, NotFound, PreconditionFailed
from duto_controlplane.store.database import Store, record
from duto_controlplane.store.schema import secrets, versions
from duto_i18n import tr

Document = dict[str, Any]


def etag(draft: Document) -> str:
    return f'"{hashlib.sha256(json.dumps(draft, sort_keys=True).encode()).hexdigest()[:20]}"'


@dataclass(frozen=True)
class Subject:
    id: str
    """Never shared with a deleted one of the same name."""
    name: str
    draft: Document
    version: int | None

    def secrets(self) -> set[str]:
        """Those that its published version refers to."""
        raise NotImplementedError


class Version(BaseModel):
    version: int
    author: str
    note: str
    created_at: datetime


class VersionDocument(Version):
    document: Document


S = TypeVar("S", bound=Subject)


class Versioned(ABC, Generic[S]):
    table: ClassVar[Table]
    noun: ClassVar[str]
    lists_them: ClassVar[str]
    lists_versions: ClassVar[str]
    """Commands, for hints."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def all(self) -> list[S]:
        with self._store.read() as connection:
            return self.all_in(connection)

    def find(self, name: str) -> S | None:
        with self._store.read() as connection:
            return self._find(connection, name)

    def get(self, name: str) -> S:
        with self._store.read() as connection:
            return self._get(connection, name)

    def versions(self, subject: S) -> list[Version]:
        """Newest first."""
        columns = (versions.c.number.label("version"), versions.c.author, versions.c.note, versions.c.created_at)
        query = select(*columns).where(versions.c.subject_id == subject.id).order_by(versions.c.number.desc())
        with self._store.read() as connection:
            return [Version.model_validate(dict(row)) for row in connection.execute(query).mappings()]

    def version(self, subject: S, number: int) -> VersionDocument:
        query = versions.select().where(versions.c.subject_id == subject.id, versions.c.number == number)
        with self._store.read() as connection:
            row = connection.execute(query).mappings().first()
        if row is None:
            name = subject.name
            raise NotFound(
                tr(
                    "{name} has no version {number}. See them with: {lists_versions} {name}",
                    name=name,
                    number=number,
                    lists_versions=self.lists_versions,
                )
            )
        return VersionDocument.model_validate({**row, "version": number})

    @classmethod
    def all_in(cls, connection: Connection) -> list[S]:
        return sorted(map(cls._read, connection.execute(cls._current())), key=lambda subject: subject.name)

    @classmethod
    def missing(cls, name: str) -> NotFound:
        return NotFound(
            tr(
                'there is no {noun} "{name}". See them with: {lists_them}',
                noun=cls.noun,
                name=name,
                lists_them=cls.lists_them,
            )
        )

    @staticmethod
    @abstractmethod
    def _read(row: Row[Any]) -> S:
        """A row of `table`, with its published version's `compiled`."""

    @classmethod
    def _current(cls) -> Select[Any]:
        published = (versions.c.subject_id == cls.table.c.id) & (versions.c.number == cls.table.c.version)
        return select(cls.table, versions.c.compiled).outerjoin(versions, published)

    def _find(self, connection: Connection, name: str) -> S | None:
        row = connection.execute(self._current().where(self.table.c.name == name)).first()
        return self._read(row) if row else None

    def _get(self, connection: Connection, name: str) -> S:
        if (found := self._find(connection, name)) is None:
            raise self.missing(name)
        return found

    def _update(self, connection: Connection, subject: S, **values: Any) -> None:
        connection.execute(self.table.update().where(self.table.c.id == subject.id).values(values))

    def _save_draft(
        self,
        name: str,
        values: dict[str, Any],
        at_first: dict[str, Any],
        expected: list[str] | None,
        actor: str,
        action: str,
    ) -> None:
        """With `expected`, the stored draft must have one of those ETags; `*` is any, and none is no draft at all."""
        with self._store.write() as connection:
            found = self._find(connection, name)
            if expected is not None and not ({etag(found.draft), "*"} & set(expected) if found else not expected):
                raise PreconditionFailed(
                    tr("someone has changed the draft since you read it. Read it again and redo your edit")
                )
            if found:
                self._update(connection, found, **values)
            else:
                connection.execute(self.table.insert().values(id=uuid.uuid4().hex, name=name, **at_first, **values))
            record(connection, actor, action, name)

    def _add_version(
        self, connection: Connection, planned: S, document: Document, compiled: Any, needed: set[str], **about: str
    ) -> S:
        """Provided that what it was planned against, and the `needed` secrets, still stand. Returns it as it is now."""
        now, absent = self._get(connection, planned.name), needed - set(connection.scalars(select(secrets.c.name)))
        if (now.id, now.version) != (planned.id, planned.version) or absent:
            raise Conflict(
                tr("the {noun} or its secrets changed meanwhile. Plan again", noun=self.noun), code="stale_plan"
            )
        number = (now.version or 0) + 1
        # The hook is for counts that are upper bounds.
        content = {"document": document, "compiled": msgspec.to_builtins(compiled, str_keys=True, enc_hook=int)}
        row = {"subject_id": now.id, "number": number, "created_at": time.time()}
        connection.execute(versions.insert().values(row | content | about))
        self._update(connection, now, version=number)
        return self._get(connection, planned.name)

    def _delete(self, connection: Connection, subject: S) -> None:
        connection.execute(versions.delete().where(versions.c.subject_id == subject.id))
        connection.execute(self.table.delete().where(self.table.c.id == subject.id))
