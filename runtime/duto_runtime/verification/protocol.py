"""Defines the lines of JSON that pass between the control plane and the process of a verification.

The process reads a `Request`, and compares. It then obeys each `Command`, and exits when its standard input closes. It
writes an `Update` now and then, and ends each of those steps with one that is `done`.
"""

from typing import Literal

import msgspec

from duto_runtime.sdk.spec import Spec

MAX_EXAMPLES = 100_000
"""The most rows that one Output's report names."""
MAX_REPAIRS = 200_000
"""The most keys that one repair sends for one Output. Its Input holds them in memory."""

Kind = Literal["missing", "extra", "different"]


class Request(msgspec.Struct, kw_only=True):
    output: Spec
    inputs: list[Spec]
    secrets: dict[str, str]
    """The files of those nodes' secrets folders, by name."""
    examples: int
    """The most rows to name for each table."""
    rows_per_second: int | None
    timeout: float
    """The longest wait, in seconds, for the nodes to catch up or for a lock to be released."""


class Command(msgspec.Struct):
    action: Literal["repair", "recheck"]
    """`repair` writes checkpoints, so the Inputs must be stopped."""
    no_deletes: list[str] = []
    """The topics to which a repair must send no key of an extra row."""


class Example(msgspec.Struct):
    key: str
    kind: Kind
    columns: list[str]
    dead_letter: int | None = None


class TableReport(msgspec.Struct, kw_only=True):
    node: int
    input: int
    table: str
    topic: str
    destination: str | None = None
    rows: int = 0
    missing: int = 0
    extra: int = 0
    different: int = 0
    examples: list[Example] = []
    other_writer: str | None = None
    """What shows that the destination table also gets rows from elsewhere, as a clause."""
    resent: int = 0
    error: str | None = None

    @property
    def differences(self) -> int:
        return self.missing + self.extra + self.different


class Update(msgspec.Struct, kw_only=True):
    progress: str | None = None
    done: bool = False
    tables: list[TableReport] = []
    error: str | None = None
    """Why the process could not continue."""
