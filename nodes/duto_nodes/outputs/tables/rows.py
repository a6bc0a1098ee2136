"""Parses messages into rows, and collapses the changes to each key.

Rows are held by column, so that no Python code runs for each row unless a column needs it.
"""

import dataclasses
from codecs import BOM_UTF8
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from itertools import chain, repeat
from operator import iadd
from typing import Any, cast

import msgspec
from msgspec.structs import astuple

from duto_i18n import tr
from duto_nodes.formats.changes import JSON_NULLS_HEADER, SourceType, read_column_names, read_types
from duto_nodes.formats.json_text import DECODE_ERRORS
from duto_nodes.formats.object_shapes import ObjectShape
from duto_nodes.outputs.tables.batches import Messages
from duto_nodes.outputs.tables.config import TableConfig
from duto_runtime.sdk.errors import Rejected

MAX_FIELDS = 1600
"""The most columns that a table may have, which is PostgreSQL's limit."""

# These are the subjects of the reasons for rejecting JSON.
_THE_VALUE = tr("the value")
_THE_KEY = tr("the key")
_THE_DELETE_KEY = tr("the key of a delete")

RawNumber = msgspec.Raw
"""A JSON number with a fraction or an exponent, kept as it was written."""

_JSON_NULL = msgspec.Raw(b"null")
decode = msgspec.json.Decoder(float_hook=RawNumber).decode


class Absent:
    """Marks a field that a message lacks, which is not the same as null. `ABSENT` is its one instance."""


ABSENT = Absent()


class FieldValues:
    """Holds one field's value in each of several rows."""

    def __init__(self, values: Sequence[Any], source_type: SourceType | None = None) -> None:
        self.values = values
        self.source_type = source_type
        """The field's type in the source database, if change events give one."""
        self.value_types: set[type] = set(map(type, values))

    @property
    def has_absent(self) -> bool:
        """Says whether some rows lack the field."""
        return Absent in self.value_types

    def first_non_null(self) -> Any:
        return next((value for value in self.values if value is not None and value is not ABSENT), None)


@dataclasses.dataclass
class Rows:
    """Holds rows in order, by field. A field that all of them lack is left out."""

    count: int
    fields: dict[str, FieldValues]
    key: tuple[str, ...] = ()
    """The fields that identify a row in an upsert. Empty for rows that are appended."""
    deletes: list[int] = dataclasses.field(default_factory=list)
    """The indexes of the rows that are deletes, which hold only a key."""

    def __post_init__(self) -> None:
        self.fields = {name: field for name, field in self.fields.items() if field.value_types - {Absent}}

    def take(self, indexes: Sequence[int]) -> "Rows":
        """Returns the rows at these indexes."""
        deletes = set(self.deletes)
        fields = {
            name: FieldValues(list(map(field.values.__getitem__, indexes)), field.source_type)
            for name, field in self.fields.items()
        }
        taken_deletes = [position for position, index in enumerate(indexes) if index in deletes]
        return Rows(len(indexes), fields, self.key, taken_deletes)

    def without_leading_deletes(self) -> "Rows":
        """Skips to the first row that is not a delete, for a table that does not exist yet.

        Such a table has nothing to delete, and a delete's key says too little about the types to create.
        """
        leading = next((place for place, index in enumerate(self.deletes) if place != index), len(self.deletes))
        return self.take(range(leading, self.count)) if leading else self


class RowReader:
    """Parses the messages for one table. Raises `Rejected` if any of them cannot be a row."""

    def __init__(self, config: TableConfig) -> None:
        self._config = config
        self._key = tuple(config.key)
        self._values = _ObjectReader(_THE_VALUE)
        self._keys = _ObjectReader(_THE_KEY)

    def read(self, chunk: Messages) -> Rows:
        """Parses a chunk from `Messages.chunks`, or a part of one, whose messages all have one type header."""
        header = chunk.type_headers[0] if chunk.type_headers else None
        rows = self._read(chunk.keys, chunk.values, self._config.is_upsert(change=header is not None))
        if header:
            types = read_types(header)
            for name, field in rows.fields.items():
                field.source_type = types.get(name)
        if any(chunk.json_nulls):
            _restore_json_nulls(rows.fields, chunk.json_nulls)
        return rows

    def _read(self, keys: Sequence[bytes | None], values: Sequence[bytes | None], upsert: bool) -> Rows:
        deletes = [] if all(values) else [index for index, value in enumerate(values) if value is None]
        if deletes and not upsert:
            raise Rejected(tr("the value is null, which means a delete, and only mode: upsert can delete a row"))
        texts = [b"{}" if value is None else value for value in values] if deletes else cast("list[bytes]", values)
        fields = self._values.read(texts)
        if not upsert:
            return Rows(len(values), fields)
        key = self._key or self._add_message_keys(fields, keys)
        if self._key and deletes:
            self._add_delete_keys(fields, keys, deletes)
        return Rows(len(values), fields, key, deletes)

    def _add_message_keys(self, fields: dict[str, FieldValues], keys: Sequence[bytes | None]) -> tuple[str, ...]:
        """Adds the fields of the messages' keys to `fields`, and returns their names."""
        try:
            if not all(keys):
                raise Rejected(tr("the message has no key"))
            key_fields = Rows(len(keys), self._keys.read(cast("list[bytes]", keys))).fields
            if not key_fields:
                raise Rejected(tr("the key has no fields"))
        except Rejected as error:
            raise Rejected(
                tr("{error}. Give messages a JSON object as their key, or name its fields in `key`", error=error)
            ) from None
        fields.update(key_fields)
        return tuple(key_fields)

    def _add_delete_keys(
        self, fields: dict[str, FieldValues], keys: Sequence[bytes | None], deletes: list[int]
    ) -> None:
        """Fills in the configured key fields of each delete from its message's key, since it has no value."""
        delete_keys = [self._parse_delete_key(keys[index]) for index in deletes]
        for name in self._key:
            values = list(fields[name].values) if name in fields else [ABSENT] * len(keys)
            for index, key in zip(deletes, delete_keys, strict=True):
                values[index] = key.get(name)
            fields[name] = FieldValues(values)

    def _parse_delete_key(self, key: bytes | None) -> dict[str, Any]:
        """Reads a JSON object, or the bare text of the field if the key has only one."""
        if key is None:
            raise Rejected(tr("the value is null, which means a delete, but the message has no key to say which row"))
        if len(self._key) > 1:
            return _parse_object(key, _THE_DELETE_KEY)
        if key.lstrip().startswith(b"{"):
            with suppress(Rejected):
                return _parse_object(key, _THE_KEY)
        try:
            return {self._key[0]: key.decode()}
        except UnicodeDecodeError:
            raise Rejected(tr("the key of a delete is not UTF-8 text")) from None


