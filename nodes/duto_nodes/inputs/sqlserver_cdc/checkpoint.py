"""Defines the checkpoint that says how far a table has been read.

It is stored under the table's route, and every later release must read it. `name=` gives a field's stored name.
"""

import msgspec

from duto_nodes.inputs.cdc.table import TableCheckpoint


class Checkpoint(TableCheckpoint, kw_only=True):
    instance: str
    """The capture instance's name and time of creation."""
    lsn: str
    """The first commit that has not been read to its end, in hexadecimal."""
    last_row: tuple[int | None, str, int] | None = msgspec.field(default=None, name="within")
    """The command id, sequence value and operation of the last row that was read of that commit."""
    max_lsn: str | None = msgspec.field(default=None, name="seen")
    """A commit that the database had captured, no earlier than any that was read. Its absence reveals a restore."""
    max_lsn_time: str | None = msgspec.field(default=None, name="seen_time")
    """When `max_lsn` was committed. It is needed because a restored database reuses LSNs for other commits."""


def add_to_lsn(lsn: bytes, amount: int) -> bytes:
    """Adds to an LSN, which is an unsigned big-endian number. No LSN lies between two that differ by 1."""
    return (int.from_bytes(lsn) + amount).to_bytes(10)
