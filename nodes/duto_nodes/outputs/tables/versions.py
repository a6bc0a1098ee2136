"""Carries out `version`: finds the events that are older than their row, or than its delete.

A row's version is what its own column holds. A delete has none, so the table of deleted keys keeps the version that the
row had, and only a higher one brings the row back. The database says which keys are equal and what it has stored.
Versions are compared here, so that the type of their column does not matter.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from duto_i18n import tr
from duto_nodes.formats.json_text import DECODE_ERRORS
from duto_nodes.outputs.tables.columns import match_name
from duto_nodes.outputs.tables.names import TableName
from duto_nodes.outputs.tables.rows import ABSENT, Rows, decode
from duto_nodes.outputs.tables.types import as_text
from duto_runtime.sdk.errors import Misconfigured, Rejected
from duto_runtime.sdk.row_versions import RowVersion, parse_version

DELETED_VERSION = "_duto_version"
"""The text column that follows the key in a table of deleted keys. This is a stored format.

It holds the version that the row had, after `_OR_EQUAL` if the key had been deleted before. For a row that did not
exist, it holds `_OR_EQUAL` alone.
"""
_OR_EQUAL = ">="


class Version(NamedTuple):
    text: str
    parsed: RowVersion | None
    """None for a stored value that is neither a number nor an instant."""

    @classmethod
    def of(cls, text: str) -> "Version":
        return cls(text, parse_version(text))


class VersionField:
    """Finds the version in messages and in stored rows."""

    def __init__(self, setting: str, columns: Collection[str], column_name: Callable[[str], str]) -> None:
        """A dot leads into an object, unless one of `columns` has the whole name."""
        self.setting = setting
        root, *self._path = [setting] if match_name(column_name(setting), columns) else setting.split(".")
        self.column = match_name(column_name(root), columns) or column_name(root)

    def read(self, rows: Rows) -> list[Version | None]:
        """Returns each row's version, and None for a delete. The fields must be named as their columns."""
        values = rows.fields[self.column].values if self.column in rows.fields else [ABSENT] * rows.count
        deletes = set(rows.deletes)
        return [None if index in deletes else self._require(value) for index, value in enumerate(values)]

    def read_stored(self, text: str | None) -> Version | None:
        """Returns the version in the column's text, which is JSON if the column holds documents."""
        value: Any = text
        if text and (self._path or text.startswith('"')):
            with suppress(*DECODE_ERRORS):
                value = decode(text)
        return self._find(value)

    def generated_error(self, table: TableName) -> Misconfigured:
        return Misconfigured(
            tr(
                'column "{column}" of table {table} is generated, so it cannot hold the `version` of a message',
                column=self.column,
                table=table,
            )
        )

    def _find(self, value: Any) -> Version | None:
        for step in self._path:
            value = value.get(step) if type(value) is dict else None
        return None if value is None or value is ABSENT else Version.of(as_text(value))

    def _require(self, value: Any) -> Version:
        if (version := self._find(value)) is None:
            raise Rejected(tr('the version field "{field}" is missing or null', field=self.setting))
        if version.parsed is None:
            raise Rejected(
                tr(
                    'the version field "{field}" is {value}, which is neither a number nor a time in ISO 8601, '
                    "like 2031-05-06T07:08:09-03:00",
                    field=self.setting,
                    value=version.text[:100],
                )
            )
        return version


def other_key_error(deleted: TableName, column: str) -> Misconfigured:
    return Misconfigured(
        tr(
            'table {table} lists the deleted rows by another key, which has no "{column}". Put the key back, or '
            "drop that table",
            table=deleted,
            column=column,
        )
    )


class Event(NamedTuple):
    """Describes a message, and what the destination held for its key before the first of the events."""

    number: int
    key: int
    """A number that only the events of the same key share."""
    version: Version | None
    """None for a delete."""
    stored: str | None
    """The text of the row's version column."""
    deleted: str | None
    """The version in the table of deleted keys."""


@dataclass
class Verdicts:
    """Says what to do with some events, by their numbers. Those that it does not name are applied."""

    stale: list[int] = field(default_factory=list)
    refused: dict[int, str] = field(default_factory=dict)
    deleted: dict[int, str] = field(default_factory=dict)
    """The versions to store in the table of deleted keys, for at most one delete of each key."""


def judge_events(events: Iterable[Event], version_field: VersionField, reread: Collection[int]) -> Verdicts:
    """Decides as if the events were applied one by one.

    `reread` are the events that the table has taken before a replay. Such a delete may find a row that came after it,
    so it does not record that row's version, and the replay can bring the row back. A key's second delete may also be
    its first one, sent again by a replay further upstream. So after it, the row's own version brings the row back too.
    """
    verdicts = Verdicts()
    rows: dict[int, Version | None] = {}
    deletes: dict[int, tuple[int, str]] = {}
    for number, key, version, stored, deleted in events:
        row = rows[key] if key in rows else version_field.read_stored(stored)
        record = deletes[key][1] if key in deletes else deleted
        if version is None:
            if row and row.parsed and number not in reread:
                deletes[key] = number, _OR_EQUAL + row.text if record else row.text
            elif not record:
                deletes[key] = number, _OR_EQUAL
            rows[key] = None
            continue
        deleted_text = record and record.removeprefix(_OR_EQUAL)
        latest = row or (Version.of(deleted_text) if deleted_text else None)
        equal_wins = row is not None or deleted_text != record
        assert version.parsed is not None
        if latest is None:
            rows[key] = version
        elif latest.parsed is None or latest.parsed.is_instant != version.parsed.is_instant:
            verdicts.refused[number] = tr(
                'the version field "{field}" is {value}, which cannot be compared with the row\'s {stored}. Both '
                "must be numbers, or both times",
                field=version_field.setting,
                value=version.text,
                stored=latest.text[:100],
            )
        elif version.parsed > latest.parsed or (equal_wins and version.parsed == latest.parsed):
            rows[key] = version
        else:
            verdicts.stale.append(number)
    verdicts.deleted = dict(deletes.values())
    return verdicts
