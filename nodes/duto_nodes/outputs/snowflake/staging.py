"""Turns messages into rows of the staging table, keeps them on disk until the flush, and uploads them.

All tables of a flush share one staging table. Each of their columns has a numbered slot in it. A staged row has:

- `T`, the number of its table, and `N`, the number of its message
- `KEYED`, which is true for an upsert or a delete, and `GONE`, which is true for a delete
- `V3`, the text of the column in slot 3, and `H3`, whether the message has that field, if some messages lack it
"""

import uuid
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from duto_i18n import tr
from duto_nodes.connections.snowflake.session import NO_COLLATION, Session, literal, quoted
from duto_nodes.outputs.snowflake.catalog import STAGING_TABLE, Table
from duto_nodes.outputs.snowflake.schema import SchemaEditor, plan_table
from duto_nodes.outputs.snowflake.values import convert_field
from duto_nodes.outputs.tables.batches import Messages
from duto_nodes.outputs.tables.columns import map_to_columns, match_name, reject_wrong_key
from duto_nodes.outputs.tables.config import TableConfig
from duto_nodes.outputs.tables.rows import ABSENT, RowReader, Rows
from duto_runtime.sdk.errors import Misconfigured, Rejected, Unavailable
from duto_runtime.sdk.message import Batch, Headers, Message, Redrive
from duto_runtime.sdk.node import Rejections

_ROW_GROUP_BYTES = 8 * 1024 * 1024
_STAGING_TYPES = {pa.int64(): "NUMBER(18,0)", pa.bool_(): "BOOLEAN", pa.string(): f"VARCHAR {NO_COLLATION}"}
_MessageColumns = tuple[
    list[bytes | None], list[bytes | None], list[Headers | None], list[str], list[int], list[int], list[int]
]


class Converted(NamedTuple):
    """Holds rows that a table can take, and that are not staged yet."""

    planned: Table
    """The table as it must be for them."""
    rows: Rows
    texts: dict[str, pa.Array]


