"""What is on its way to one table."""

import uuid
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from duto_i18n import tr
from duto_nodes.connections.snowflake.session import NO_COLLATION, Session, literal, quoted
from duto_nodes.outputs.snowflake.catalog import STAGING, Table
from duto_nodes.outputs.snowflake.schema import Schema, plan
from duto_nodes.outputs.snowflake.values import fit
from duto_nodes.outputs.tables.batches import Messages
from duto_nodes.outputs.tables.columns import by_column, match_name, reject_stray_key
from duto_nodes.outputs.tables.config import TableConfig
from duto_nodes.outputs.tables.rows import ABSENT, RowReader, Rows
from duto_runtime.sdk.errors import Misconfigured, Rejected, Unavailable
from duto_runtime.sdk.message import Batch, Headers, Message, Redrive
from duto_runtime.sdk.node import Rejections


class Load:
    """Turns messages into rows of the staging table, which all of a flush's tables share.

    There a row has its table's number `T`, its message's number `N`, `KEYED` unless it is appended, and `GONE` if it is
    a delete. The column in slot 3 has its text in `V3` and, where some rows lack it, its presence in `H3`.
    """

    def __init__(self, number: int, table: Table, config: TableConfig, schema: Schema) -> None:
        self.number = number
        self.stored = self.planned = table
        self.slots: dict[str, int] = {}
        self.key: tuple[str, ...] = ()
        self.appends = self.puts = self.deletes = 0
        self._present: Counter[str] = Counter()
        self._config = config
        self._reader = RowReader(config)
        self._stored_digits = cache(partial(schema.stored_digits, table))
        self._obstacle = cache(partial(schema.obstacle, table))

    def is_partial(self, column: str) -> bool:
        return self._present[column] < self.appends + self.puts

    def lacking(self) -> list[str]:
        """The columns that a new row must have, and that some message leaves out."""
        needed = (each for each in self.planned.columns.values() if each.required and not each.generated)
        return [each.name for each in needed if not each.default and self.is_partial(each.name)]

    def stage(self, chunk: Messages, numbers: Sequence[int]) -> pa.RecordBatch | None:
        """Take all of the messages, or none and raise `Rejected`."""
        rows = self._reader.read(chunk)
        if not self.planned.columns and not (rows := rows.from_first_put()).count:
            return None
        rows = by_column(rows, self.planned.columns, self.planned.column_name)
        if rows.key and self.planned.columns:
            self._check_key(rows.key)
        planned = plan(self.planned, rows, self._stored_digits, self._obstacle)
        columns = [column for column in planned.columns.values() if not column.generated]
        for column in columns:
            lacking = column.name not in rows.fields or rows.fields[column.name].partial
            if lacking and column.required and not column.default and not rows.key:
                raise Rejected(tr('column "{column}" is NOT NULL, and its field is missing', column=column.name))
        given = (each for each in columns if each.name in rows.fields)
        texts = {each.name: fit(rows.fields[each.name], each, key=each.name in rows.key) for each in given}
        self.planned = planned
        return self._accept(rows, texts, numbers[-rows.count :])

    def _accept(self, rows: Rows, texts: dict[str, pa.Array], numbers: Sequence[int]) -> pa.RecordBatch:
        arrays = {"T": pa.repeat(self.number, rows.count), "N": pa.array(numbers, pa.int64())}
        arrays["KEYED"] = pa.repeat(bool(rows.key), rows.count)
        if deletes := set(rows.deletes):
            arrays["GONE"] = pa.array([index in deletes for index in range(rows.count)])
        for name, array in texts.items():
            slot = self.slots.setdefault(name, len(self.slots))
            arrays[f"V{slot}"] = array
            present = rows.count - len(deletes)
            if rows.fields[name].partial:
                arrays[f"H{slot}"] = pa.array([value is not ABSENT for value in rows.fields[name].values])
                present = arrays[f"H{slot}"].true_count
            self._present[name] += present
        if rows.key:
            self.key = rows.key
            self.puts += rows.count - len(deletes)
            self.deletes += len(deletes)
        else:
            self.appends += rows.count
        return pa.record_batch(arrays)

    def _check_key(self, key: Sequence[str]) -> None:
        table = self.planned
        if self._config.key:
            require_key_columns(table, key)
            return
        reject_stray_key(key, table.name, table.columns, [set(table.key)] if table.key else [])
        if set(key) != set(table.key):
            raise Misconfigured(
                tr(
                    "the message's key ({key}) is not the primary key of table {table}. Name it in `key`, or "
                    "run: ALTER TABLE {sql} ADD PRIMARY KEY ({names})",
                    key=", ".join(key),
                    table=table.name,
                    sql=table.sql,
                    names=", ".join(map(quoted, key)),
                )
            )


