"""Gathers a file's rows into the messages and dead letters of one commit."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from duto_i18n import tr
from duto_nodes.inputs.files.rows import Row
from duto_runtime import MAX_MESSAGE_BYTES, Headers, Message

FILE_HEADER = "duto-file"
LINE_HEADER = "duto-line"
MAX_ROWS = 20_000
_MAX_BYTES = 8 * 2**20
_MAX_KEY_BYTES = 64 * 1024
"""With this limit, the runtime never rejects a message. The node must know of every rejection before it deletes."""


@dataclass
class RowBatch:
    line: int
    """The line of the last row."""
    messages: list[Message] = field(default_factory=list)
    rejected: list[tuple[Message, str]] = field(default_factory=list)
    is_last: bool = True


def dead_letter(name: str, id: str, value: bytes, headers: Headers, row: int = 0) -> Message:
    """Makes the message of a dead letter. `id` tells it from those of other content under the same name."""
    return Message(None, value, headers, topic=f"{name}#{id[:12]}", offset=row, timestamp=time.time_ns() // 10**6)


def batches(rows: Iterator[Row], name: str, digest: str, sent: int) -> Iterator[RowBatch]:
    """Yields at least one batch. `sent` is the number of the file's rows that came before these."""
    file_header = (FILE_HEADER, name.encode())
    batch, size, full_at = RowBatch(0), 0, sent + MAX_ROWS
    for number, (line, key, value, reason) in enumerate(rows, sent + 1):
        if number > full_at or size > _MAX_BYTES:
            batch.is_last = False
            yield batch
            batch, size, full_at = RowBatch(0), 0, number - 1 + MAX_ROWS
        batch.line = line
        headers: Headers = [file_header, (LINE_HEADER, b"%d" % line)]
        size += (length := len(value))
        if length > MAX_MESSAGE_BYTES:
            reason = tr("the row is over the limit of 1 MiB for a message. Only its start is kept here")
        elif key and len(key) > _MAX_KEY_BYTES:
            reason = tr("the key is over the limit of {limit:,} bytes", limit=_MAX_KEY_BYTES)
        if reason is None:
            batch.messages.append(Message(key, value, headers))
        else:
            letter = dead_letter(name, digest, value[:MAX_MESSAGE_BYTES], headers, number)
            batch.rejected.append((letter, tr("{file}, line {line}: {reason}", file=name, line=line, reason=reason)))
    yield batch
