"""Turns the rows of a query's result into messages."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec import Raw

from duto_i18n import tr
from duto_nodes.formats.json_keys import MissingKey, key_of
from duto_nodes.transforms.sql.messages import Fields, Json, Table
from duto_nodes.transforms.sql.query import MAX_RESULT_BYTES, RESULT_OVERHEAD, Rows, TooManyResults

_encode = msgspec.json.Encoder().encode


def result_values(rows: Rows, table: Table, *, has_rest: bool) -> list[bytes]:
    """Returns each row's JSON. Raises `TooManyResults` before they take much memory."""
    encoded = _edited_objects(rows, table) if has_rest else _new_objects(rows)
    values: list[bytes] = []
    room = MAX_RESULT_BYTES - RESULT_OVERHEAD * len(rows.sources)
    for value in encoded:
        if (room := room - len(value)) < 0:
            raise TooManyResults
        values.append(value)
    return values


def _new_objects(rows: Rows) -> Iterator[bytes]:
    fields = b",".join(_encode(column.name).replace(b"%", b"%%") + b":%b" for column in rows.columns)
    return map((b"{%b}" % fields).__mod__, zip(*rows.values, strict=True))


def _edited_objects(rows: Rows, table: Table) -> Iterator[bytes]:
    """Starts from each message's own fields, so that their order stays, and an absent one stays absent."""
    changed = {
        column.name: values
        for column, values in zip(rows.columns, rows.values, strict=True)
        if column.name != column.passes
    }
    dropped = table.columns.keys() - {column.name for column in rows.columns}
    objects: Iterable[Fields] = map(dict.copy, map(table.objects.__getitem__, rows.sources))
    for name, values in changed.items():
        objects = _with_field(objects, name, values)
    for name in dropped:
        objects = _without_field(objects, name)
    return map(_encode, objects)


def _with_field(objects: Iterable[Fields], name: str, values: Sequence[Json]) -> Iterator[Fields]:
    for fields, value in zip(objects, values, strict=True):
        fields[name] = Raw(value)
        yield fields


def _without_field(objects: Iterable[Fields], name: str) -> Iterator[Fields]:
    for fields in objects:
        fields.pop(name, None)
        yield fields


def result_keys(rows: Rows, name: str, table: Table) -> list[bytes | None]:
    """Returns the key that the column of this name gives each row. Rejects the message of a row that has none."""
    values = rows.values[[column.name.lower() for column in rows.columns].index(name.lower())]
    keys: list[bytes | None] = []
    for source, value in zip(rows.sources, values, strict=True):
        try:
            keys.append(key_of(bytes(value), name))
        except MissingKey as error:
            keys.append(None)
            table.rejections.setdefault(
                source,
                tr(
                    'the column "{name}" gives the key, and is {value}. A key is text or a number',
                    name=name,
                    value=error.value or "null",
                ),
            )
    return keys
