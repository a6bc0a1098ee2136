"""Reads the node's own topics, which are the only record of the keys that it has sent."""

import json
import sqlite3
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from itertools import islice, repeat
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import IsolationLevel, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from duto_i18n import tr
from duto_nodes.formats.changes import TYPES_HEADER, SourceType, read_types
from duto_nodes.inputs.cdc.keys import SIGNATURE_HEADER
from duto_runtime.kafka.clients import TIMEOUT, Cluster, scan
from duto_runtime.sdk.errors import Unavailable
from duto_runtime.sdk.node import Context

_RECORDS_PER_CALL = 50_000


class KeySchema(NamedTuple):
    """The types of a key's columns, and its `Key.signature` if the event had that header."""

    types: dict[str, SourceType]
    signature: list[str] | None


class OutputTopics:
    """Queries Kafka about the topic of each table."""

    def __init__(self, context: Context) -> None:
        self.cluster = Cluster(context.cluster)
        self.scratch = context.scratch
        self._context = context

    @cached_property
    def _admin(self) -> AdminClient:
        return self.cluster.admin()

    @cached_property
    def _partitions(self) -> dict[str, list[TopicPartition]]:
        """Returns the partitions of the node's topics, by topic id."""
        listed = self._admin.list_topics(timeout=TIMEOUT).topics
        routes = tuple(self._context.topic_ids)
        names = [name for name in listed if name.startswith(f"{self._context.pipeline}-") and name.endswith(routes)]
        futures = self._admin.describe_topics(TopicCollection(names), request_timeout=TIMEOUT) if names else {}
        topics = [future.result() for future in futures.values() if not future.exception()]
        return {
            str(topic.topic_id): [TopicPartition(topic.name, number) for number in range(len(topic.partitions))]
            for topic in topics
        }

    def partitions(self, route: str) -> list[TopicPartition]:
        if partitions := self._partitions.get(self._context.topic_ids[route]):
            return partitions
        raise Unavailable(tr("waiting for Kafka to list the topic {topic}", topic=route))

    def end_offsets(self, route: str, isolation: IsolationLevel = IsolationLevel.READ_UNCOMMITTED) -> list[int]:
        specs = {partition: OffsetSpec.latest() for partition in self.partitions(route)}
        futures = self._admin.list_offsets(specs, isolation_level=isolation, request_timeout=TIMEOUT)
        return [futures[partition].result().offset for partition in specs]

    def read_key_schema(self, route: str, end_offsets: Sequence[int]) -> KeySchema | None:
        """Returns the key's columns as one of the events before `end_offsets` has them, or None if there is none."""
        if not any(end_offsets):
            return None
        topic, offset_ranges = self.partitions(route)[0].topic, dict(enumerate(map(range, end_offsets)))
        with self.cluster.scanner() as scanner, closing(scan(scanner, topic, offset_ranges)) as records:
            for record in records:
                headers = dict(record.headers() or ())
                if isinstance(types := headers.get(TYPES_HEADER), bytes):
                    key = {name: read_types(types)[name] for name in json.loads(record.key() or b"{}")}
                    return KeySchema(key, json.loads(headers.get(SIGNATURE_HEADER) or b"null"))
        return None


class StaleKeyScanner:
    """Finds the keys to delete after a snapshot: those whose last message is a row from before the snapshot.

    It reads a part of the topic at each call, and collects the keys on disk. It needs no checkpoint, because after a
    restart the last message of each key that was already deleted is that delete.
    """

    def __init__(
        self, topics: OutputTopics, route: str, stale_before: Sequence[int] | None, starts: Sequence[int]
    ) -> None:
        """Takes the topic's end offsets from when the snapshot began, or None if all that it holds is stale.

        It reads from `starts`, or from the beginning if there are none.
        """
        self._topics, self._route = topics, route
        self.end_offsets = topics.end_offsets(route)
        self._stale_before = self.end_offsets if stale_before is None else stale_before
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=topics.scratch))
            self._database = stack.enter_context(closing(sqlite3.connect(Path(folder, "keys"))))
            self._database.executescript(
                "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -16000;"
                "CREATE TABLE keys (key BLOB PRIMARY KEY, stale INTEGER) WITHOUT ROWID;"
                "CREATE TABLE kept (key BLOB PRIMARY KEY) WITHOUT ROWID"
            )
            scanner = stack.enter_context(topics.cluster.scanner())
            offset_ranges = dict(enumerate(map(range, starts or repeat(0), self.end_offsets)))
            self._records = stack.enter_context(
                closing(scan(scanner, topics.partitions(route)[0].topic, offset_ranges))
            )
            self._resources = stack.pop_all()
        self._last_taken: bytes | None = None
        """The last key that `take` has returned. It is None while the topic is being scanned."""

    def close(self) -> None:
        self._resources.close()

    def keep(self, keys: Iterable[bytes | None]) -> None:
        """Takes the keys of messages that were sent after this scanner was made. They are not stale."""
        self._database.executemany("INSERT OR IGNORE INTO kept VALUES (?)", zip(keys))

    def take(self, limit: int) -> list[bytes] | None:
        """Returns the next stale keys. It returns an empty list while it is still scanning, and None at the end."""
        if self._last_taken is None:
            self._scan()
            return []
        query = "SELECT key FROM keys WHERE key > ? AND stale AND key NOT IN kept ORDER BY key LIMIT ?"
        if not (keys := [key for (key,) in self._database.execute(query, (self._last_taken, limit))]):
            return None
        self._last_taken = keys[-1]
        return keys

    def _scan(self) -> None:
        # A commit's markers arrive after it has returned. Until then, a reader would stop short of its messages.
        stable_offsets = self._topics.end_offsets(self._route, IsolationLevel.READ_COMMITTED)
        if any(stable < end for stable, end in zip(stable_offsets, self.end_offsets, strict=True)):
            return
        # A key is stale if its last record is no tombstone, and was written before the snapshot began.
        rows = (
            (
                record.key(),
                record.value() is not None and (record.offset() or 0) < self._stale_before[record.partition() or 0],
            )
            for record in islice(self._records, _RECORDS_PER_CALL)
        )
        scanned = self._database.executemany("INSERT OR REPLACE INTO keys VALUES (?, ?)", rows).rowcount
        if scanned < _RECORDS_PER_CALL:  # That was the end of the topic.
            self._last_taken = b""
