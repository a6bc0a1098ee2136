"""Implements what the formats with columns share, and CSV."""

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
from duto_nodes.formats.changes import TYPES_HEADER, UNCHANGED_HEADER, SourceType, read_column_names, read_types
from duto_nodes.formats.json_text import decode_fields
from duto_nodes.outputs.files.column_types import TEXT, ColumnType, as_text, guess_type, parse_column_type
from duto_nodes.outputs.files.config import FileConfig
from duto_nodes.outputs.files.formats import DELETED, Format, OutputFile, json_line
from duto_nodes.outputs.files.schemas import Columns, Schema
from duto_nodes.outputs.files.staging import StagedLines
from duto_runtime import Batch, Rejected
from duto_runtime.sdk.message import Headers

MAX_FIELDS = 1000
"""How many fields of one message may get columns of their own."""
MAX_COLUMNS = 2 * MAX_FIELDS
"""The most columns in a table, so that ever new fields cannot make it huge. One message cannot fill them all."""
MAX_NAME_BYTES = 255
MAX_DEPTH = 200
"""This is far below the parser's own limit, which varies with the stack, since what is staged must parse again."""

EXTRA = "_extra"
"""The column that holds, as one JSON object, the fields that have no column. A field of this name goes there too."""
UNCHANGED = "_unchanged"
"""The column that names those which are empty because an update did not touch them, and not because they are null."""

