"""What the formats with columns share."""

import csv
import io
import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import accumulate, chain, islice
from typing import IO, NamedTuple

import msgspec

from duto_i18n import tr
from duto_nodes.formats.changes import TYPES_HEADER, UNCHANGED_HEADER, SourceType, read_types, read_unchanged
from duto_nodes.outputs.files.column_types import TEXT, ColumnType, column_type, guess, text
from duto_nodes.outputs.files.config import FileConfig
from duto_nodes.outputs.files.formats import DELETED, File, Format, fields, json_line
from duto_nodes.outputs.files.schemas import Columns, Schema
from duto_nodes.outputs.files.staging import Lines
from duto_runtime import Batch, Rejected
from duto_runtime.sdk.message import Headers

MAX_FIELDS = 1000
"""Of one message that get columns of their own."""
MAX_COLUMNS = 2 * MAX_FIELDS
"""Without a limit, messages that each have new fields would fill a square. One message cannot use it up."""
MAX_NAME_BYTES = 255
MAX_DEPTH = 200
"""Far below the parser's own limit, which varies with the stack: what is staged must parse again."""

EXTRA = "_extra"
"""Holds, as one JSON object, the fields that have no column, and a field of its own name."""
UNCHANGED = "_unchanged"
"""Names the columns that are empty because an update left them alone, and not because they are null."""

