"""Fetches the source's records, while its topics are created, deleted and recreated."""

import time
from itertools import groupby

from confluent_kafka import Consumer, KafkaError, TopicPartition
from confluent_kafka import Message as Record

from duto_i18n import tr
from duto_nodes.connections.kafka import ClusterConnection, request_failure
from duto_nodes.inputs.kafka.checkpoints import OffsetCheckpoints
from duto_nodes.inputs.kafka.config import KafkaInputConfig
from duto_nodes.inputs.kafka.topics import SourcePartition, SourceTopics
from duto_runtime.sdk.errors import Misconfigured

METADATA_REFRESH_SECONDS = 3.0
"""How often the cluster is asked for its topics. The answer also shows that it is still reachable."""

_MAX_BATCH_MESSAGES = 50_000
_POLL_SECONDS = 0.25
_MAX_PAUSE_SECONDS = 5.0
"""After a longer pause between fetches the offsets are verified again, as the source may have been restored."""
_POSITION_ERRORS = {
    KafkaError._AUTO_OFFSET_RESET,
    KafkaError._LOG_TRUNCATION,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError.OFFSET_OUT_OF_RANGE,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.UNKNOWN_TOPIC_ID,
}
"""The errors which mean that a partition is gone, or no longer has the consumer's offset."""


def missing_topic_error(topic: str) -> Misconfigured:
    return Misconfigured(tr("topic {topic} does not exist. Create it, or correct `topics`", topic=topic))


class Fetcher:
    """Consumes the source, and advances the checkpoints past exactly the records that `fetch` returns.

    When it doubts a batch, it discards the batch and its consumer, and starts again from the checkpoints.
    """

    def __init__(
        self,
        config: KafkaInputConfig,
        group: str,
        connection: ClusterConnection,
        topics: SourceTopics,
        checkpoints: OffsetCheckpoints,
    ) -> None:
        self._config = config
        self._group = group
        self._connection = connection
        self._topics = topics
        self._checkpoints = checkpoints
        self._consumer: Consumer | None = None
        self._refresh_at = 0.0
        self._fetched_at = 0.0
        self._missing_topics: list[str] = []
        self.assignment: dict[tuple[str, int], SourcePartition] = {}
        self.warnings: list[str] = []

    def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            consumer.close()

    def fetch(self) -> list[Record]:
        if time.monotonic() > self._fetched_at + _MAX_PAUSE_SECONDS:
            self.close()
        if self._consumer is None or time.monotonic() > self._refresh_at:
            self._assign(self._topics.list_partitions())
        self._fetched_at = time.monotonic()
        # New starting offsets are committed before any record is read.
        if self._consumer is None or self._checkpoints.uncommitted:
            return []
        if self._missing_topics and not self.assignment:
            raise missing_topic_error(self._missing_topics[0])
        # It waits only for the first record, so the limits of the client's fetch queue also limit the batch.
        first = self._consumer.poll(_POLL_SECONDS)
        records = [] if first is None else [first, *self._consumer.consume(_MAX_BATCH_MESSAGES, 0)]
        if any(map(Record.error, records)):
            if self._has_position_error(records):
                self.close()
                return []
            records = [record for record in records if not record.error()]
        positions = self._advanced_positions(self._consumer)
        fetched = self._group_by_partition(records)
        # A record does not carry its topic's id. But no id is reused, so an unchanged id covers the whole fetch.
        names = {source.topic for source in (*positions, *fetched)}
        expected = {source for source in self.assignment.values() if source.topic in names}
        are_same_topics = self._topics.partitions_of(names) >= expected
        are_same_logs = are_same_topics and all(
            self._checkpoints.is_same_log(source, batch, self._topics) for source, batch in fetched.items()
        )
        if not are_same_logs:
            self.close()
            return []
        for source in {*positions, *fetched}:
            self._checkpoints.advance(source, positions.get(source, 0), fetched.get(source, ()))
        return records

    def _advanced_positions(self, consumer: Consumer) -> dict[SourcePartition, int]:
        """Returns the consumer's positions that are past their checkpoints. Transaction markers advance them too."""
        positions = consumer.position([TopicPartition(*partition) for partition in self.assignment])
        offsets = {self.assignment[position.topic, position.partition]: position.offset for position in positions}
        return {source: offset for source, offset in offsets.items() if offset > self._checkpoints.offset(source)}

    def _group_by_partition(self, records: list[Record]) -> dict[SourcePartition, list[Record]]:
        """Groups records by partition. They arrive in runs, so no Python code runs for each record."""
        by_partition: dict[SourcePartition, list[Record]] = {}
        for topic, topic_records in groupby(records, Record.topic):
            for partition, run in groupby(topic_records, Record.partition):
                by_partition.setdefault(self.assignment[topic or "", partition or 0], []).extend(run)
        return by_partition

    def _has_position_error(self, records: list[Record]) -> bool:
        """Says whether a record reports one of `_POSITION_ERRORS`. Raises for any other error that matters."""
        has_position_error = False
        for record in records:
            error = record.error()
            if error is None or error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:  # The group is never used.
                continue
            if error.code() not in _POSITION_ERRORS:
                self._connection.raise_if_refused()
                topic = record.topic()
                raise request_failure(error, tr("read topic {topic}", topic=topic) if topic else tr("read the source"))
            has_position_error = True
        return has_position_error

    def _assign(self, sources: set[SourcePartition]) -> None:
        """Starts a consumer of these partitions at their verified offsets, unless the current one already has them."""
        self._refresh_at = time.monotonic() + METADATA_REFRESH_SECONDS
        if self._consumer is not None and sources == set(self.assignment.values()):
            return
        self.close()
        self._topics.require_read({source.topic for source in sources})
        self.warnings += self._checkpoints.resolve_offsets(sources, self._topics)
        self._topics.close_scanner()
        missing = sorted(set(self._config.topics) - {source.topic for source in sources})
        if sources:
            newly_missing = [name for name in missing if name not in self._missing_topics]
            self.warnings += [
                tr("topic {topic} was not found; it is read whenever it exists", topic=name) for name in newly_missing
            ]
        self._missing_topics = missing
        self.assignment = {(source.topic, source.partition): source for source in sources}
        self._consumer = self._connection.client(
            self._connection.cluster.consumer, {"group.id": self._group, "fetch.wait.max.ms": 100}
        )
        offsets = {partition: self._checkpoints.offset(source) for partition, source in self.assignment.items()}
        self._consumer.assign([TopicPartition(*partition, offset) for partition, offset in offsets.items()])