_NOT_BRACKETS = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[^"\[\]{}]+')
_NULL = msgspec.Raw(b"null")

Fields = dict[str, msgspec.Raw]
Row = list[bytes | None]
"""A row's JSON values, with None where the field is null or absent."""

_FORMULA = re.compile(r"[\t\r]|\s*[=+@]|\s*-(?![0-9][0-9.,]*([eE][-+]?[0-9]+)?\Z)")


class Table:
    """Gives the columns and rows of one file."""

    def __init__(self, lines: StagedLines, columns: Columns, *, has_fixed_columns: bool) -> None:
        self._lines = lines
        self._extra_index = None if has_fixed_columns or EXTRA not in columns else list(columns).index(EXTRA)
        self.names = list(columns)
        self.types = list(columns.values())

    def rows(self) -> Iterator[Row]:
        for fields in map(decode_fields, self._lines):
            if self._extra_index is None:
                yield [cell_value(fields.get(name)) for name in self.names]
                continue
            column_fields = set(_column_fields(fields))
            row = [cell_value(fields.pop(name) if name in column_fields else None) for name in self.names]
            row[self._extra_index] = msgspec.json.encode(fields) if fields else None
            yield row


class _StagedRow(NamedTuple):
    line: bytes
    fields: Fields
    """The fields that may have columns."""
    has_extra: bool
    """Whether the message has other fields too, which go into `EXTRA`."""
    source_types: bytes | None
    """A change event's header with the types of its source's columns."""


def _column_fields(fields: Fields) -> Fields:
    """Returns the fields that may have columns. That depends on the message alone, so it is the same in a retry."""
    if len(fields) > MAX_FIELDS:
        fields = dict(islice(((name, value) for name, value in fields.items() if value != _NULL), MAX_FIELDS))
    # A character has at most 4 bytes, so shorter names need not be encoded to be measured.
    if EXTRA in fields or max(map(len, fields), default=0) > MAX_NAME_BYTES // 4:
        return {name: value for name, value in fields.items() if name != EXTRA and len(name.encode()) <= MAX_NAME_BYTES}
    return fields


def cell_value(field: msgspec.Raw | None) -> bytes | None:
    value = b"null" if field is None else bytes(field)
    return None if value == b"null" else value


def _is_too_deep(line: bytes) -> bool:
    if line.count(b"[") + line.count(b"{") <= MAX_DEPTH:
        return False
    steps = (1 if bracket in b"[{" else -1 for bracket in _NOT_BRACKETS.sub(b"", line))
    return max(accumulate(steps), default=0) > MAX_DEPTH


class TableFormat(Format):
    """Stages JSON objects as rows. The columns are those of the setting `columns`, or else of the agreed schema."""

    has_types = True

    def __init__(self, config: FileConfig) -> None:
        super().__init__(config)
        self._declared = {name: parse_column_type(declared) for name, declared in config.types.items()}
        self._fixed_columns = set(config.columns)
        must_guess_types = self.has_types and not self._fixed_columns <= self._declared.keys()
        self.has_schema = not self._fixed_columns or must_guess_types

    def to_line(self, key: bytes | None, value: bytes | None) -> bytes:
        line = json_line(key, value)
        if _is_too_deep(line):
            raise Rejected(tr("the value is nested more than {limit} levels deep", limit=MAX_DEPTH))
        if value is None and self._fixed_columns and DELETED not in self._fixed_columns:
            raise Rejected(tr("a delete would look like any other row. Add {column} to columns", column=DELETED))
        return line

    def validate(self, fields: Fields) -> None:
        """Raises `Rejected` for a row that `write` could not write exactly, whatever the schema."""
        for name, declared in self._declared.items():
            if not declared.fits(cell_value(fields.get(name))):
                raise Rejected(tr("the field {name} does not fit its type, {type}", name=repr(name), type=declared))

    def stage(self, batch: Batch, indexes: list[int], schema: Schema) -> tuple[bytes, int]:
        rows: dict[int, _StagedRow] = {}
        rejections: dict[int, str] = {}
        for index in indexes:
            try:
                rows[index] = self._stage_row(batch.keys[index], batch.values[index], batch.headers[index])
            except Rejected as error:
                rejections[index] = str(error)
        if self.has_schema:
            rejections |= self._fit_to_schema(rows, schema)
        for index, reason in sorted(rejections.items()):
            batch.reject(index, reason)
        return b"\n".join([*(row.line for row in rows.values()), b""]), len(rows)

    def _stage_row(self, key: bytes | None, value: bytes | None, headers: Headers | None) -> _StagedRow:
        line, header_values = self.to_line(key, value), dict(headers or ())
        try:
            fields = decode_fields(line)
        except (ValueError, RecursionError):
            raise Rejected(
                tr("a row of {format} needs a JSON object, and the value is not one", format=self.config.format)
            ) from None
        if self._fixed_columns and self._fixed_columns.isdisjoint(fields):
            raise Rejected(tr("the value has none of the fields in columns"))
        if (header := header_values.get(UNCHANGED_HEADER)) and value is not None:
            unchanged = [name for name in read_column_names(UNCHANGED_HEADER, header) if name not in fields]
            would_look_null = not self._fixed_columns.isdisjoint(unchanged) and UNCHANGED not in self._fixed_columns
            if would_look_null:
                raise Rejected(
                    tr(
                        "a value that the update left out would look like null. Add {column} to columns",
                        column=UNCHANGED,
                    )
                )
            if unchanged:
                fields[UNCHANGED] = msgspec.Raw(msgspec.json.encode(unchanged))
                line = msgspec.json.encode(fields)
        self.validate(fields)
        column_fields = {name: fields.get(name, _NULL) for name in self.config.columns} or _column_fields(fields)
        has_extra = not self._fixed_columns and len(column_fields) < len(fields)
        return _StagedRow(line, column_fields, has_extra, header_values.get(TYPES_HEADER))

    def _fit_to_schema(self, rows: dict[int, _StagedRow], schema: Schema) -> dict[int, str]:
        """Adds the columns that the rows need. Removes the rows that do not fit, and returns the reasons by index."""
        reasons: dict[int, str] = {}
        checked = 0
        # Another copy may add columns first, with other types. So each new column is checked, whoever proposed it.
        while True:
            if self.has_types:
                for name, column_type in islice(schema.columns.items(), checked, None):
                    reasons |= self._remove_cast_errors(rows, name, column_type)
            checked = len(schema.columns)
            needed = self._needed_columns(list(rows.values()), schema.columns)
            new = [name for name in needed if name not in schema.columns]
            if not new:
                schema.mark_used(needed)
                return reasons
            schema.propose(self._choose_types(new, list(rows.values())))

    def _remove_cast_errors(self, rows: dict[int, _StagedRow], name: str, column_type: ColumnType) -> dict[int, str]:
        """Removes the rows whose field does not fit the column's guessed type, and returns the reasons by index."""
        if column_type.name == "text" or name in self._declared:  # Text holds anything, and `validate` checks the rest.
            return {}
        invalid = [index for index, row in rows.items() if not column_type.fits(cell_value(row.fields.get(name)))]
        reasons = {}
        for index in invalid:
            del rows[index]
            reasons[index] = tr(
                "the field {name} does not fit {type}, its type in the node's other files. "
                "Correct the message, or give the field another type in `types`",
                name=repr(name),
                type=column_type,
            )
        return reasons

    def _needed_columns(self, rows: list[_StagedRow], columns: Columns) -> list[str]:
        """Returns the columns that the rows go into, as far as `MAX_COLUMNS` leaves room."""
        if not rows:
            return []
        if self._fixed_columns:
            return self.config.columns
        names = dict.fromkeys(chain(self._declared, *(row.fields for row in rows)))
        # A reader that takes the columns from the first file must still see which later rows are deletes.
        if any(row.source_types for row in rows):
            names |= dict.fromkeys((DELETED, UNCHANGED))
        new = [name for name in names if name not in columns]
        surplus = set(new[max(MAX_COLUMNS - len(columns), 0) :])
        needed = [name for name in names if name not in surplus]
        would_have_no_column = not (names or columns)
        if surplus or any(row.has_extra for row in rows) or would_have_no_column:
            needed.append(EXTRA)
        return needed

    def _choose_types(self, names: list[str], rows: list[_StagedRow]) -> Columns:
        if not self.has_types:
            return dict.fromkeys(names, TEXT)
        values: dict[str, set[bytes]] = {name: set() for name in names}
        values.get(DELETED, set()).add(b"true")
        for row in rows:
            for name, field in row.fields.items():
                if name in values and field != _NULL:
                    values[name].add(bytes(field))
        sources = _source_types(rows)
        return {name: self._declared.get(name) or guess_type(values[name], sources.get(name)) for name in names}

    def files(self, lines: StagedLines, columns: Columns) -> Iterator[OutputFile]:
        names = self.config.columns or columns
        types: dict[str, ColumnType] = {name: self._declared.get(name) or columns.get(name, TEXT) for name in names}
        yield OutputFile(partial(self.write, Table(lines, types, has_fixed_columns=bool(self._fixed_columns))))

    @abstractmethod
    def write(self, table: Table, target: IO[bytes]) -> None: ...


def _source_types(rows: list[_StagedRow]) -> Mapping[str, SourceType]:
    """Returns the newest type that change events give each field."""
    types: dict[str, SourceType] = {}
    for header in dict.fromkeys(row.source_types for row in rows if row.source_types):
        with suppress(Rejected):
            types |= read_types(header)
    return types


class Csv(TableFormat):
    """Writes CSV as in RFC 4180, with a chosen delimiter and encoding."""

    extension = ".csv"
    content_type = "text/csv"
    has_types = False

    def validate(self, fields: Fields) -> None:
        encoding = self.config.encoding
        if encoding.startswith("utf"):
            return
        for name in self.config.columns or fields:
            try:
                (name + as_text(bytes(fields.get(name, b"null")))).encode(encoding)
            except UnicodeEncodeError as error:
                raise Rejected(
                    tr(
                        "the field {name} holds {character}, which {encoding} lacks",
                        name=repr(name[:100]),
                        character="U+" + format(ord(error.object[error.start]), "04X"),
                        encoding=encoding,
                    )
                ) from None

    def write(self, table: Table, target: IO[bytes]) -> None:
        escape = _escape_formula if self.config.escape_formulas else str
        stream = io.TextIOWrapper(target, self.config.encoding, newline="")
        writer = csv.writer(stream, delimiter=self.config.delimiter)
        if self.config.header:
            writer.writerow(map(escape, table.names))
        writer.writerows([escape(as_text(value)) if value else "" for value in row] for row in table.rows())
        stream.detach()


def _escape_formula(content: str) -> str:
    return "'" + content if _FORMULA.match(content) else content