class TableLoad:
    """Stages one table's rows for one flush, and plans the columns that the table needs for them."""

    def __init__(self, number: int, table: Table, config: TableConfig, schema_editor: SchemaEditor) -> None:
        self.number = number
        self.stored = table
        """The table as it is in Snowflake."""
        self.planned = table
        """The table as it must be for the staged rows."""
        self.slots: dict[str, int] = {}
        self.key: tuple[str, ...] = ()
        self.appends = self.upserts = self.deletes = 0
        self._present_counts: Counter[str] = Counter()
        self._config = config
        self._reader = RowReader(config)
        self._fetch_whole_digits = cache(partial(schema_editor.fetch_whole_digits, table))
        self._find_blocker = cache(partial(schema_editor.find_blocker, table))

    def has_absent(self, column: str) -> bool:
        """Says whether some appended or upserted row lacks the column's field."""
        return self._present_counts[column] < self.appends + self.upserts

    def absent_not_null_columns(self) -> list[str]:
        """Returns the columns that a new row must have, and that some message leaves out."""
        return [
            column.name
            for column in self.planned.columns.values()
            if column.not_null and not column.generated and not column.default and self.has_absent(column.name)
        ]

    def stage(self, chunk: Messages, numbers: Sequence[int]) -> list[pa.RecordBatch]:
        """Returns the staged rows of all the messages, or stages none and raises `Rejected`."""
        if not (rows := self._read(chunk)).count:
            return []
        return [self.accept(self._convert(self.planned, self._match_columns(rows)), numbers[-rows.count :])]

    def _read(self, chunk: Messages) -> Rows:
        rows = self._reader.read(chunk)
        return rows if self.planned.columns else rows.without_leading_deletes()

    def _match_columns(self, rows: Rows) -> Rows:
        rows = map_to_columns(rows, self.planned.columns, self.planned.column_name)
        if rows.key and self.planned.columns:
            self._check_key(rows.key)
        return rows

    def _convert(self, table: Table, rows: Rows, given: Collection[str] = ()) -> Converted:
        """Plans the table for the rows, and converts them. The caller fills the columns that are `given`."""
        planned = plan_table(table, rows, self._fetch_whole_digits, self._find_blocker)
        columns = [column for column in planned.columns.values() if not column.generated and column.name not in given]
        if not rows.key:  # An upsert may leave a column out if its row exists, which is checked in the flush.
            for column in columns:
                is_absent = column.name not in rows.fields or rows.fields[column.name].has_absent
                if is_absent and column.not_null and not column.default:
                    raise Rejected(tr('column "{column}" is NOT NULL, and its field is missing', column=column.name))
        texts = {
            column.name: convert_field(rows.fields[column.name], column, key=column.name in rows.key)
            for column in columns
            if column.name in rows.fields
        }
        return Converted(planned, rows, texts)

    def accept(self, converted: Converted, numbers: Sequence[int]) -> pa.RecordBatch:
        """Lays the rows out as the staging table has them, counts them, and adopts their plan.

        This comes last, so that a rejected message leaves no column behind.
        """
        self.planned, rows, texts = converted
        arrays = {"T": pa.repeat(self.number, rows.count), "N": pa.array(numbers, pa.int64())}
        arrays["KEYED"] = pa.repeat(bool(rows.key), rows.count)
        if deletes := set(rows.deletes):
            arrays["GONE"] = pa.array([index in deletes for index in range(rows.count)])
        for name, array in texts.items():
            slot = self.slots.setdefault(name, len(self.slots))
            arrays[f"V{slot}"] = array
            present = rows.count - len(deletes)
            if rows.fields[name].has_absent:
                arrays[f"H{slot}"] = pa.array([value is not ABSENT for value in rows.fields[name].values])
                present = arrays[f"H{slot}"].true_count
            self._present_counts[name] += present
        if rows.key:
            self.key = rows.key
            self.upserts += rows.count - len(deletes)
            self.deletes += len(deletes)
        else:
            self.appends += rows.count
        return pa.record_batch(arrays)

    def _check_key(self, key: Sequence[str]) -> None:
        table = self.planned
        if self._config.key:
            require_key_columns(table, key)
            return
        reject_wrong_key(key, table.name, table.columns, [set(table.key)] if table.key else [])
        if set(key) != set(table.key):
            statement = f"ALTER TABLE {table.sql} ADD PRIMARY KEY ({', '.join(map(quoted, key))})"
            raise Misconfigured(
                tr(
                    "the message's key ({key}) is not the primary key of table {table}. "
                    "Name it in `key`, or run: {sql}",
                    key=", ".join(key),
                    table=table.name,
                    sql=statement,
                )
            )


def require_key_columns(table: Table, key: Sequence[str]) -> None:
    """Raises `Misconfigured` unless each field of the key has a column that can be written."""
    for field in key:
        name = match_name(table.column_name(field), table.columns)
        if name is None or table.columns[name].generated:
            raise Misconfigured(
                tr(
                    'table {table} has no writable column "{column}" for the key ({key})',
                    table=table.name,
                    column=field,
                    key=", ".join(key),
                )
            )


