"""Messages as rows. They are held by column, so that no Python code runs per row unless a column needs it."""

from codecs import BOM_UTF8
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from itertools import chain, repeat
from operator import iadd
from typing import Any, cast

import msgspec
from msgspec.structs import astuple

from duto_i18n import tr
from duto_nodes.formats.changes import SourceType, read_types
from duto_nodes.outputs.tables.batches import Messages
from duto_nodes.outputs.tables.config import TableConfig
from duto_runtime.sdk.errors import Rejected

MAX_FIELDS = 1600
_MAX_SHAPE = 200
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)

Number = msgspec.Raw
"""A JSON number with a fraction or an exponent, kept as it was written."""

_decode = msgspec.json.Decoder(float_hook=Number).decode


class Absent:
    """The type of `ABSENT`, which stands where a message lacks a field."""


ABSENT = Absent()


class Cells:
    """One field of each of several rows, and the types among them."""

    def __init__(self, values: Sequence[Any], source: SourceType | None = None) -> None:
        self.values = values
        self.source = source
        """The type that change events give the field."""
        self.kinds: set[type] = set(map(type, values))

    @property
    def partial(self) -> bool:
        return Absent in self.kinds

    def first(self) -> Any:
        """The first value that is not null, if any."""
        return next((value for value in self.values if value is not None and value is not ABSENT), None)


@dataclass
class Rows:
    """Rows in order. A field that all of them lack is left out."""

    count: int
    fields: dict[str, Cells]
    key: tuple[str, ...] = ()
    deletes: list[int] = field(default_factory=list)
    """The rows that are deletes, which hold only a key."""

    def __post_init__(self) -> None:
        self.fields = {name: cells for name, cells in self.fields.items() if cells.kinds - {Absent}}

    def take(self, indexes: Sequence[int]) -> "Rows":
        deletes = set(self.deletes)
        fields = {
            name: Cells(list(map(cells.values.__getitem__, indexes)), cells.source)
            for name, cells in self.fields.items()
        }
        return Rows(len(indexes), fields, self.key, [at for at, index in enumerate(indexes) if index in deletes])

    def from_first_put(self) -> "Rows":
        """For a table that does not exist: it has nothing to delete, and a delete's key says little of types."""
        first = next((at for at, index in enumerate(self.deletes) if at != index), len(self.deletes))
        return self.take(range(first, self.count)) if first else self


class RowReader:
    """Reads the messages bound for one table. Raises `Rejected` if any of them is no row."""

    def __init__(self, config: TableConfig) -> None:
        self._config = config
        self._key = tuple(config.key)
        self._values = _ObjectReader("value")
        self._keys = _ObjectReader("key")

    def read(self, chunk: Messages) -> Rows:
        """`chunk` is one of `Messages.chunks`, or part of one."""
        header = chunk.types[0] if chunk.types else None
        rows = self._read(chunk.keys, chunk.values, self._config.upserts(change=header is not None))
        if header:
            types = read_types(header)
            for name, cells in rows.fields.items():
                cells.source = types.get(name)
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
            self._add_deleted_keys(fields, keys, deletes)
        return Rows(len(values), fields, key, deletes)

    def _add_message_keys(self, fields: dict[str, Cells], keys: Sequence[bytes | None]) -> tuple[str, ...]:
        try:
            if not all(keys):
                raise Rejected(tr("the message has no key"))
            found = Rows(len(keys), self._keys.read(cast("list[bytes]", keys))).fields
            if not found:
                raise Rejected(tr("the key has no fields"))
        except Rejected as error:
            raise Rejected(
                tr("{error}. Give messages a JSON object as their key, or name its fields in `key`", error=error)
            ) from None
        fields.update(found)
        return tuple(found)

    def _add_deleted_keys(self, fields: dict[str, Cells], keys: Sequence[bytes | None], deletes: list[int]) -> None:
        deleted = [self._deleted_key(keys[index]) for index in deletes]
        for name in self._key:
            values = list(fields[name].values) if name in fields else [ABSENT] * len(keys)
            for index, key in zip(deletes, deleted, strict=True):
                values[index] = key.get(name)
            fields[name] = Cells(values)

    def _deleted_key(self, key: bytes | None) -> dict[str, Any]:
        if key is None:
            raise Rejected(tr("the value is null, which means a delete, but the message has no key to say which row"))
        if len(self._key) > 1:
            return _object(key, tr("key of a delete"))
        if key.lstrip().startswith(b"{"):
            with suppress(Rejected):
                return _object(key, "key")
        try:
            return {self._key[0]: key.decode()}
        except UnicodeDecodeError:
            raise Rejected(tr("the key of a delete is not UTF-8 text")) from None


