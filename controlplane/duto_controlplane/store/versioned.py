"""Stores what pipelines and medallion projects both have: an editable draft, and versions that never change."""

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
from duto_controlplane.store.database import Store, record_audit
from duto_controlplane.store.schema import secrets, versions
from duto_i18n import plain, tr

Document = dict[str, Any]


def etag(draft: Document) -> str:
    return f'"{hashlib.sha256(json.dumps(draft, sort_keys=True).encode()).hexdigest()[:20]}"'


@dataclass(frozen=True)
class VersionedEntity:
    """A pipeline or a medallion project."""

    id: str
    """It differs from the id of any deleted one that had the same name."""
    name: str
    draft: Document
    version: int | None

    def secrets(self) -> set[str]:
        """Returns the names of the secrets that its published version refers to."""
        raise NotImplementedError


class Version(BaseModel):
    version: int
    author: str
    note: str
    created_at: datetime


class VersionDocument(Version):
    document: Document


S = TypeVar("S", bound=VersionedEntity)


class VersionedStore(ABC, Generic[S]):
    """The base of the stores of pipelines and of medallion projects."""

    table: ClassVar[Table]
    versions_command: ClassVar[str]
    """The command that lists the versions, for a hint."""
    stale_plan_message: ClassVar[str]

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
        """Returns the versions, newest first."""
        columns = (versions.c.number.label("version"), versions.c.author, versions.c.note, versions.c.created_at)
        query = select(*columns).where(versions.c.subject_id == subject.id).order_by(versions.c.number.desc())
        with self._store.read() as connection:
            return [Version.model_validate(dict(row)) for row in connection.execute(query).mappings()]

    def version(self, subject: S, number: int) -> VersionDocument:
        query = versions.select().where(versions.c.subject_id == subject.id, versions.c.number == number)
        with self._store.read() as connection:
            row = connection.execute(query).mappings().first()
        if row is None:
            raise NotFound(
                tr(
                    "{name} has no version {version}. See them with: {command} {name}",
                    name=subject.name,
                    version=number,
                    command=self.versions_command,
                )
            )
        return VersionDocument.model_validate({**row, "version": number})

    @classmethod
    def all_in(cls, connection: Connection) -> list[S]:
        return sorted(
            map(cls._from_row, connection.execute(cls._select_with_published())), key=lambda subject: subject.name
        )

    @staticmethod
    @abstractmethod
    def missing(name: str) -> NotFound:
        """Returns the error for a name that does not exist."""

    @staticmethod
    @abstractmethod
    def _from_row(row: Row[Any]) -> S:
        """Converts a row of `table`, joined with the column `compiled` of its published version."""

    @classmethod
    def _select_with_published(cls) -> Select[Any]:
        published = (versions.c.subject_id == cls.table.c.id) & (versions.c.number == cls.table.c.version)
        return select(cls.table, versions.c.compiled).outerjoin(versions, published)

    def _find(self, connection: Connection, name: str) -> S | None:
        row = connection.execute(self._select_with_published().where(self.table.c.name == name)).first()
        return self._from_row(row) if row else None

    def _get(self, connection: Connection, name: str) -> S:
        if (stored := self._find(connection, name)) is None:
            raise self.missing(name)
        return stored

    def _update(self, connection: Connection, subject: S, **values: Any) -> None:
        connection.execute(self.table.update().where(self.table.c.id == subject.id).values(values))

    def _save_draft(
        self,
        name: str,
        values: dict[str, Any],
        defaults: dict[str, Any],
        expected: list[str] | None,
        actor: str,
        action: str,
    ) -> None:
        """Stores a draft. `defaults` are the other columns of a new row.

        With `expected`, the stored draft must have one of those ETags. `*` matches any draft, and an empty list
        requires that there is none.
        """
        with self._store.write() as connection:
            stored = self._find(connection, name)
            if expected is not None and not _is_expected(stored, expected):
                raise PreconditionFailed(
                    tr("someone has changed the draft since you read it. Read it again and redo your edit")
                )
            if stored:
                self._update(connection, stored, **values)
            else:
                connection.execute(self.table.insert().values(id=uuid.uuid4().hex, name=name, **defaults, **values))
            record_audit(connection, actor, action, name)

    def _add_version(
        self,
        connection: Connection,
        planned: S,
        document: Document,
        compiled: Any,
        needed_secrets: set[str],
        **about: str,
    ) -> S:
        """Stores the next version, unless the plan is out of date. Returns the pipeline or project as it then is."""
        current = self._get(connection, planned.name)
        missing_secrets = needed_secrets - set(connection.scalars(select(secrets.c.name)))
        changed_since_plan = (current.id, current.version) != (planned.id, planned.version)
        if changed_since_plan or missing_secrets:
            raise Conflict(self.stale_plan_message, code="stale_plan")
        number = (current.version or 0) + 1
        content = {"document": document, "compiled": msgspec.to_builtins(compiled, str_keys=True, enc_hook=_to_builtin)}
        row = {"subject_id": current.id, "number": number, "created_at": time.time()}
        connection.execute(versions.insert().values(row | content | about))
        self._update(connection, current, version=number)
        return self._get(connection, planned.name)

    def _delete(self, connection: Connection, subject: S) -> None:
        connection.execute(versions.delete().where(versions.c.subject_id == subject.id))
        connection.execute(self.table.delete().where(self.table.c.id == subject.id))


def _is_expected(stored: VersionedEntity | None, etags: list[str]) -> bool:
    if stored is None:
        return not etags
    return etag(stored.draft) in etags or "*" in etags


def _to_builtin(value: Any) -> str | int:
    """Converts the subclasses that msgspec refuses: a marked text, and a count that is an upper bound."""
    return plain(value) if isinstance(value, str) else int(value)
