"""What waits for the next flush, on disk so that memory does not grow with it."""

import uuid
from collections.abc import Collection, Iterator, Mapping
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from duto_i18n import tr
from duto_nodes.connections.snowflake.session import NO_COLLATION, Session, literal
from duto_runtime.sdk.errors import Unavailable
from duto_runtime.sdk.message import Batch, Headers, Message, Redrive
from duto_runtime.sdk.node import Rejections

STAGING = "_DUTO_STAGING"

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
