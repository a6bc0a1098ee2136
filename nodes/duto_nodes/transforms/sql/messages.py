"""Reads messages into the columns of the table `messages`."""

from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from itertools import compress, count, repeat
from operator import attrgetter, contains
from typing import NamedTuple, cast

import msgspec
from msgspec import Raw

from duto_i18n import tr
from duto_nodes.formats.column_types import MAX_DIGITS, DeclaredType
from duto_nodes.formats.json_text import DECODE_ERRORS, Fields, decode_fields
from duto_nodes.formats.locales import Conventions
from duto_nodes.formats.object_shapes import ObjectShape
from duto_nodes.transforms.sql.config import MAX_COLUMNS
from duto_nodes.transforms.sql.exact_json import MARK
from duto_nodes.transforms.sql.values import NULL, SEPARATOR, Converter, decimal_type, digits_of
from duto_runtime.sdk.errors import Rejected
from duto_runtime.sdk.message import Batch, Message

Json = bytes | Raw

_SQL_TYPES = {"text": "VARCHAR", "integer": "BIGINT", "decimal": "DECIMAL(20,2)", "float": "DOUBLE"}
_ABSENT = Raw(NULL)


def _text(value: bytes | None) -> str | None:
    return None if value is None else value.decode(errors="replace")


METADATA: dict[str, tuple[str, Callable[[Message], object]]] = {
    "_key": ("VARCHAR", lambda message: _text(message.key)),
    "_topic": ("VARCHAR", lambda message: message.topic),
    "_timestamp": ("TIMESTAMPTZ", lambda message: datetime.fromtimestamp(message.timestamp / 1000, UTC)),
    "_headers": ("JSON", lambda message: {name: _text(value) for name, value in message.headers or ()}),
}
"""The columns that describe a message, which `*` leaves out: the type of each, and how to get its value."""


class Schema(NamedTuple):
    """The types with which a query runs. They depend on each message's own values, and never on its batch."""

    types: tuple[tuple[str, str], ...]
    """Each column's name, and its type in DuckDB."""
    offsets: tuple[tuple[str, str], ...] = ()
    """The name and the offset of each timestamp that has one."""

    def zone(self, columns: Collection[str]) -> str:
        """Returns the time zone in which a query that uses these columns cuts days: the first that is not UTC."""
        offsets = (offset for name, offset in self.offsets if name in columns and offset[1:] not in ("", "00:00"))
        return next((f"GMT{offset}" for offset in offsets), "UTC")


@dataclass
class Table:
    """Holds some messages of a batch. A row's number is its place in `indexes`."""

    indexes: Sequence[int]
    """Each row's index in the batch."""
    texts: list[bytes]
    """Each row's JSON, as it arrived."""
    names: Set[str] = frozenset()
    """The names of all the rows' fields as they arrived, and perhaps of others."""
    converted: set[int] = field(default_factory=set)
    """The rows in which a value was converted."""
    columns: dict[str, list[Json]] = field(default_factory=dict)
    """The values of each declared column, as a result gets them."""
    inputs: dict[str, list[Json]] = field(default_factory=dict)
    """The values of each column that a query computes with, declared or not."""
    groups: dict[Schema, Sequence[int]] = field(default_factory=dict)
    """The rows that were not rejected, by their schema."""
    rejections: dict[int, str] = field(default_factory=dict)
    """The reason for each rejected row."""
    respelled: dict[int, tuple[str, str]] = field(default_factory=dict)
    """For a row with a field in another letter case than its column: the two names."""

    @cached_property
    def objects(self) -> list[Fields]:
        """Each row's fields, with the declared ones converted. A table whose rows need no editing never makes them."""
        return read_objects(self.texts, self.rejections)


def usual_schema(types: Mapping[str, DeclaredType]) -> Schema:
    """Returns the schema of a message that has no long decimal, and no timestamp with an offset."""
    declared = {
        name: str(each).upper() if each.precision else _SQL_TYPES.get(each.kind, each.kind.upper())
        for name, each in types.items()
    }
    return Schema((*declared.items(), *((name, METADATA[name][0]) for name in metadata_columns(types))))


def metadata_columns(declared: Collection[str]) -> list[str]:
    """Returns the names in `METADATA` that no declared column has taken."""
    return [name for name in METADATA if name not in map(str.lower, declared)]