def _restore_json_nulls(fields: dict[str, FieldValues], headers: Sequence[bytes | None]) -> None:
    """Makes the nulls that each row's `duto-json-nulls` names the document `null`, which is a value."""
    named = [read_column_names(JSON_NULLS_HEADER, header) if header else () for header in headers]
    for name in fields.keys() & chain.from_iterable(named):
        pairs = zip(fields[name].values, named, strict=True)
        values = [_JSON_NULL if value is None and name in names else value for value, names in pairs]
        fields[name] = FieldValues(values, fields[name].source_type)


class _ObjectReader:
    """Parses JSON objects into columns."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._shape = ObjectShape(Any, ABSENT, float_hook=RawNumber)

    def read(self, texts: Sequence[bytes]) -> dict[str, FieldValues]:
        try:
            # The values go into one flat list, because a tuple kept for each row would keep the garbage collector busy.
            flat: list[Any] = reduce(iadd, map(astuple, map(self._shape.decode, texts)), [])
        except DECODE_ERRORS:
            return self._read_as_dicts(texts)
        names = self._shape.attributes
        return {name: FieldValues(flat[index :: len(names)]) for index, name in enumerate(names)}

    def _read_as_dicts(self, texts: Sequence[bytes]) -> dict[str, FieldValues]:
        fields = fields_of([_parse_object(text, self._subject) for text in texts], self._subject)
        if len(texts) > 1:
            self._shape.learn(fields)
        return fields


def fields_of(objects: Sequence[dict[str, Any]], subject: str) -> dict[str, FieldValues]:
    """Turns objects into columns. Raises `Rejected`, about `subject`, if they have more fields than a table can."""
    names = dict.fromkeys(chain.from_iterable(objects))
    if len(names) > MAX_FIELDS:
        raise Rejected(
            tr(
                "{subject} has {count} fields, and a table has at most {limit} columns",
                subject=subject,
                count=len(names),
                limit=MAX_FIELDS,
            )
        )
    return {name: FieldValues(list(map(dict.get, objects, repeat(name), repeat(ABSENT)))) for name in names}


def _parse_object(text: bytes, subject: str) -> dict[str, Any]:
    try:
        parsed = decode(text.removeprefix(BOM_UTF8))
    except RecursionError:
        raise Rejected(tr("{subject} is nested too deeply", subject=subject)) from None
    except UnicodeError:
        raise Rejected(tr("{subject} is not UTF-8 text", subject=subject)) from None
    except msgspec.DecodeError as error:
        raise Rejected(tr("{subject} is not valid JSON: {error}", subject=subject, error=error)) from None
    if not isinstance(parsed, dict):
        raise Rejected(tr("{subject} is JSON, but not an object with a field for each column", subject=subject))
    return parsed


def collapse_changes(rows: Rows, duplicates: Sequence[Sequence[int]]) -> tuple[Rows, Rows]:
    """Returns deletes, and at most one upsert for each key. Applied in that order, they do what `rows` do one by one.

    `duplicates` has the row indexes, in order, of each key that occurs more than once. The database has decided which
    keys are equal.
    """
    if not duplicates and not rows.deletes:
        return Rows(0, {}, rows.key), rows
    deletes = set(rows.deletes)
    dropped = set(deletes)
    columns = {name: list(field.values) for name, field in rows.fields.items()}
    for indexes in duplicates:
        # A delete erases all that came before it, so only the upserts after the key's last delete count.
        last_delete = max(deletes.intersection(indexes), default=-1)
        surviving = [index for index in indexes if index > last_delete]
        # They merge into the first of them, which keeps the order in which rows are inserted.
        dropped.update(indexes)
        dropped.difference_update(surviving[:1])
        # Each column takes the last value that any of them gives it.
        for values in columns.values():
            for index in reversed(surviving):
                if values[index] is not ABSENT:
                    values[surviving[0]] = values[index]
                    break
    kept = [index for index in range(rows.count) if index not in dropped]
    upserts = {name: FieldValues(list(map(values.__getitem__, kept))) for name, values in columns.items()}
    return rows.take(rows.deletes), Rows(len(kept), upserts, rows.key)
