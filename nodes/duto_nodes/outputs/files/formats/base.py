"""What a format does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

from duto_nodes.outputs.files.config import FileConfig
from duto_nodes.outputs.files.schemas import Columns, Schema
from duto_nodes.outputs.files.staging import Lines
from duto_runtime import Batch, Rejected


class File(NamedTuple):
    write: Callable[[IO[bytes]], object]
    """Writes the same bytes for the same lines, with bounded memory."""
    tag: str = ""
    """Goes into the name, to tell apart and order the files of a format that makes several for one path."""


class Format(ABC):
    extension: str
    content_type: str
    compresses_itself = False
    has_schema = False
    """Whether the files' columns come from the node's `Schema`."""

    def __init__(self, config: FileConfig) -> None:
        self.config = config

    @abstractmethod
    def line(self, key: bytes | None, value: bytes | None) -> bytes:
        """A message as it is staged, with no line break, or `Rejected`.

        The outcome depends on this message alone.
        """

    def stage(self, batch: Batch, indexes: list[int], schema: Schema) -> tuple[bytes, int]:
        """The lines of these messages, and how many they are. Rejects the others, and the same ones in a retry."""
        lines = []
        for index in indexes:
            try:
                lines.append(self.line(batch.keys[index], batch.values[index]))
            except Rejected as error:
                batch.reject(index, str(error))
        return b"\n".join([*lines, b""]), len(lines)

    @abstractmethod
    def files(self, lines: Lines, columns: Columns) -> Iterator[File]:
        """The files of one path."""
