"""Lists the topics that the Kafka Input reads, and fetches their partitions, offsets and records from the source."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import cached_property
from typing import Any, NamedTuple

from confluent_kafka import Consumer, IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka import Message as Record
from confluent_kafka.admin import AclOperation, OffsetSpec

from duto_i18n import tr
from duto_nodes.connections.kafka import ClusterConnection, is_pipeline_topic, request_failure, topic_name_problem
from duto_nodes.inputs.kafka.config import KafkaInputConfig
from duto_runtime.kafka.clients import TIMEOUT, scan_all
from duto_runtime.sdk.errors import Misconfigured
from duto_runtime.sdk.node import Context


class SourcePartition(NamedTuple):
    """A partition of a source topic. A topic that is recreated has a new id, and so has other partitions."""

    topic: str
    topic_id: str
    partition: int

    @property
    def has_topic_id(self) -> bool:
        """Says whether the id is real. Brokers before Kafka 2.8, and some others, give each topic the all-zero id."""
        return self.topic_id != "A" * 22


class SourceTopics:
    """Queries the source cluster about the topics that `topics` or `pattern` selects."""

    def __init__(self, config: KafkaInputConfig, context: Context, connection: ClusterConnection) -> None:
        self._config = config
        self._context = context
        self._connection = connection
        self._admin = connection.client(connection.cluster.admin, {"allow.auto.create.topics": False})
        self._scanner: Consumer | None = None
        self._scanner_stack = ExitStack()

    def close(self) -> None:
        self.close_scanner()
        self._admin.__exit__(None, None, None)

    def list_partitions(self) -> set[SourcePartition]:
        """Returns every partition that there is to read now."""
        names, pattern = self._config.topics, self._config.pattern
        listed = self._connection.metadata(self._admin, names[0] if names else None).topics
        if pattern:
            matching = [name for name in listed if re.fullmatch(pattern, name)]
            return self.partitions_of(
                [name for name in matching if not topic_name_problem(name) and not self._is_own_topic(name)]
            )
        for name in filter(self._is_own_topic, names):
            raise Misconfigured(
                tr("topic {topic} is this pipeline's own, so reading it is a loop. Remove it from `topics`", topic=name)
            )
        return self.partitions_of(names)

    def partitions_of(self, names: Collection[str]) -> set[SourcePartition]:
        """Returns the partitions of those of the named topics that exist."""
        return {
            SourcePartition(topic.name, str(topic.topic_id), partition.id)
            for topic in self._describe(names)
            for partition in topic.partitions
        }

    def require_read(self, names: Collection[str]) -> None:
        """Raises `Misconfigured` if the cluster reports that the user may not read one of the topics."""
        for topic in self._describe(names, include_authorized_operations=True):
            allowed = topic.authorized_operations
            if allowed is not None and not {AclOperation.READ, AclOperation.ALL}.intersection(allowed):
                raise Misconfigured(
                    tr("Kafka does not let this node read topic {topic}. Grant its user Read on it", topic=topic.name)
                )

    def start_offsets(self, sources: Iterable[SourcePartition]) -> dict[SourcePartition, int]:
        return self._list_offsets(sources, OffsetSpec.earliest(), IsolationLevel.READ_UNCOMMITTED)

    def end_offsets(self, sources: Iterable[SourcePartition], *, committed: bool) -> dict[SourcePartition, int]:
        """Returns each partition's end offset or, if `committed`, its last stable offset."""
        isolation = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
        return self._list_offsets(sources, OffsetSpec.latest(), isolation)

    def scan(self, offset_ranges: Mapping[SourcePartition, range]) -> Iterator[tuple[SourcePartition, Record]]:
        """Yields the records at these offsets. It includes uncommitted ones, so that no open transaction hides any."""
        sources = {(source.topic, source.partition): source for source, offsets in offset_ranges.items() if offsets}
        if not sources:
            return
        if self._scanner is None:
            self._scanner = self._scanner_stack.enter_context(self._connection.cluster.scanner(committed=False))
        ranges_to_scan = {partition: offset_ranges[source] for partition, source in sources.items()}
        with closing(scan_all(self._scanner, ranges_to_scan)) as records:
            for record in records:
                self._context.allow(TIMEOUT)
                yield sources[record.topic() or "", record.partition() or 0], record

    def scan_partition(self, source: SourcePartition, offsets: range) -> Iterator[Record]:
        return (record for _, record in self.scan({source: offsets}))

    def close_scanner(self) -> None:
        """Closes the connections of `scan`. The next scan opens them again."""
        self._scanner = None
        self._scanner_stack.close()

    def _list_offsets(
        self, sources: Iterable[SourcePartition], spec: OffsetSpec, isolation: IsolationLevel
    ) -> dict[SourcePartition, int]:
        by_partition = {TopicPartition(source.topic, source.partition): source for source in sources}
        if not by_partition:
            return {}
        futures = self._admin.list_offsets(
            dict.fromkeys(by_partition, spec), isolation_level=isolation, request_timeout=TIMEOUT
        )
        return {by_partition[partition]: future.result().offset for partition, future in futures.items()}

    def _describe(self, names: Collection[str], **options: Any) -> list[Any]:
        if not names:
            return []
        descriptions = []
        futures = self._admin.describe_topics(TopicCollection(list(set(names))), request_timeout=TIMEOUT, **options)
        for name, future in futures.items():
            try:
                descriptions.append(future.result())
            except KafkaException as error:
                if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise request_failure(error.args[0], tr("read topic {topic}", topic=name)) from None
        return descriptions

    def _is_own_topic(self, topic: str) -> bool:
        return is_pipeline_topic(topic, self._context.pipeline) and self._is_own_cluster

    @cached_property
    def _is_own_cluster(self) -> bool:
        return self._connection.is_own_cluster(self._context.cluster)
