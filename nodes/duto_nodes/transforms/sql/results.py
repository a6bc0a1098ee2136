"""Turns the rows of a query's result into messages."""

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from itertools import chain, compress, count, repeat
from operator import contains, itemgetter, not_

import msgspec
from msgspec import Raw

from duto_i18n import tr
from duto_nodes.formats.json_keys import MissingKey, key_of
from duto_nodes.transforms.sql.messages import Json, Table
from duto_nodes.transforms.sql.query import MAX_RESULT_BYTES, Rows, TooManyResults
from duto_nodes.transforms.sql.row_wise import RowWiseQuery

_encode = msgspec.json.Encoder().encode


def result_values(rows: Rows, table: Table, shape: RowWiseQuery) -> list[bytes]:
    """Returns each row's JSON. Raises `TooManyResults` before they take much memory."""
    fields = {column.name: values for column, values in zip(rows.columns, rows.values, strict=True)}
    if not shape.has_rest:
        return _filled(b"{%b}" % _template(fields)[1:], fields.values())
    changed = {column.name: fields[column.name] for column in rows.columns if column.name != column.passes}
    defined = shape.defined | set(map(str.lower, changed))
    replaced = {name for name in table.names if name.lower() in defined}
    return _edited(table, rows.sources, changed, dropped=(table.columns.keys() | replaced) - fields.keys())


def _edited(
    table: Table, sources: Sequence[int], changed: Mapping[str, Sequence[Json]], dropped: Set[str]
) -> list[bytes]:
    """Starts from each message's own fields, so that their order stays, and an absent one stays absent.

    A message that only gains fields keeps its bytes, which is also much faster than writing it anew.
    """
    has_fields = map(contains, table.texts, repeat(ord('"')))
    rewritten = table.converted | table.respelled.keys() | set(compress(count(), map(not_, has_fields)))
    for name in (changed.keys() | dropped) & table.names:
        rewritten.update(compress(count(), map(contains, table.objects, repeat(name))))
    unclosed = list(map(itemgetter(slice(-1)), map(bytes.rstrip, table.texts)))
    for row in rewritten:
        unclosed[row] = b""
    values = _filled(b"%b" + _template(changed) + b"}", [list(map(unclosed.__getitem__, sources)), *changed.values()])
    room = MAX_RESULT_BYTES
    for place in compress(count(), map(rewritten.__contains__, sources)):
        fields = table.objects[sources[place]].copy()
        for name, column in changed.items():
            fields[name] = Raw(column[place])
        for name in dropped:
            fields.pop(name, None)
        values[place] = _encode(fields)
        if (room := room - len(values[place])) < 0:
            raise TooManyResults
    return values


def _template(names: Iterable[str]) -> bytes:
    """Returns `,"name":%b` for each name."""
    return b"".join(b"," + _encode(name).replace(b"%", b"%%") + b":%b" for name in names)


def _filled(template: bytes, columns: Collection[Sequence[Json]]) -> list[bytes]:
    rows = len(next(iter(columns)))
    if rows * len(template) + sum(map(len, chain.from_iterable(columns))) > MAX_RESULT_BYTES:
        raise TooManyResults
    return list(map(template.__mod__, zip(*columns, strict=True)))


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
