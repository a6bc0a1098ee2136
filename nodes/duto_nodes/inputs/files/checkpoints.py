"""Remembers each file in a checkpoint of its own, so that a commit stores only the files that it concerns."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from duto_nodes.connections.filesystem import Entry

_PREFIX = "file/"


class FileState(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Says how far the latest content under one name has been sent."""

    entry: Entry | None = None
    """The file as it was when it had that content. With None, only the digest can tell whether it still has."""
    digest: str = ""
    rows: int = 0
    """The number of rows that are committed, as messages or as dead letters."""
    line: int = 0
    """The line of the last of those rows."""
    rejected: int = 0
    done: bool = False
    problem: str = ""
    """The id of the last problem with the whole file, so that a restart does not make a second dead letter of it."""
    missing_since: float | None = None

    @property
    def is_interrupted(self) -> bool:
        return self.rows > 0 and not self.done


class FileStates:
    def __init__(self, checkpoints: Mapping[str, Any]) -> None:
        self.by_name = {
            name.removeprefix(_PREFIX): msgspec.convert(state, FileState) for name, state in checkpoints.items()
        }
        self.changes: dict[str, FileState | None] = {}

    def __getitem__(self, name: str) -> FileState:
        return self.by_name.get(name) or FileState()

    def put(self, name: str, state: FileState) -> None:
        self.by_name[name] = self.changes[name] = state

    def update(self, name: str, **fields: Any) -> None:
        self.put(name, replace(self[name], **fields))

    def forget(self, name: str) -> None:
        del self.by_name[name]
        self.changes[name] = None

    def take_changes(self) -> dict[str, Any]:
        """Returns the checkpoints that have changed since the last call."""
        changes, self.changes = self.changes, {}
        return {_PREFIX + name: msgspec.to_builtins(state) for name, state in changes.items()}
