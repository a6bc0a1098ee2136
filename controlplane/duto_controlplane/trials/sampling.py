"""Reads the messages that a trial runs on, without joining a consumer group or moving its offsets."""

from collections.abc import Iterable
from dataclasses import dataclass

from duto_controlplane.errors import ApiError, Conflict
from duto_controlplane.kafka.admin import Kafka, TopicRange, kafka_errors
from duto_controlplane.kafka.dead_letters import DeadLetterReader
from duto_controlplane.kafka.messages import PAGE_BYTES, read_newest
from duto_controlplane.pipeline import names
from duto_controlplane.store.owned import OwnedResources
from duto_controlplane.store.pipelines import Pipeline
from duto_controlplane.trials.models import TrialRequest
from duto_controlplane.trials.runner import Sample
from duto_controlplane.trials.wiring import TopicRef, Wiring
from duto_i18n import tr
from duto_runtime import Message
from duto_runtime.sdk.message import record_size


@dataclass(frozen=True, kw_only=True)
class Sampler:
    """Chooses the messages that a trial runs on."""

    owned: OwnedResources
    kafka: Kafka
    dead_letters: DeadLetterReader

    def samples(
        self, pipeline: Pipeline, request: TrialRequest, draft: Wiring, published: Wiring | None
    ) -> list[Sample]:
        """Returns the messages to try, oldest first. Raises `ApiError` if there are none."""
        if request.messages is not None:
            if request.dead_letters:
                raise ApiError(tr("try either given messages or the dead letters, and not both"))
            references = {given.topic for given in request.messages}
            entries = {topic: draft.entry_topic(topic or request.topic, published) for topic in references}
            return [Sample.of(given, entries[given.topic]) for given in request.messages]
        wanted = draft.entry_topics(request.topic, published)
        if request.dead_letters and request.topic is None:
            wanted = list(draft.topics)
        existing = {name: TopicRef(topic.node, topic.route) for name, topic in pipeline.topics().items()}
        topics = {name: ref for name, ref in existing.items() if ref in wanted}
        with kafka_errors():
            read = self._read_dead_letters if request.dead_letters else self._read_newest
            messages = read(pipeline, topics, request.limit)
        if not messages:
            if request.dead_letters:
                reason = tr("its Transforms have no dead letters")
            else:
                reason = tr("its topics hold no messages")
            message = tr(
                "there is nothing to try {pipeline} on: {reason}. Give it some messages, as with --file",
                pipeline=pipeline.name,
                reason=reason,
            )
            raise Conflict(message, code="no_messages")
        return [Sample(topics[message.topic], message) for message in messages]

    def _read_newest(self, pipeline: Pipeline, topics: dict[str, TopicRef], limit: int) -> list[Message]:
        newest: list[Message] = []
        with self.kafka.cluster.scanner() as scanner:
            for offsets in self._offset_ranges(pipeline, topics):
                merged = sorted([*newest, *read_newest(scanner, offsets, limit)[0]], key=_time_order, reverse=True)
                newest = take_within_limits(merged, limit)
        return newest[::-1]

    def _read_dead_letters(self, pipeline: Pipeline, topics: dict[str, TopicRef], limit: int) -> list[Message]:
        """Returns the Transforms' oldest dead letters from these topics. A message that two rejected comes once."""
        transforms = (id for id, node in pipeline.published.nodes.items() if node.type.startswith("transform."))
        oldest: list[Message] = []
        for offsets in self._offset_ranges(pipeline, [names.dead_letter_topic(pipeline.name, id) for id in transforms]):
            dead_letters = self.dead_letters.read(offsets, self.dead_letters.entries(offsets))
            messages = take_within_limits((each.message() for _, each in dead_letters if each.topic in topics), limit)
            distinct = {_time_order(message): message for message in oldest + messages}
            oldest = take_within_limits(sorted(distinct.values(), key=_time_order), limit)
        return oldest

    def _offset_ranges(self, pipeline: Pipeline, topics: Iterable[str]) -> Iterable[TopicRange]:
        owned = self.owned.topics()
        ours = (owned[name] for name in topics if name in owned and owned[name].pipeline_id == pipeline.id)
        return self.kafka.fetch_ranges({topic.name: topic.topic_id for topic in ours}).values()


def take_within_limits(messages: Iterable[Message], limit: int) -> list[Message]:
    """Returns the first messages that fit the limits on number and size."""
    taken: list[Message] = []
    size = 0
    for message in messages:
        size += record_size(message.key, message.value, message.headers)
        if len(taken) == limit or size > PAGE_BYTES:
            break
        taken.append(message)
    return taken


def _time_order(message: Message) -> tuple[int, str, int, int]:
    return message.timestamp, message.topic, message.partition, message.offset