_NOT_BRACKETS = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[^"\[\]{}]+')
_NULL = msgspec.Raw(b"null")

Members = dict[str, msgspec.Raw]
Row = list[bytes | None]
"""JSON values; None where the field is null or absent."""


class Table:
    """The columns and rows of one file."""

    def __init__(self, lines: Lines, columns: Columns, *, chosen: bool) -> None:
        self._lines = lines
        self._extra = None if chosen or EXTRA not in columns else list(columns).index(EXTRA)
        self.names = list(columns)
        self.types = list(columns.values())

    def rows(self) -> Iterator[Row]:
        for members in map(fields, self._lines):
            if self._extra is None:
                yield [cell(members.get(name)) for name in self.names]
                continue
            own = set(_own(members))
            row = [cell(members.pop(name) if name in own else None) for name in self.names]
            row[self._extra] = msgspec.json.encode(members) if members else None
            yield row


class _Staged(NamedTuple):
    line: bytes
    members: Members
    """Those that may have columns."""
    overflows: bool
    source_types: bytes | None


def _own(members: Members) -> Members:
    """The fields that may have columns. That depends on the message alone, so it is the same in a retry."""
    if len(members) > MAX_FIELDS:
        members = dict(islice(((name, each) for name, each in members.items() if each != _NULL), MAX_FIELDS))
    if EXTRA in members or max(map(len, members), default=0) > MAX_NAME_BYTES // 4:
        return {name: each for name, each in members.items() if name != EXTRA and len(name.encode()) <= MAX_NAME_BYTES}
    return members


def cell(member: msgspec.Raw | None) -> bytes | None:
    value = b"null" if member is None else bytes(member)
    return None if value == b"null" else value


def _too_deep(line: bytes) -> bool:
    if line.count(b"[") + line.count(b"{") <= MAX_DEPTH:
        return False
    steps = (1 if bracket in b"[{" else -1 for bracket in _NOT_BRACKETS.sub(b"", line))
    return max(accumulate(steps), default=0) > MAX_DEPTH


class TableFormat(Format):
    typed = True

    def __init__(self, config: FileConfig) -> None:
        super().__init__(config)
        self._declared = {name: column_type(declared) for name, declared in config.types.items()}
        self._chosen = set(config.columns)
        self.has_schema = not self._chosen or (self.typed and not self._chosen <= self._declared.keys())

    def line(self, key: bytes | None, value: bytes | None) -> bytes:
        line = json_line(key, value)
        if _too_deep(line):
            raise Rejected(tr("the value is nested more than {max_depth} levels deep", max_depth=MAX_DEPTH))
        if value is None and self._chosen and DELETED not in self._chosen:
            raise Rejected(tr("a delete would look like any other row. Add {deleted} to columns", deleted=DELETED))
        return line

    def admit(self, members: Members) -> None:
        """Raises `Rejected` for a row that `write` could not write exactly, whatever the schema."""
        for name, declared in self._declared.items():
            if not declared.fits(cell(members.get(name))):
                raise Rejected(
                    tr("the field {name} does not fit its type, {declared}", name=repr(name), declared=declared)
                )

    def stage(self, batch: Batch, indexes: list[int], schema: Schema) -> tuple[bytes, int]:
        rows: dict[int, _Staged] = {}
        rejections: dict[int, str] = {}
        for index in indexes:
            try:
                rows[index] = self._row(batch.keys[index], batch.values[index], batch.headers[index])
            except Rejected as error:
                rejections[index] = str(error)
        if self.has_schema:
            rejections |= self._fit(rows, schema)
        for index, reason in sorted(rejections.items()):
            batch.reject(index, reason)
        return b"\n".join([*(row.line for row in rows.values()), b""]), len(rows)

    def _row(self, key: bytes | None, value: bytes | None, headers: Headers | None) -> _Staged:
        line, named = self.line(key, value), dict(headers or ())
        try:
            members = fields(line)
        except (ValueError, RecursionError):
            raise Rejected(
                tr("a row of {format} needs a JSON object, and the value is not one", format=self.config.format)
            ) from None
        if self._chosen and self._chosen.isdisjoint(members):
            raise Rejected(tr("the value has none of the fields in columns"))
        if (header := named.get(UNCHANGED_HEADER)) and value is not None:
            names = [name for name in read_unchanged(header) if name not in members]
            if not self._chosen.isdisjoint(names) and UNCHANGED not in self._chosen:
                raise Rejected(
                    tr(
                        "a value that the update left alone would look like null. Add {unchanged} to columns",
                        unchanged=UNCHANGED,
                    )
                )
            if names:
                members[UNCHANGED] = msgspec.Raw(msgspec.json.encode(names))
                line = msgspec.json.encode(members)
        self.admit(members)
        own = {name: members.get(name, _NULL) for name in self.config.columns} or _own(members)
        return _Staged(line, own, not self._chosen and len(own) < len(members), named.get(TYPES_HEADER))

    def _fit(self, rows: dict[int, _Staged], schema: Schema) -> dict[int, str]:
        """Grow the schema to hold the rows. Takes out those that do not fit it, and returns the reasons."""
        reasons: dict[int, str] = {}
        checked = 0
        while True:
            for name, kind in islice(schema.columns.items(), checked, None) if self.typed else ():
                if kind.name != "text" and name not in self._declared:
                    for index in [at for at, row in rows.items() if not kind.fits(cell(row.members.get(name)))]:
                        del rows[index]
                        reasons[index] = tr(
                            "the field {name} does not fit {kind}, its type in the node's other files. "
                            "Correct the message, or give the field another type in `types`",
                            name=repr(name),
                            kind=kind,
                        )
            checked = len(schema.columns)
            names = self._needed(list(rows.values()), schema.columns)
            if not (new := [name for name in names if name not in schema.columns]):
                schema.use(names)
                return reasons
            schema.propose(self._types(new, list(rows.values())))

    def _needed(self, rows: list[_Staged], columns: Columns) -> list[str]:
        """The columns that the rows go into, as far as there is room."""
        if self._chosen or not rows:
            return self.config.columns if rows else []
        names = dict.fromkeys(chain(self._declared, *(row.members for row in rows)))
        # A reader that takes the columns from the first file must still see which later rows are deletes.
        if any(row.source_types for row in rows):
            names |= dict.fromkeys((DELETED, UNCHANGED))
        surplus = set([name for name in names if name not in columns][max(MAX_COLUMNS - len(columns), 0) :])
        overflows = surplus or any(row.overflows for row in rows) or not (names or columns)
        return [name for name in names if name not in surplus] + [EXTRA] * bool(overflows)

    def _types(self, names: list[str], rows: list[_Staged]) -> Columns:
        if not self.typed:
            return dict.fromkeys(names, TEXT)
        values: dict[str, set[bytes]] = {name: set() for name in names}
        values.get(DELETED, set()).add(b"true")
        for row in rows:
            for name, member in row.members.items():
                if name in values and member != _NULL:
                    values[name].add(bytes(member))
        sources = _source_types(rows)
        return {name: self._declared.get(name) or guess(values[name], sources.get(name)) for name in names}

    def files(self, lines: Lines, columns: Columns) -> Iterator[File]:
        names = self.config.columns or columns
        kinds: dict[str, ColumnType] = {name: self._declared.get(name) or columns.get(name, TEXT) for name in names}
        yield File(partial(self.write, Table(lines, kinds, chosen=bool(self._chosen))))

    @abstractmethod
    def write(self, table: Table, target: IO[bytes]) -> None: ...


def _source_types(rows: list[_Staged]) -> Mapping[str, SourceType]:
    """The newest that change events give each field."""
    types: dict[str, SourceType] = {}
    for header in dict.fromkeys(row.source_types for row in rows if row.source_types):
        with suppress(Rejected):
            types |= read_types(header)
    return types


_FORMULA = re.compile(r"[\t\r]|\s*[=+@]|\s*-(?![0-9][0-9.,]*([eE][-+]?[0-9]+)?\Z)")


class Csv(TableFormat):
    extension = ".csv"
    content_type = "text/csv"
    typed = False

    def admit(self, members: dict[str, msgspec.Raw]) -> None:
        encoding = self.config.encoding
        if encoding.startswith("utf"):
            return
        for name in self.config.columns or members:
            try:
                (name + text(bytes(members.get(name, b"null")))).encode(encoding)
            except UnicodeEncodeError as error:
                lacking = ord(error.object[error.start])
                raise Rejected(f"the field {name[:100]!r} holds U+{lacking:04X}, which {encoding} lacks") from None

    def write(self, table: Table, target: IO[bytes]) -> None:
        safe = _as_text if self.config.escape_formulas else str
        stream = io.TextIOWrapper(target, self.config.encoding, newline="")
        writer = csv.writer(stream, delimiter=self.config.delimiter)
        if self.config.header:
            writer.writerow(map(safe, table.names))
        writer.writerows([safe(text(value)) if value else "" for value in row] for row in table.rows())
        stream.detach()


def _as_text(content: str) -> str:
    return "'" + content if _FORMULA.match(content) else content