class Spool:
    """Keeps a flush on disk, so that memory does not grow with it.

    It has the staged rows, and the messages themselves in case Snowflake refuses one. Messages are numbered from 0.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._messages = TemporaryFile(dir=folder)  # noqa: SIM115
        self._rows = TemporaryFile(dir=folder)  # noqa: SIM115
        self.count = 0

    @property
    def size(self) -> int:
        return max(self._messages.tell(), self._rows.tell())

    def add_messages(self, batch: Batch) -> None:
        columns = (
            batch.keys,
            batch.values,
            batch.headers,
            batch.topics,
            batch.partitions,
            batch.offsets,
            batch.timestamps,
        )
        _write_frame(self._messages, msgspec.msgpack.encode((columns, batch.redrives)))
        self.count += len(batch)

    def add_rows(self, rows: pa.RecordBatch) -> None:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema) as writer:
            writer.write_batch(rows)
        _write_frame(self._rows, memoryview(sink.getvalue()))

    def rejections(self, reasons: Mapping[int, str]) -> Iterator[Rejections]:
        """Reads back the messages whose numbers are in `reasons`, and yields them a batch at a time."""
        first = 0
        for frame in _read_frames(self._messages):
            columns, redrives = msgspec.msgpack.decode(frame, type=tuple[_MessageColumns, dict[int, Redrive]])
            messages = list(map(Message, *columns[:3], repeat(""), *columns[3:]))
            for index, redrive in redrives.items():
                messages[index].redrive = redrive
            yield [(message, reasons[number]) for number, message in enumerate(messages, first) if number in reasons]
            first += len(messages)

    def upload(self, session: Session, slot_count: int, sparse_slots: Collection[int]) -> None:
        """Fills the staging table. `sparse_slots` are the slots whose field some rows lack.

        The table is recreated and the file has a new name, so Snowflake's load history cannot make COPY skip the file.
        """
        fields = {"T": pa.int64(), "N": pa.int64(), "KEYED": pa.bool_(), "GONE": pa.bool_()}
        fields |= {f"V{slot}": pa.string() for slot in range(slot_count)}
        fields |= {f"H{slot}": pa.bool_() for slot in sparse_slots}
        columns = ", ".join(f"{name} {_STAGING_TYPES[type_]}" for name, type_ in fields.items())
        path = self._folder / f"{uuid.uuid4().hex}.parquet"
        try:
            sent = self._write_parquet(path, pa.schema(fields))
            session.run(f"CREATE OR REPLACE TEMPORARY TABLE {STAGING_TABLE} ({columns})")
            session.run(f"PUT {literal(f'file://{path}')} @%{STAGING_TABLE} AUTO_COMPRESS = FALSE")
        finally:
            path.unlink(missing_ok=True)
        copied = session.run(
            f"COPY INTO {STAGING_TABLE} FROM @%{STAGING_TABLE}/ FILES = ('{path.name}') "
            "FILE_FORMAT = (TYPE = PARQUET NULL_IF = ()) MATCH_BY_COLUMN_NAME = CASE_SENSITIVE "
            "ON_ERROR = ABORT_STATEMENT PURGE = TRUE"
        )
        if (loaded := sum(int(file.get("rows_loaded", 0)) for file in copied)) != sent:
            raise Unavailable(
                tr("Snowflake copied {loaded} of {sent} staged rows; sending them again", loaded=loaded, sent=sent)
            )
        session.run("COMMIT")

    def close(self) -> None:
        self._messages.close()
        self._rows.close()

    def _write_parquet(self, path: Path, schema: pa.Schema) -> int:
        """Writes all the staged rows to one file, and returns how many there are."""
        group = []
        count = size = 0
        with pq.ParquetWriter(path, schema, use_dictionary=False, write_statistics=False) as writer:
            for frame in _read_frames(self._rows):
                rows = pa.ipc.open_stream(frame).read_next_batch()
                group.append(pa.record_batch([_column_or_default(rows, field) for field in schema], schema=schema))
                count += rows.num_rows
                size += group[-1].nbytes
                if size >= _ROW_GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(group))
                    group, size = [], 0
            if group:
                writer.write_table(pa.Table.from_batches(group))
        return count


def _column_or_default(rows: pa.RecordBatch, field: pa.Field) -> pa.Array:
    """Returns a column of the staging table, also for rows that were staged without it.

    Then a text is null, `GONE` is false, and `H3` says whether the rows were staged with `V3`.
    """
    if rows.schema.get_field_index(field.name) >= 0:
        return rows[field.name]
    if field.type == pa.string():
        return pa.nulls(rows.num_rows, field.type)
    is_present = field.name.startswith("H") and rows.schema.get_field_index(f"V{field.name[1:]}") >= 0
    return pa.repeat(is_present, rows.num_rows)


def _write_frame(file: IO[bytes], frame: bytes | memoryview) -> None:
    file.write(len(frame).to_bytes(8))
    file.write(frame)


def _read_frames(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    while length := file.read(8):
        yield file.read(int.from_bytes(length))
