"""Writes a load's rows, in order, as Parquet files."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import compress
from pathlib import Path
from typing import BinaryIO

import duckdb
import msgspec
from sqlglot import exp

from duto_medallion.base.tables import AMBIGUOUS_NUMBER, Shape
from duto_medallion.bronze.readers.columns import UNPARSED, ColumnRegistry

Token = bytes | msgspec.Raw
"""A value as JSON text on one line, or empty."""

_SEPARATOR = b"\x1f"
"""Separates the values in the spool. JSON text never holds a control character."""

_TEXT_OF_TOKEN = r"""
CREATE MACRO text_of(token) AS CASE
    WHEN token IS NULL OR token = 'null' THEN ''
    WHEN NOT starts_with(token, '"') THEN token
    WHEN contains(token, '\') AND json_valid(token) THEN replace(token ->> '$', chr(0), chr(65533))
    ELSE token[2:-2]
END
"""
_BYTES_IN_GROUP = 48 * 2**20
"""The size limit of a row group, which is held in memory until it is written. Each value costs 16 extra bytes."""

token = msgspec.json.Encoder().encode


class ParquetWriter:
    """Takes rows either from a CSV file that DuckDB reads itself, or one by one.

    Rows that are added one by one wait in a spool file, so that many small files make one Parquet file.
    """

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        folder: Path,
        columns: ColumnRegistry,
        first_row: int,
        ingest_at: datetime,
    ) -> None:
        self.columns = columns
        self.folder = folder
        self.rows = 0
        self.unparsed = 0
        self.json_numbers: set[str] = set()
        self.dotted_text: set[str] = set()
        """The names of the columns that have each of these two flags of a `Column`."""
        self._connection = connection
        self._first_row = first_row
        self._ingest_at = ingest_at.astimezone(UTC).replace(tzinfo=None) if ingest_at.tzinfo else ingest_at
        self._written: list[tuple[Path, Shape, int]] = []
        self._spool: BinaryIO | None = None
        self._spooled_rows = self._longest_line = 0
        self.begin_source("")
        connection.execute(_TEXT_OF_TOKEN)

    def begin_source(self, source: str) -> None:
        """Sets the `_source` of the rows that follow."""
        self._source = source.encode(errors="replace").decode()
        self._line_prefix = token(self._source) + _SEPARATOR

    def add(self, tokens: Iterable[Token]) -> None:
        """Adds one row, in the order of `columns.all`. It may omit the last values."""
        line = self._line_prefix + _SEPARATOR.join(tokens) + b"\n"
        if self._spool is None:
            self._spool = (self.folder / "spool").open("wb", buffering=2**20)
        if len(line) > self._longest_line:
            self._longest_line = len(line)
        self._spooled_rows += 1
        self._spool.write(line)

    def add_at(self, tokens: Mapping[int, Token]) -> None:
        """Adds one row, whose values are given by their columns' positions."""
        self.add([tokens.get(position, b"") for position in range(max(tokens, default=0) + 1)])

    def add_unparsed(self, text: str, extra_values: Mapping[int, Token] | None = None) -> None:
        self.unparsed += 1
        self.add_at({**(extra_values or {}), self.columns.add_internal(UNPARSED): token(text or '""')})

    def add_csv(self, path: Path, delimiter: str, positions: Sequence[int]) -> bool:
        """Adds a UTF-8 file that begins with its header. If a row has another width, it adds none and returns false."""
        self._flush()
        fields = {self.columns.all[position].name: f"c{position}" for position in positions}
        rows = f"""
            read_csv({_literal(path)}, columns = {_varchar_columns(fields.values())}, delim = {_literal(delimiter)},
                quote = '"', escape = '"', header = true, auto_detect = false, strict_mode = true,
                allow_quoted_nulls = false, compression = 'none', hive_partitioning = false)
            WHERE {" OR ".join(f"{field} IS NOT NULL" for field in fields.values())}"""
        values = {name: f"coalesce({field}, '')" for name, field in fields.items()}
        with path.open("rb") as file:
            sample = file.read(2**20)
        try:
            self._write_new(values | {"_source": _literal(self._source)}, rows, len(sample) // len(sample.splitlines()))
        except duckdb.InvalidInputException:
            return False
        self.dotted_text.update(fields)
        return True

    def finish(self) -> list[Path]:
        """Returns the written files. There is at least one, and all have the final shape."""
        self._flush()
        if not self._written:
            self._write_new({}, "range(0)", 0)
        for path, shape, row_size in self._written:
            if shape != self.columns.shape:
                rows = f"read_parquet({_literal(path)}, hive_partitioning = false)"
                self._write({name: f'"{name}"' for name in shape.names}, rows, row_size, wider := self.folder / "wider")
                wider.replace(path)
        return [path for path, *_ in self._written]

    def close(self) -> None:
        if self._spool is not None:
            self._spool.close()
            self._spool = None

    def _flush(self) -> None:
        if self._spool is None:
            return
        self.close()
        spool, size = self.folder / "spool", max(2**21, self._longest_line + 16)
        fields = {"_source": "source"} | {
            column.name: f"c{position}" for position, column in enumerate(self.columns.all)
        }
        rows = f"""
            read_csv({_literal(spool)}, columns = {_varchar_columns([*fields.values(), "spare"])}, delim = '\x1f',
                quote = '', escape = '', header = false, auto_detect = false, null_padding = true, new_line = '\\n',
                max_line_size = {size}, buffer_size = {2 * size}, hive_partitioning = false)"""
        values = {name: f"text_of({field})" for name, field in fields.items()}
        self._write_new(values, rows, spool.stat().st_size // self._spooled_rows)
        self._spooled_rows = self._longest_line = 0
        for names, form in (self.json_numbers, "-?[0-9]+[.eE].*"), (self.dotted_text, f'"{AMBIGUOUS_NUMBER}"'):
            seen = ", ".join(f"bool_or(regexp_full_match({field}, '{form}'))" for field in fields.values())
            names.update(compress(fields, self._connection.execute(f"SELECT {seen} FROM {rows}").fetchall()[0]))
        spool.unlink()

    def _write_new(self, values: Mapping[str, str], rows: str, row_size: int) -> None:
        path = self.folder / f"part-{len(self._written):05}.parquet"
        ingest_values = {
            "_ingest_at": f"TIMESTAMP '{self._ingest_at}'",
            "_row": f"row_number() OVER () + {self._first_row + self.rows - 1}",
        }
        self.rows += self._write({**values, **ingest_values}, rows, row_size, path)
        self._written.append((path, self.columns.shape, row_size))

    def _write(self, values: Mapping[str, str], rows: str, row_size: int, path: Path) -> int:
        """Writes a Parquet file, and returns its number of rows. Names are sanitised, so plain quotes are enough."""
        names = self.columns.shape.names
        selected = ", ".join(f'{values.get(name, _literal(""))} AS "{name}"' for name in names)
        group = min(122_880, 1 + _BYTES_IN_GROUP // (row_size + 16 * len(names)))
        options = f"FORMAT parquet, ROW_GROUP_SIZE {group}"
        copied = self._connection.execute(f"COPY (SELECT {selected} FROM {rows}) TO {_literal(path)} ({options})")
        return int(copied.fetchall()[0][0])


def _literal(text: str | Path) -> str:
    return exp.Literal.string(str(text)).sql("duckdb")


def _varchar_columns(fields: Iterable[str]) -> str:
    return "{" + ", ".join(f"{field}: 'VARCHAR'" for field in fields) + "}"