def require_key_columns(table: Table, key: Sequence[str]) -> None:
    for field in key:
        name = match_name(table.column_name(field), table.columns)
        if name is None or table.columns[name].generated:
            raise Misconfigured(
                tr(
                    'table {table} has no writable column "{field}" for the key ({key})',
                    table=table.name,
                    field=field,
                    key=", ".join(key),
                )
            )


_GROUP_BYTES = 8 * 1024 * 1024
_SQL_TYPES = {pa.int64(): "NUMBER(18,0)", pa.bool_(): "BOOLEAN", pa.string(): f"VARCHAR {NO_COLLATION}"}
_Columns = tuple[
    list[bytes | None], list[bytes | None], list[Headers | None], list[str], list[int], list[int], list[int]
]


class Spool:
    """The staged rows, and the messages themselves in case Snowflake refuses one. Messages are numbered from 0."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._messages = TemporaryFile(dir=folder)  # noqa: SIM115
        self._rows = TemporaryFile(dir=folder)  # noqa: SIM115
        self.count = 0

    @property
    def size(self) -> int:
        return max(self._messages.tell(), self._rows.tell())

    def keep(self, batch: Batch) -> None:
        columns = (
            batch.keys,
            batch.values,
            batch.headers,
            batch.topics,
            batch.partitions,
            batch.offsets,
            batch.timestamps,
        )
        _append(self._messages, msgspec.msgpack.encode((columns, batch.redrives)))
        self.count += len(batch)

    def add(self, rows: pa.RecordBatch) -> None:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema) as writer:
            writer.write_batch(rows)
        _append(self._rows, memoryview(sink.getvalue()))

    def rejections(self, reasons: Mapping[int, str]) -> Iterator[Rejections]:
        """The messages of these numbers, a batch at a time."""
        first = 0
        for frame in _frames(self._messages):
            columns, redrives = msgspec.msgpack.decode(frame, type=tuple[_Columns, dict[int, Redrive]])
            messages = list(map(Message, *columns[:3], repeat(""), *columns[3:]))
            for index, redrive in redrives.items():
                messages[index].redrive = redrive
            yield [(message, reasons[at]) for at, message in enumerate(messages, first) if at in reasons]
            first += len(messages)

    def upload(self, session: Session, slots: int, partial: Collection[int]) -> None:
        """Fill the staging table. It is made anew and the file has a new name, so no load history can skip it."""
        fields = {"T": pa.int64(), "N": pa.int64(), "KEYED": pa.bool_(), "GONE": pa.bool_()}
        fields |= {f"V{slot}": pa.string() for slot in range(slots)} | {f"H{slot}": pa.bool_() for slot in partial}
        columns = ", ".join(f"{name} {_SQL_TYPES[type_]}" for name, type_ in fields.items())
        path = self._folder / f"{uuid.uuid4().hex}.parquet"
        try:
            sent = self._write(path, pa.schema(fields))
            session.run(f"CREATE OR REPLACE TEMPORARY TABLE {STAGING} ({columns})")
            session.run(f"PUT {literal(f'file://{path}')} @%{STAGING} AUTO_COMPRESS = FALSE")
        finally:
            path.unlink(missing_ok=True)
        copied = session.run(
            f"COPY INTO {STAGING} FROM @%{STAGING}/ FILES = ('{path.name}') "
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

    def _write(self, path: Path, schema: pa.Schema) -> int:
        group, count, size = [], 0, 0
        with pq.ParquetWriter(path, schema, use_dictionary=False, write_statistics=False) as writer:
            for frame in _frames(self._rows):
                rows = pa.ipc.open_stream(frame).read_next_batch()
                group.append(pa.record_batch([_column(rows, field) for field in schema], schema=schema))
                count, size = count + rows.num_rows, size + group[-1].nbytes
                if size >= _GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(group))
                    group, size = [], 0
            if group:
                writer.write_table(pa.Table.from_batches(group))
        return count


def _column(rows: pa.RecordBatch, field: pa.Field) -> pa.Array:
    if rows.schema.get_field_index(field.name) >= 0:
        return rows[field.name]
    if field.type == pa.string():
        return pa.nulls(rows.num_rows, field.type)
    is_given = field.name.startswith("H") and rows.schema.get_field_index(f"V{field.name[1:]}") >= 0
    return pa.repeat(is_given, rows.num_rows)


def _append(file: IO[bytes], frame: bytes | memoryview) -> None:
    file.write(len(frame).to_bytes(8))
    file.write(frame)


def _frames(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    while length := file.read(8):
        yield file.read(int.from_bytes(length))
