"""The messages that a trial runs on. Reading them joins and moves no group."""

from collections.abc import Iterable
from dataclasses import dataclass

from duto_controlplane.errors import ApiError, Conflict
from duto_controlplane.kafka.admin import Kafka, TopicRange, kafka_errors
from duto_controlplane.kafka.dead_letters import DeadLetterReader
from duto_controlplane.kafka.messages import PAGE_BYTES, read_last
from duto_controlplane.pipeline import names
from duto_controlplane.store.owned import OwnedResources
from duto_controlplane.store.pipelines import Pipeline
from duto_controlplane.trials.models import TrialRequest
from duto_controlplane.trials.runner import Sample
from duto_controlplane.trials.wiring import Place, Wiring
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
        """Oldest first, and never none."""
        if request.messages is not None:
            if request.dead_letters:
                raise ApiError(tr("try either given messages or the dead letters, and not both"))
            entries = {
                topic: draft.entry(topic or request.topic, published) for topic in {m.topic for m in request.messages}
            }
            return [Sample.of(given, entries[given.topic]) for given in request.messages]
        wanted = draft.entries(request.topic, published)
        if request.dead_letters and request.topic is None:
            wanted = list(draft.topics)
        existing = {name: Place(topic.node, topic.route) for name, topic in pipeline.topics().items()}
        places = {name: place for name, place in existing.items() if place in wanted}
        with kafka_errors():
            read = self._dead_letters if request.dead_letters else self._newest
            messages = read(pipeline, places, request.limit)
        if not messages:
            lack = (
                tr("its Transforms have no dead letters") if request.dead_letters else tr("its topics hold no messages")
            )
            message = tr(
                "there is nothing to try {pipeline} on: {lack}. Give it some messages, as with --file",
                pipeline=pipeline.name,
                lack=lack,
            )
            raise Conflict(message, code="no_messages")
        return [Sample(places[message.topic], message) for message in messages]

    def _newest(self, pipeline: Pipeline, places: dict[str, Place], limit: int) -> list[Message]:
        newest: list[Message] = []
        with self.kafka.cluster.scanner() as scanner:
            for extent in self._extents(pipeline, places):
                merged = sorted([*newest, *read_last(scanner, extent, limit)[0]], key=_age, reverse=True)
                newest = _within(merged, limit)
        return newest[::-1]

    def _dead_letters(self, pipeline: Pipeline, places: dict[str, Place], limit: int) -> list[Message]:
        """A message that two Transforms rejected comes once."""
        transforms = (id for id, node in pipeline.published.nodes.items() if node.type.startswith("transform."))
        oldest: list[Message] = []
        for extent in self._extents(pipeline, [names.dead_letter_topic(pipeline.name, id) for id in transforms]):
            letters = self.dead_letters.read(extent, self.dead_letters.entries(extent))
            found = _within((letter.message() for _, letter in letters if letter.topic in places), limit)
            oldest = _within(sorted({_age(each): each for each in oldest + found}.values(), key=_age), limit)
        return oldest

    def _extents(self, pipeline: Pipeline, topics: Iterable[str]) -> Iterable[TopicRange]:
        owned = self.owned.topics()
        ours = (owned[name] for name in topics if name in owned and owned[name].pipeline_id == pipeline.id)
        return self.kafka.extents({topic.name: topic.topic_id for topic in ours}).values()


def _within(messages: Iterable[Message], limit: int) -> list[Message]:
    """The first messages that fit the limits on number and size."""
    taken: list[Message] = []
    size = 0
    for message in messages:
        size += record_size(message.key, message.value, message.headers)
        if len(taken) == limit or size > PAGE_BYTES:
            break
        taken.append(message)
    return taken


def _age(message: Message) -> tuple[int, str, int, int]:
    return message.timestamp, message.topic, message.partition, message.offset
