"""The node's own topics, which are the only record of the keys that it has sent."""

import json
import sqlite3
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import IsolationLevel, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from duto_i18n import tr
from duto_nodes.formats.changes import TYPES_HEADER, SourceType, read_types
from duto_nodes.inputs.sqlserver_cdc.keys import SPELLING_HEADER
from duto_runtime.kafka.clients import TIMEOUT, Cluster, scan
from duto_runtime.sdk.errors import Unavailable
from duto_runtime.sdk.node import Context

_RECORDS_AT_ONCE = 50_000


class SentKey(NamedTuple):
    types: dict[str, SourceType]
    spelling: list[str] | None


class Topics:
    def __init__(self, context: Context) -> None:
        self.cluster = Cluster(context.cluster)
        self.scratch = context.scratch
        self._context = context

    @cached_property
    def _admin(self) -> AdminClient:
        return self.cluster.admin()

    @cached_property
    def _partitions(self) -> dict[str, list[TopicPartition]]:
        """By topic id."""
        listed = self._admin.list_topics(timeout=TIMEOUT).topics
        routes = tuple(self._context.topic_ids)
        names = [name for name in listed if name.startswith(f"{self._context.pipeline}-") and name.endswith(routes)]
        found = self._admin.describe_topics(TopicCollection(names), request_timeout=TIMEOUT) if names else {}
        topics = [future.result() for future in found.values() if not future.exception()]
        return {str(t.topic_id): [TopicPartition(t.name, n) for n in range(len(t.partitions))] for t in topics}

    def partitions(self, route: str) -> list[TopicPartition]:
        if partitions := self._partitions.get(self._context.topic_ids[route]):
            return partitions
        raise Unavailable(tr("waiting for Kafka to list the topic {route}", route=route))

    def ends(self, route: str, isolation: IsolationLevel = IsolationLevel.READ_UNCOMMITTED) -> list[int]:
        wanted = {partition: OffsetSpec.latest() for partition in self.partitions(route)}
        answers = self._admin.list_offsets(wanted, isolation_level=isolation, request_timeout=TIMEOUT)
        return [answers[partition].result().offset for partition in wanted]

    def sent_key(self, route: str, ends: Sequence[int]) -> SentKey | None:
        """The columns of the key, going by one of the events before `ends`. None if there is none."""
        if not any(ends):
            return None
        topic, spans = self.partitions(route)[0].topic, dict(enumerate(map(range, ends)))
        with self.cluster.scanner() as scanner, closing(scan(scanner, topic, spans)) as records:
            for record in records:
                headers = dict(record.headers() or ())
                if isinstance(types := headers.get(TYPES_HEADER), bytes):
                    key = {name: read_types(types)[name] for name in json.loads(record.key() or b"{}")}
                    return SentKey(key, json.loads(headers.get(SPELLING_HEADER) or b"null"))
        return None

    def settled(self, route: str) -> bool:
        """Whether a reader would see all that was committed. A commit's markers arrive after it has returned."""
        return self.ends(route) == self.ends(route, IsolationLevel.READ_COMMITTED)


class Vanished:
    """The keys whose last message is a row from before a snapshot. They are gathered on disk, a few at each call.

    It needs no checkpoint: after a restart, the keys that it has deleted end in a delete.
    """

    def __init__(self, topics: Topics, route: str, ends: Sequence[int]) -> None:
        """`ends` are the topic's when the snapshot began. The topic must be settled."""
        self._ends = ends
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=topics.scratch))
            self._disk = stack.enter_context(closing(sqlite3.connect(Path(folder, "keys"))))
            self._disk.executescript(
                "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -16000;"
                "CREATE TABLE keys (key BLOB PRIMARY KEY, stale INTEGER) WITHOUT ROWID"
            )
            scanner = stack.enter_context(topics.cluster.scanner())
            spans = dict.fromkeys(range(len(ends)), range(sys.maxsize))
            self._records = stack.enter_context(closing(scan(scanner, topics.partitions(route)[0].topic, spans)))
            self._resources = stack.pop_all()
        self._stale: sqlite3.Cursor | None = None

    def close(self) -> None:
        self._resources.close()

    def take(self, limit: int) -> list[bytes] | None:
        """The next keys. There are none while it is still reading, and it returns None at the end."""
        if self._stale is not None:
            return [key for (key,) in self._stale.fetchmany(limit)] or None
        latest = (
            (record.key(), record.value() is not None and (record.offset() or 0) < self._ends[record.partition() or 0])
            for record in islice(self._records, _RECORDS_AT_ONCE)
        )
        if self._disk.executemany("INSERT OR REPLACE INTO keys VALUES (?, ?)", latest).rowcount < _RECORDS_AT_ONCE:
            self._stale = self._disk.execute("SELECT key FROM keys WHERE stale")
        return []
