"""Asks Kafka about topics and offsets, many at a time."""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
    Uuid,
)
from confluent_kafka.admin import NewTopic, OffsetSpec

from duto_controlplane.errors import CannotStart, ServiceUnavailable
from duto_controlplane.kafka.group_admin import GroupAdmin
from duto_i18n import tr
from duto_runtime.kafka.clients import Cluster
from duto_runtime.sdk.errors import Unavailable

TIMEOUT = 5.0
"""The seconds allowed for one request to Kafka."""

T = TypeVar("T")
_BATCH_SIZE = 200
_NULL_TOPIC_ID = str(Uuid(0, 0))
_NO_TOPIC_IDS = tr(
    "this cluster gives its topics no ids, without which Duto cannot tell one topic's offsets from "
    "another's. Use Apache Kafka 2.8 or later, Confluent Cloud, or a Redpanda that is newer than 25.2"
)
_PROBE_TOPIC = "_duto-id-probe"
_LEADER_CHANGE_ERRORS = (
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.UNKNOWN_LEADER_EPOCH,  # the broker names a partition's leader before it has become that leader
    KafkaError.FENCED_LEADER_EPOCH,
)

TopicAndPartition = tuple[str, int]
"""A topic's name and a partition's number."""


class TopicDescription(NamedTuple):
    id: str
    partitions: int


@dataclass(frozen=True)
class TopicRange:
    """The offsets of a topic that can be read."""

    name: str
    id: str
    ranges: dict[int, range]
    """For each partition, the range from the oldest retained offset to the end of what is committed."""


@contextmanager
def kafka_errors() -> Iterator[None]:
    """Turns a failure to reach Kafka into `ServiceUnavailable`."""
    try:
        yield
    except KafkaException as error:
        message = tr("Kafka did not answer: {error}. Try again when it is back", error=error.args[0].str())
        raise ServiceUnavailable(message) from None
    except Unavailable as error:
        raise ServiceUnavailable(str(error)) from None


def is_error(error: KafkaException, *codes: int) -> bool:
    return error.args[0].code() in codes


def _batches(items: Collection[T], size: int = _BATCH_SIZE) -> list[list[T]]:
    """Splits a request, because the client's time grows with the square of a request's size."""
    listed = list(items)
    return [listed[start : start + size] for start in range(0, len(listed), size)]


def _offsets_at(scanner: Consumer, partitions: list[TopicAndPartition], end: int) -> dict[TopicAndPartition, int]:
    """Returns each partition's offset at one end, which is `OFFSET_BEGINNING` or `OFFSET_END`."""
    answers: list[TopicPartition] = []
    for batch in _batches(partitions, 3 * _BATCH_SIZE):
        answers += scanner.offsets_for_times([TopicPartition(*partition, end) for partition in batch], TIMEOUT)
    if failed := next((answer for answer in answers if answer.error or answer.offset < 0), None):
        raise KafkaException(failed.error or KafkaError(KafkaError.OFFSET_NOT_AVAILABLE))
    return {(answer.topic, answer.partition): answer.offset for answer in answers}


