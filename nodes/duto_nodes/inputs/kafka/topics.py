"""Which topics the node reads, and what the source cluster says of them."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import cached_property
from typing import Any, NamedTuple

from confluent_kafka import Consumer, IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka import Message as Record
from confluent_kafka.admin import AclOperation, OffsetSpec

from duto_i18n import tr
from duto_nodes.connections.kafka import Link, failure, is_pipeline_topic, name_problem
from duto_nodes.inputs.kafka.config import KafkaInputConfig
from duto_runtime.kafka.clients import TIMEOUT, scan_all
from duto_runtime.sdk.errors import Misconfigured
from duto_runtime.sdk.node import Context


class Place(NamedTuple):
    """A partition of one incarnation of a topic."""

    topic: str
    topic_id: str
    partition: int

    @property
    def has_id(self) -> bool:
        """Brokers before Kafka 2.8, and some others, give every topic the all-zero id."""
        return self.topic_id != "A" * 22


class Topics:
    def __init__(self, config: KafkaInputConfig, context: Context, link: Link) -> None:
        self._config = config
        self._context = context
        self._link = link
        self._admin = link.client(link.cluster.admin, {"allow.auto.create.topics": False})
        self._scanner: Consumer | None = None
        self._scanning = ExitStack()

    def close(self) -> None:
        self.end_scans()
        self._admin.__exit__(None, None, None)

    def survey(self) -> set[Place]:
        """All that there is to read now."""
        named, pattern = self._config.topics, self._config.pattern
        listed = self._link.metadata(self._admin, named[0] if named else None).topics
        if pattern:
            matching = [name for name in listed if re.fullmatch(pattern, name)]
            return self.places([name for name in matching if not name_problem(name) and not self._loops(name)])
        for name in filter(self._loops, named):
            raise Misconfigured(
                tr("topic {name} is this pipeline's own, so reading it is a loop. Take it from `topics`", name=name)
            )
        return self.places(named)

    def places(self, names: Collection[str]) -> set[Place]:
        """Of those topics that exist."""
        return {
            Place(topic.name, str(topic.topic_id), partition.id)
            for topic in self._describe(names)
            for partition in topic.partitions
        }

    def require_read(self, names: Collection[str]) -> None:
        for topic in self._describe(names, include_authorized_operations=True):
            allowed = topic.authorized_operations
            if allowed is not None and not {AclOperation.READ, AclOperation.ALL}.intersection(allowed):
                raise Misconfigured(
                    tr("Kafka does not let this node read topic {topic}. Grant its user Read on it", topic=topic.name)
                )

    def beginnings(self, places: Iterable[Place]) -> dict[Place, int]:
        return self._offsets(places, OffsetSpec.earliest(), IsolationLevel.READ_UNCOMMITTED)

    def ends(self, places: Iterable[Place], *, committed: bool) -> dict[Place, int]:
        """The `committed` end lies before every transaction that is still open."""
        isolation = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
        return self._offsets(places, OffsetSpec.latest(), isolation)

    def scan(self, spans: Mapping[Place, range]) -> Iterator[tuple[Place, Record]]:
        """The records at these offsets, aborted ones too, so that no open transaction hides any."""
        places = {(place.topic, place.partition): place for place, span in spans.items() if span}
        if not places:
            return
        if self._scanner is None:
            self._scanner = self._scanning.enter_context(self._link.cluster.scanner(committed=False))
        with closing(scan_all(self._scanner, {at: spans[place] for at, place in places.items()})) as records:
            for record in records:
                self._context.allow(TIMEOUT)
                yield places[record.topic() or "", record.partition() or 0], record

    def scan_one(self, place: Place, span: range) -> Iterator[Record]:
        return (record for _, record in self.scan({place: span}))

    def end_scans(self) -> None:
        """Closes their connections until the next."""
        self._scanner = None
        self._scanning.close()

    def _offsets(self, places: Iterable[Place], spec: OffsetSpec, isolation: IsolationLevel) -> dict[Place, int]:
        wanted = {TopicPartition(place.topic, place.partition): place for place in places}
        if not wanted:
            return {}
        asked = self._admin.list_offsets(
            dict.fromkeys(wanted, spec), isolation_level=isolation, request_timeout=TIMEOUT
        )
        return {wanted[at]: answer.result().offset for at, answer in asked.items()}

    def _describe(self, names: Collection[str], **options: Any) -> list[Any]:
        if not names:
            return []
        found = []
        asked = self._admin.describe_topics(TopicCollection(list(set(names))), request_timeout=TIMEOUT, **options)
        for name, answer in asked.items():
            try:
                found.append(answer.result())
            except KafkaException as raised:
                if raised.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise failure(raised.args[0], tr("read topic {name}", name=name)) from None
        return found

    def _loops(self, topic: str) -> bool:
        return is_pipeline_topic(topic, self._context.pipeline) and self._is_own_cluster

    @cached_property
    def _is_own_cluster(self) -> bool:
        return self._link.reaches(self._context.cluster)