class _ObjectReader:
    """Reads JSON objects into columns: as structs while they have only fields seen before, and otherwise as dicts."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._expect(())

    def read(self, texts: Sequence[bytes]) -> dict[str, Cells]:
        try:
            # One flat list, because a tuple kept for each row would keep the garbage collector busy.
            flat: list[Any] = reduce(iadd, map(astuple, map(self._decode, texts)), [])
        except _UNREADABLE:
            return self._read_any(texts)
        return {name: Cells(flat[at :: len(self._shape)]) for at, name in enumerate(self._shape)}

    def _read_any(self, texts: Sequence[bytes]) -> dict[str, Cells]:
        objects = [_object(text, self._what) for text in texts]
        names = tuple(dict.fromkeys(chain.from_iterable(objects)))
        if len(names) > MAX_FIELDS:
            raise Rejected(
                tr(
                    "the {what} has {count} fields, and a table has at most {max_fields} columns",
                    what=self._what,
                    count=len(names),
                    max_fields=MAX_FIELDS,
                )
            )
        if len(texts) > 1:
            known = tuple(dict.fromkeys(self._shape + names))
            with suppress(ValueError):  # A struct cannot have a quote, a backslash or a control character in a name.
                self._expect(known if len(known) <= _MAX_SHAPE else names)
        return {name: Cells(list(map(dict.get, objects, repeat(name), repeat(ABSENT)))) for name in names}

    def _expect(self, shape: tuple[str, ...]) -> None:
        names = {f"f{number}": name for number, name in enumerate(shape)}
        fields = [(name, Any, ABSENT) for name in names]
        struct = msgspec.defstruct("Row", fields, rename=names, forbid_unknown_fields=True, gc=False)
        self._decode = msgspec.json.Decoder(struct, float_hook=Number).decode
        self._shape = shape


def _object(text: bytes, what: str) -> dict[str, Any]:
    try:
        found = _decode(text.removeprefix(BOM_UTF8))
    except RecursionError:
        raise Rejected(tr("the {what} is nested too deeply", what=what)) from None
    except UnicodeError:
        raise Rejected(tr("the {what} is not UTF-8 text", what=what)) from None
    except msgspec.DecodeError as error:
        raise Rejected(tr("the {what} is not valid JSON: {error}", what=what, error=error)) from None
    if not isinstance(found, dict):
        raise Rejected(tr("the {what} is JSON, but not an object with a field for each column", what=what))
    return found


def collapse(rows: Rows, repeats: Sequence[Sequence[int]]) -> tuple[Rows, Rows]:
    """The deletes and the puts that, applied in that order, do what `rows` do one by one.

    `repeats` has, for each key that comes more than once, its rows in order. The database decides which keys are equal.
    """
    if not repeats and not rows.deletes:
        return Rows(0, {}, rows.key), rows
    deletes = set(rows.deletes)
    dropped = set(deletes)
    columns = {name: list(cells.values) for name, cells in rows.fields.items()}
    for indexes in repeats:
        last_delete = max(deletes.intersection(indexes), default=-1)
        live = [index for index in indexes if index > last_delete]
        dropped.update(indexes)
        dropped.difference_update(live[:1])
        for values in columns.values():
            for index in reversed(live):
                if values[index] is not ABSENT:
                    values[live[0]] = values[index]
                    break
    kept = [index for index in range(rows.count) if index not in dropped]
    puts = {name: Cells(list(map(values.__getitem__, kept))) for name, values in columns.items()}
    return rows.take(rows.deletes), Rows(len(kept), puts, rows.key)