class Kafka:
    """The control plane's admin clients for one cluster."""

    def __init__(self, cluster: Cluster, *, bundled: bool = False) -> None:
        self.cluster = cluster
        self.bundled = bundled
        """Whether the cluster is the broker that `duto up` runs itself."""
        self.last_error = ""
        """The client's last connection error, which says more than a timeout does."""
        self.admin = cluster.admin({"error_cb": self._remember_error})
        self.groups = GroupAdmin(cluster)
        self.unavailable = False
        """Whether the last call of `cluster_id` got no answer."""

    def cluster_id(self) -> str:
        """Asks the cluster for its id, and so also finds out whether it answers."""
        try:
            cluster = self.admin.describe_cluster(request_timeout=TIMEOUT).result()
        except KafkaException:
            self.unavailable = True
            raise
        finally:
            self.admin.poll(0)
        if self.unavailable:
            self.groups.close()
            self.unavailable = False
        return str(cluster.cluster_id)

    def broker_count(self) -> int:
        """Counts the brokers. Kafka lists only live ones, so one that is down is found by the replicas it holds."""
        metadata = self.admin.list_topics(timeout=TIMEOUT)
        partitions = (partition for topic in metadata.topics.values() for partition in topic.partitions.values())
        return len(set(metadata.brokers).union(*(partition.replicas for partition in partitions)))

    def require_topic_ids(self, replication_factor: int) -> None:
        """Raises `CannotStart` if topics have no ids. If Duto sees no topic, it briefly creates one to find out."""
        names = list(islice(self.admin.list_topics(timeout=TIMEOUT).topics, _BATCH_SIZE))
        if self.describe(names):
            return
        with suppress(KafkaException):  # If the probe fails, the first pipeline's topics will show it.
            probe = NewTopic(_PROBE_TOPIC, 1, replication_factor)
            self.admin.create_topics([probe], request_timeout=TIMEOUT)[_PROBE_TOPIC].result()
            try:
                deadline = time.monotonic() + TIMEOUT
                while not self.describe([_PROBE_TOPIC]) and time.monotonic() < deadline:
                    time.sleep(0.05)
            finally:
                with suppress(KafkaException):
                    self.admin.delete_topics([_PROBE_TOPIC], request_timeout=TIMEOUT)[_PROBE_TOPIC].result()

    def describe(self, names: Collection[str]) -> dict[str, TopicDescription]:
        """Describes the topics that exist and that Duto's user may see. Creating one of the others gives the reason."""
        topics = {}
        batches = [
            self.admin.describe_topics(TopicCollection(batch), request_timeout=TIMEOUT) for batch in _batches(names)
        ]
        for name, future in (item for futures in batches for item in futures.items()):
            try:
                topic = future.result()
                topics[name] = TopicDescription(str(topic.topic_id), len(topic.partitions))
            except KafkaException as error:
                if not is_error(error, KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.TOPIC_AUTHORIZATION_FAILED):
                    raise
        if any(topic.id == _NULL_TOPIC_ID for topic in topics.values()):
            raise CannotStart(_NO_TOPIC_IDS)
        return topics

    def fetch_ranges(self, ids: Mapping[str, str | None]) -> dict[str, TopicRange]:
        """Returns the offset ranges of each topic that exists with the expected id. `ids` is keyed by name."""
        return self.ranges_of(self.describe_matching(ids))

    def describe_matching(self, ids: Mapping[str, str | None]) -> dict[str, TopicDescription]:
        """Describes each topic that exists with the expected id, and so leaves out one that was recreated."""
        return {name: topic for name, topic in self.describe(ids).items() if topic.id == ids[name]}

    def ranges_of(self, topics: Mapping[str, TopicDescription]) -> dict[str, TopicRange]:
        partitions = [(name, number) for name, topic in topics.items() for number in range(topic.partitions)]
        starts, ends = self._start_and_end_offsets(partitions)
        return {
            name: TopicRange(
                name, topic.id, {n: range(starts[name, n], ends[name, n]) for n in range(topic.partitions)}
            )
            for name, topic in topics.items()
        }

    def offsets(self, wanted: Mapping[TopicAndPartition, OffsetSpec]) -> dict[TopicAndPartition, int]:
        """Lists the wanted offsets. It retries during a change of leader, as just after a topic is created."""
        deadline = time.monotonic() + TIMEOUT
        while wanted:
            try:
                return self._list_offsets(wanted)
            except KafkaException as error:
                if not is_error(error, *_LEADER_CHANGE_ERRORS) or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
        return {}

    def _start_and_end_offsets(self, partitions: list[TopicAndPartition]) -> list[dict[TopicAndPartition, int]]:
        """Uses a consumer for many partitions, where that is several times faster than the admin client."""
        if len(partitions) > _BATCH_SIZE:
            with suppress(KafkaException), self.cluster.scanner() as scanner:
                return [_offsets_at(scanner, partitions, end) for end in (OFFSET_BEGINNING, OFFSET_END)]
        return [self.offsets(dict.fromkeys(partitions, end)) for end in (OffsetSpec.earliest(), OffsetSpec.latest())]

    def _list_offsets(self, wanted: Mapping[TopicAndPartition, OffsetSpec]) -> dict[TopicAndPartition, int]:
        send = partial(self.admin.list_offsets, isolation_level=IsolationLevel.READ_COMMITTED, request_timeout=TIMEOUT)
        batches = [send({TopicPartition(*key): wanted[key] for key in batch}) for batch in _batches(wanted)]
        return {
            (key.topic, key.partition): future.result().offset for futures in batches for key, future in futures.items()
        }

    def _remember_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.last_error = error.str()
