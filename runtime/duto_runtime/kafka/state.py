"""Reads and writes a node's state topic, which is compacted. Its values are JSON.

| Key | Holds |
|---|---|
| `claim/SLOT` | Who has the slot |
| `checkpoint/GENERATION/NAME` | A checkpoint |
| `agreed/NAME/RANDOM` | A proposal for `Context.agree` |
| `accepted/ID` | An operator's consent to a loss or a repeat |
| `tracked/…`, `start/…` | See `resuming.py` and `starts.py` |
"""

import sys
import time
import uuid
from collections.abc import Mapping
from typing import Any

import msgspec
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka import Message as Record

from duto_i18n import tr
from duto_runtime.kafka.clients import TIMEOUT, Cluster, deliver, scan
from duto_runtime.sdk.errors import Fenced, Unavailable
from duto_runtime.sdk.spec import Spec


def latest(cluster: Cluster, topic: str, prefix: str) -> dict[str, tuple[int, Any]]:
    """Returns the latest timestamp and value of each key with this prefix, oldest key first.

    It is only for keys that are written outside transactions.
    """
    with cluster.scanner(committed=False) as scanner:
        records = ((record.key() or b"", record) for record in scan(scanner, topic, {0: range(sys.maxsize)}))
        by_key = {key.decode(): record for key, record in records if key.startswith(prefix.encode())}
    return {key: (record.timestamp()[1], msgspec.json.decode(record.value() or b"")) for key, record in by_key.items()}


def _checkpoint_prefix(spec: Spec) -> bytes:
    return f"checkpoint/{spec.generation}/".encode()


class CheckpointReader:
    """Follows the checkpoints that a running Input commits, without claiming its slot."""

    def __init__(self, scanner: Consumer, spec: Spec) -> None:
        self._scanner, self._topic, self._prefix = scanner, spec.state_topic, _checkpoint_prefix(spec)
        self._latest: dict[str, bytes | None] = {}
        self._offset = 0

    def read(self) -> dict[str, Any]:
        _, end = self._scanner.get_watermark_offsets(TopicPartition(self._topic, 0), TIMEOUT)
        for record in scan(self._scanner, self._topic, {0: range(self._offset, end)}):
            if (key := record.key() or b"").startswith(self._prefix):
                self._latest[key.removeprefix(self._prefix).decode()] = record.value()
        self._offset = end
        return {name: msgspec.json.decode(value) for name, value in self._latest.items() if value is not None}


class State:
    """One copy's access to its node's state topic."""

    def __init__(self, cluster: Cluster, spec: Spec, slot: int) -> None:
        self._cluster = cluster
        self._spec = spec
        self._claim_key = f"claim/{slot}".encode()
        self._prefix = _checkpoint_prefix(spec)
        self._claim: int | None = None
        self._agreed: dict[str, Any] = {}

    @property
    def epoch(self) -> int:
        """The fencing token.

        It comes from the claim's offset, so a later start has a higher one whatever the clocks say.
        """
        return self._spec.epoch_base + (self._claim or 0)

    def claim(self) -> int:
        """Takes the slot from the copy that had it, on the first call only. Returns the offset of the claim."""
        if self._claim is None:
            self._claim = self._append([(self._claim_key, b"{}")])
        return self._claim

    def hold(self) -> int:
        """Claims the slot, and raises `Fenced` if another copy has claimed it since. Returns the topic's end offset.

        It reads uncommitted records, because an open transaction would hide a later claim.
        """
        topic, claim = self._spec.state_topic, self.claim()
        with self._cluster.scanner(committed=False) as scanner:
            _, end = scanner.get_watermark_offsets(TopicPartition(topic, 0), TIMEOUT)
            if any(record.key() == self._claim_key for record in scan(scanner, topic, {0: range(claim + 1, end)})):
                raise Fenced(tr("a newer copy has taken this slot"))
        return end

    def checkpoints(self) -> dict[str, Any]:
        """Returns this generation's checkpoints, once every transaction begun before this call has ended."""
        topic, end = self._spec.state_topic, self.hold()
        deadline = time.monotonic() + TIMEOUT
        with self._cluster.scanner() as scanner:
            while scanner.get_watermark_offsets(TopicPartition(topic, 0), TIMEOUT)[1] < end:
                if time.monotonic() > deadline:
                    raise Unavailable(tr("waiting for an earlier copy's transaction to end"))
                time.sleep(0.02)
            latest = {self._checkpoint_name(record): record.value() for record in scan(scanner, topic, {0: range(end)})}
        return {name: msgspec.json.decode(value) for name, value in latest.items() if name and value is not None}

    def records(self, checkpoints: Mapping[str, Any]) -> list[tuple[bytes, bytes | None]]:
        """Returns the keys and values that store these checkpoints."""
        return [
            (self._prefix + name.encode(), None if value is None else msgspec.json.encode(value))
            for name, value in checkpoints.items()
        ]

    def save(self, checkpoints: Mapping[str, Any]) -> None:
        """Stores checkpoints outside any transaction."""
        self._append(self.records(checkpoints))

    def agree(self, name: str, proposal: Any) -> Any:
        """Implements `Context.agree`. Each proposal has its own key, so that compaction keeps the first."""
        if name not in self._agreed:
            self._read_agreed()
        if name not in self._agreed and proposal is not None:
            self.put({f"agreed/{name}/{uuid.uuid4().hex}": proposal})
            self._read_agreed()
        return self._agreed.get(name)

    def accept(self, decision: str) -> None:
        """Stores an operator's consent to the loss or repeat with this id."""
        self.put({f"accepted/{decision}": True})

    def is_accepted(self, decision: str) -> bool:
        return bool(self.get(f"accepted/{decision}"))

    def get(self, prefix: str) -> dict[str, Any]:
        """Returns what `put` has stored under the keys with this prefix. Neither method claims the slot."""
        return {key: value for key, (_, value) in latest(self._cluster, self._spec.state_topic, prefix).items()}

    def put(self, values: Mapping[str, Any]) -> None:
        self._append([(key.encode(), msgspec.json.encode(value)) for key, value in values.items()])

    def _read_agreed(self) -> None:
        for key, value in self.get("agreed/").items():
            self._agreed.setdefault(key.removeprefix("agreed/").rpartition("/")[0], value)

    def _append(self, records: list[tuple[bytes, bytes | None]]) -> int:
        """Writes records, and returns the last offset.

        The producer is not idempotent: a repeat does no harm, and an idempotent one would first idle for half a second.
        """
        producer = self._cluster.producer({"enable.idempotence": False, "max.in.flight": 1, "linger.ms": 0})
        return deliver(producer, self._spec.state_topic, records)

    def _checkpoint_name(self, record: Record) -> str | None:
        key = record.key() or b""
        return key.removeprefix(self._prefix).decode() if key.startswith(self._prefix) else None