class TableReader:
    def __init__(self, types: Mapping[str, DeclaredType], conventions: Conventions, used: Collection[str]) -> None:
        """`used` names the columns that a query computes with, and does not merely pass on."""
        self._types = types
        self._used = used
        self._converters = {name: Converter(name, declared, conventions) for name, declared in types.items()}
        self._usual = usual_schema(types)
        self._shape = ObjectShape(Raw, _ABSENT)

    def read(self, batch: Batch, indexes: Sequence[int]) -> Table:
        """Reads the messages at these indexes, none of which is a delete."""
        table = Table(indexes, cast("list[bytes]", list(map(batch.values.__getitem__, indexes))))
        self._fill_columns(table)
        unusual: dict[int, dict[str, str]] = defaultdict(dict)
        for name, declared in self._types.items():
            converted = self._convert_column(table, name)
            table.converted.update(converted)
            if name in self._used:
                table.inputs[name] = table.columns[name]
                _inspect(table, name, declared, converted, unusual)
        for name in self._used:
            if name not in self._types:
                table.inputs[name] = [msgspec.json.encode(METADATA[name][1](batch[index])) for index in indexes]
        table.groups = self._group(table, unusual)
        return table

    def _fill_columns(self, table: Table) -> None:
        """Reads structs while the messages have only fields that it has seen, since dicts take twice as long."""
        with suppress(*DECODE_ERRORS):
            all(map(bytes.decode, table.texts))
            structs = list(map(self._shape.decode, table.texts))
            if (attributes := self._shape.attributes).keys() >= self._types.keys():
                table.names = attributes.keys()
                table.columns = {name: list(map(attrgetter(attributes[name]), structs)) for name in self._types}
                return
        table.names = set().union(*table.objects)
        self._match_letter_case(table)
        for name in self._types:
            table.columns[name] = list(map(dict.get, table.objects, repeat(name), repeat(_ABSENT)))
        if not table.respelled and len(table.names) <= MAX_COLUMNS:
            self._shape.learn([*self._types, *table.names])

    def _match_letter_case(self, table: Table) -> None:
        """Gives a field its column's name if they differ only in letter case, as SQL would match them."""
        columns = {name.lower(): name for name in self._types}
        for spelling in sorted(table.names - self._types.keys()):
            if (name := columns.get(spelling.lower())) is None:
                continue
            for row, fields in enumerate(table.objects):
                if spelling not in fields:
                    continue
                if name in fields:
                    table.rejections[row] = tr(
                        'the message has several fields that SQL would all call "{name}". Keep one of them', name=name
                    )
                table.objects[row] = {name if each == spelling else each: value for each, value in fields.items()}
                table.respelled[row] = name, spelling

    def _convert_column(self, table: Table, name: str) -> list[int]:
        """Converts a column's values. Returns the rows that needed it."""
        converter, values = self._converters[name], table.columns[name]
        if converter.are_usual(SEPARATOR.join([*values, b""])):
            return []
        rows = [row for row, is_usual in enumerate(map(converter.is_usual, values)) if not is_usual]
        for row in rows:
            try:
                values[row] = table.objects[row][name] = Raw(converter.convert(bytes(values[row])))
            except Rejected as error:
                table.rejections.setdefault(row, str(error))
                values[row] = NULL
        return rows

    def _group(self, table: Table, unusual: Mapping[int, dict[str, str]]) -> dict[Schema, Sequence[int]]:
        rows = range(len(table.indexes))
        if not unusual and not table.rejections:
            return {self._usual: rows}
        by_traits = defaultdict(list)
        for row in rows:
            if row not in table.rejections:
                by_traits[tuple(unusual[row].items()) if row in unusual else ()].append(row)
        return {self._schema(dict(traits)): members for traits, members in by_traits.items()}

    def _schema(self, traits: Mapping[str, str]) -> Schema:
        """`traits` has the type of each long decimal, and the offset of each timestamp that has one."""
        offsets = {name: trait for name, trait in traits.items() if self._types[name].kind == "timestamp"}
        types = dict(self._usual.types) | dict(traits) | dict.fromkeys(offsets, "TIMESTAMPTZ")
        return Schema(tuple(types.items()), tuple(offsets.items()))


def _inspect(
    table: Table, name: str, declared: DeclaredType, converted: list[int], unusual: dict[int, dict[str, str]]
) -> None:
    """Rejects what DuckDB cannot compute with. Notes in `unusual` the values that need another type."""
    values = table.columns[name]
    if declared.kind == "json":
        for row in compress(count(), map(contains, map(bytes, values), repeat(MARK))):
            table.rejections[row] = tr(
                r'the field "{name}" holds the characters \f\f\r\t, which Duto uses to keep digits', name=name
            )
    elif declared.kind == "timestamp":
        for row, text in enumerate(map(bytes, values)):
            if text.endswith(b'Z"'):
                unusual[row][name] = "Z"
            elif text[-7:-6] in (b"+", b"-"):
                unusual[row][name] = text[-7:-1].decode()
    elif declared == DeclaredType("decimal"):
        for row in converted:
            if (text := bytes(values[row])) == NULL:
                continue
            if (sql_type := decimal_type(*digits_of(text))) is None:
                table.rejections[row] = tr(
                    'the field "{name}" has more than {limit} digits, too many to compute with. Declare it as float '
                    "or text",
                    name=name,
                    limit=MAX_DIGITS,
                )
            elif sql_type != _SQL_TYPES["decimal"]:
                unusual[row][name] = sql_type


def read_objects(values: list[bytes], rejections: dict[int, str]) -> list[Fields]:
    """Splits each value into its fields, whose own bytes stay as they are. A rejected value has no fields.

    It removes a byte order mark from `values`.
    """
    try:
        all(map(bytes.decode, values))  # msgspec does not check the encoding of what it leaves raw.
        return list(map(decode_fields, values))
    except DECODE_ERRORS:
        values[:] = [value.removeprefix(BOM_UTF8) for value in values]
        return [_object(value, row, rejections) for row, value in enumerate(values)]


def _object(value: bytes, row: int, rejections: dict[int, str]) -> Fields:
    try:
        value.decode()
        return decode_fields(value)
    except msgspec.ValidationError:
        rejections[row] = tr("the value is not a JSON object. If it is an array, set `split` on the HTTP Input")
    except DECODE_ERRORS as error:
        rejections[row] = tr("the value is not JSON: {error}", error=error)
    return {}
