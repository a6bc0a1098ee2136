"""Defines the checkpoint that says how far a table has been read.

It is stored under the table's route, and every later release must read it. `name=` gives a field's stored name.
"""

import msgspec


class Snapshot(msgspec.Struct, kw_only=True):
    """A snapshot in progress. It first scans the table, and then deletes the keys that the scan did not find."""

    end_offsets: list[int] = msgspec.field(name="ends")
    """The end offset of each partition of the table's topic when the snapshot began."""
    last_key: str | None = msgspec.field(default=None, name="after")
    """The last key that the scan read, as the JSON of its message's key."""
    scanned: bool = False
    """Whether the scan is complete, so that only the deletes remain."""


class Checkpoint(msgspec.Struct, kw_only=True):
    topic_id: str
    """The id of the table's topic. The checkpoint does not apply to a topic that was recreated."""
    snapshot_number: int
    """The table's `snapshot` setting when its last snapshot began."""
    source: str
    """The database's name and the table's object id, which a rename of the table keeps."""
    instance: str
    """The capture instance's name and time of creation."""
    key: list[str]
    """The `key_signature` of the table's key."""
    lsn: str
    """The first commit that has not been read to its end, in hexadecimal."""
    last_row: tuple[int | None, str, int] | None = msgspec.field(default=None, name="within")
    """The command id, sequence value and operation of the last row that was read of that commit."""
    max_lsn: str | None = msgspec.field(default=None, name="seen")
    """A commit that the database had captured, no earlier than any that was read. Its absence reveals a restore."""
    max_lsn_time: str | None = msgspec.field(default=None, name="seen_time")
    """When `max_lsn` was committed. It is needed because a restored database reuses LSNs for other commits."""
    snapshot: Snapshot | None = None


def add_to_lsn(lsn: bytes, amount: int) -> bytes:
    """Adds to an LSN, which is an unsigned big-endian number. No LSN lies between two that differ by 1."""
    return (int.from_bytes(lsn) + amount).to_bytes(10)
