"""Fetching the source's records, while its topics come, go and are made anew."""

import time
from itertools import groupby

from confluent_kafka import Consumer, KafkaError, TopicPartition
from confluent_kafka import Message as Record

from duto_i18n import tr
from duto_nodes.connections.kafka import Link, failure
from duto_nodes.inputs.kafka.checkpoints import Bookmarks
from duto_nodes.inputs.kafka.config import KafkaInputConfig
from duto_nodes.inputs.kafka.topics import Place, Topics
from duto_runtime.sdk.errors import Misconfigured

SURVEY_SECONDS = 3.0
"""How often the cluster is asked for its topics, which also shows that it is still there."""

_BATCH_MESSAGES = 50_000
_WAIT_SECONDS = 0.25
_AWAY_SECONDS = 5.0
"""After a pause this long, the source may have been restored unseen."""
_MOVED = {
    KafkaError._AUTO_OFFSET_RESET,
    KafkaError._LOG_TRUNCATION,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError.OFFSET_OUT_OF_RANGE,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.UNKNOWN_TOPIC_ID,
}


class Feed:
    """The bookmarks move past exactly what `fetch` returns. On any doubt it drops its consumer and starts from them."""

    def __init__(self, config: KafkaInputConfig, group: str, link: Link, topics: Topics, bookmarks: Bookmarks) -> None:
        self._config = config
        self._group = group
        self._link = link
        self._topics = topics
        self._bookmarks = bookmarks
        self._consumer: Consumer | None = None
        self._survey_at = 0.0
        self._fetched_at = 0.0
        self._missing: list[str] = []
        self.places: dict[tuple[str, int], Place] = {}
        self.warnings: list[str] = []

    def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            consumer.close()

    def fetch(self) -> list[Record]:
        if time.monotonic() > self._fetched_at + _AWAY_SECONDS:
            self.close()
        if self._consumer is None or time.monotonic() > self._survey_at:
            self._follow(self._topics.survey())
        self._fetched_at = time.monotonic()
        if self._consumer is None or self._bookmarks.moved:  # A starting point is committed before anything else.
            return []
        if self._missing and not self.places:
            raise Misconfigured(f"topic {self._missing[0]} does not exist. Create it, or correct `topics`")
        # Only the first record is waited for, so that the fetch queue's bounds are the batch's.
        first = self._consumer.poll(_WAIT_SECONDS)
        records = [] if first is None else [first, *self._consumer.consume(_BATCH_MESSAGES, 0)]
        if any(map(Record.error, records)):
            if self._has_moved(records):
                self.close()
                return []
            records = [record for record in records if not record.error()]
        positions = self._consumer.position([TopicPartition(*at) for at in self.places])
        reached = {self.places[at.topic, at.partition]: at.offset for at in positions}
        reached = {place: offset for place, offset in reached.items() if offset > self._bookmarks.offset(place)}
        # A record does not say which incarnation of its topic it is from, but a topic's id never comes back.
        read = self._by_place(records)
        names = {place.topic for place in (*reached, *read)}
        same = self._topics.places(names) >= {place for place in self.places.values() if place.topic in names}
        if not same or not all(self._bookmarks.continues(*each, self._topics) for each in read.items()):
            self.close()
            return []
        for place in {*reached, *read}:
            self._bookmarks.advance(place, reached.get(place, 0), read.get(place, ()))
        return records

    def _by_place(self, records: list[Record]) -> dict[Place, list[Record]]:
        """A partition's records come in runs, so no Python code runs for each."""
        found: dict[Place, list[Record]] = {}
        for topic, of_topic in groupby(records, Record.topic):
            for partition, run in groupby(of_topic, Record.partition):
                found.setdefault(self.places[topic or "", partition or 0], []).extend(run)
        return found

    def _has_moved(self, records: list[Record]) -> bool:
        """Whether a partition is not where the consumer thought. Raises for any other error that matters."""
        moved = False
        for record in records:
            error = record.error()
            if error is None or error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:  # The group is never used.
                continue
            if error.code() not in _MOVED:
                self._link.raise_refusal()
                raise failure(error, f"read topic {record.topic()}" if record.topic() else "read")
            moved = True
        return moved

    def _follow(self, places: set[Place]) -> None:
        self._survey_at = time.monotonic() + SURVEY_SECONDS
        if self._consumer is not None and places == set(self.places.values()):
            return
        self.close()
        self._topics.require_read({place.topic for place in places})
        self.warnings += self._bookmarks.settle(places, self._topics)
        self._topics.end_scans()
        missing = sorted(set(self._config.topics) - {place.topic for place in places})
        if places:
            fresh = [name for name in missing if name not in self._missing]
            self.warnings += [
                tr("topic {name} was not found; it is read whenever it exists", name=name) for name in fresh
            ]
        self._missing = missing
        self.places = {(place.topic, place.partition): place for place in places}
        self._consumer = self._link.client(
            self._link.cluster.consumer, {"group.id": self._group, "fetch.wait.max.ms": 100}
        )
        self._consumer.assign([TopicPartition(*at, self._bookmarks.offset(place)) for at, place in self.places.items()])
