"""Asking Kafka about topics and offsets, many at a time."""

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

T = TypeVar("T")
_AT_ONCE = 200
_NO_ID = str(Uuid(0, 0))
_NO_IDS = tr(
    "this cluster gives its topics no ids, without which Duto cannot tell one topic's offsets from "
    "another's. Use Apache Kafka 2.8 or later, Confluent Cloud, or a Redpanda that is newer than 25.2"
)
_PROBE = "_duto-id-probe"
_NO_LEADER_YET = (
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.UNKNOWN_LEADER_EPOCH,  # the broker names a partition's leader before it has become that leader
    KafkaError.FENCED_LEADER_EPOCH,
)

Place = tuple[str, int]
"""A topic's name and a partition."""


class Described(NamedTuple):
    id: str
    partitions: int


@dataclass(frozen=True)
class TopicRange:
    """A topic's readable offsets, by partition: from the oldest retained to the end of what is committed."""

    name: str
    id: str
    spans: dict[int, range]


@contextmanager
def kafka_errors() -> Iterator[None]:
    """Turns Kafka's trouble into a refusal."""
    try:
        yield
    except KafkaException as error:
        raise ServiceUnavailable(f"Kafka did not answer: {error.args[0].str()}. Try again when it is back") from None
    except Unavailable as error:
        raise ServiceUnavailable(str(error)) from None


def is_error(error: KafkaException, *codes: int) -> bool:
    return error.args[0].code() in codes


def _shares(items: Collection[T], size: int = _AT_ONCE) -> list[list[T]]:
    """The client's time grows with the square of a request's size."""
    whole = list(items)
    return [whole[start : start + size] for start in range(0, len(whole), size)]


def _offsets_at(scanner: Consumer, places: list[Place], end: int) -> dict[Place, int]:
    asks = ([TopicPartition(*place, end) for place in some] for some in _shares(places, 3 * _AT_ONCE))
    found = [at for ask in asks for at in scanner.offsets_for_times(ask, TIMEOUT)]
    if failed := next((at for at in found if at.error or at.offset < 0), None):
        raise KafkaException(failed.error or KafkaError(KafkaError.OFFSET_NOT_AVAILABLE))
    return {(at.topic, at.partition): at.offset for at in found}


class Kafka:
    def __init__(self, cluster: Cluster, *, bundled: bool = False) -> None:
        self.cluster = cluster
        self.bundled = bundled
        self.last_error = ""
        """What the client last said about a connection; it tells more than a timeout does."""
        self.admin = cluster.admin({"error_cb": self._note})
        self.groups = GroupAdmin(cluster)
        self.away = False
        """The last `identity` went unanswered."""

    def cluster_id(self) -> str:
        """Asks the cluster for its id, and so also finds out whether it answers."""
        try:
            cluster = self.admin.describe_cluster(request_timeout=TIMEOUT).result()
        except KafkaException:
            self.away = True
            raise
        finally:
            self.admin.poll(0)
        if self.away:
            self.groups.close()
            self.away = False
        return str(cluster.cluster_id)

    def broker_count(self) -> int:
        """Kafka lists only live brokers, so one that is down is found by the replicas that it holds."""
        seen = self.admin.list_topics(timeout=TIMEOUT)
        partitions = (partition for topic in seen.topics.values() for partition in topic.partitions.values())
        return len(set(seen.brokers).union(*(partition.replicas for partition in partitions)))

    def require_topic_ids(self, replication_factor: int) -> None:
        """Raises `CannotStart` if topics have none. Where Duto sees no topic, it makes one for a moment."""
        names = list(islice(self.admin.list_topics(timeout=TIMEOUT).topics, _AT_ONCE))
        if self.describe(names):
            return
        with suppress(KafkaException):  # then the first pipeline's topics will tell
            probe = NewTopic(_PROBE, 1, replication_factor)
            self.admin.create_topics([probe], request_timeout=TIMEOUT)[_PROBE].result()
            try:
                deadline = time.monotonic() + TIMEOUT
                while not self.describe([_PROBE]) and time.monotonic() < deadline:
                    time.sleep(0.05)
            finally:
                with suppress(KafkaException):
                    self.admin.delete_topics([_PROBE], request_timeout=TIMEOUT)[_PROBE].result()

    def describe(self, names: Collection[str]) -> dict[str, Described]:
        """Those of the topics that exist and that Duto's user may see. Creating one of the others says why not."""
        found = {}
        asked = [self.admin.describe_topics(TopicCollection(some), request_timeout=TIMEOUT) for some in _shares(names)]
        for name, future in (item for futures in asked for item in futures.items()):
            try:
                topic = future.result()
                found[name] = Described(str(topic.topic_id), len(topic.partitions))
            except KafkaException as error:
                if not is_error(error, KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.TOPIC_AUTHORIZATION_FAILED):
                    raise
        if any(topic.id == _NO_ID for topic in found.values()):
            raise CannotStart(_NO_IDS)
        return found

    def extents(self, ids: Mapping[str, str | None]) -> dict[str, TopicRange]:
        """Of each named topic that exists with the given id."""
        return self.measure(self.existing(ids))

    def existing(self, ids: Mapping[str, str | None]) -> dict[str, Described]:
        return {name: topic for name, topic in self.describe(ids).items() if topic.id == ids[name]}

    def measure(self, topics: Mapping[str, Described]) -> dict[str, TopicRange]:
        places = [(name, number) for name, topic in topics.items() for number in range(topic.partitions)]
        lows, ends = self._bounds(places)
        return {
            name: TopicRange(name, topic.id, {n: range(lows[name, n], ends[name, n]) for n in range(topic.partitions)})
            for name, topic in topics.items()
        }

    def offsets(self, wanted: Mapping[Place, OffsetSpec]) -> dict[Place, int]:
        """Waits out a change of leader, as just after a topic is made."""
        deadline = time.monotonic() + TIMEOUT
        while wanted:
            try:
                return self._offsets(wanted)
            except KafkaException as error:
                if not is_error(error, *_NO_LEADER_YET) or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
        return {}

    def _bounds(self, places: list[Place]) -> list[dict[Place, int]]:
        """For many partitions, a consumer of its own is several times quicker than the admin client's futures."""
        if len(places) > _AT_ONCE:
            with suppress(KafkaException), self.cluster.scanner() as scanner:
                return [_offsets_at(scanner, places, end) for end in (OFFSET_BEGINNING, OFFSET_END)]
        return [self.offsets(dict.fromkeys(places, end)) for end in (OffsetSpec.earliest(), OffsetSpec.latest())]

    def _offsets(self, wanted: Mapping[Place, OffsetSpec]) -> dict[Place, int]:
        ask = partial(self.admin.list_offsets, isolation_level=IsolationLevel.READ_COMMITTED, request_timeout=TIMEOUT)
        asked = [ask({TopicPartition(*place): wanted[place] for place in some}) for some in _shares(wanted)]
        return {(at.topic, at.partition): future.result().offset for each in asked for at, future in each.items()}

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.last_error = error.str()
