"""Choosing among a node's dead letters, and showing them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from duto_controlplane.dead_letters.correction import etag
from duto_controlplane.errors import NotFound
from duto_controlplane.kafka.admin import Kafka, TopicRange, kafka_errors
from duto_controlplane.kafka.dead_letter_causes import Cause
from duto_controlplane.kafka.dead_letters import DeadLetterReader, Entry, State
from duto_controlplane.kafka.messages import PAGE_BYTES, ShownMessage, shown
from duto_controlplane.pipeline import names
from duto_controlplane.store.owned import OwnedResources, OwnedTopic
from duto_controlplane.store.pipelines import Pipeline, require_node
from duto_i18n import tr
from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.sdk.message import Message, record_size

Id = Annotated[str, StringConstraints(max_length=64, pattern=r"^[0-9A-Za-z]+$")]


class Selection(BaseModel):
    """The letters that meet every condition given."""

    model_config = ConfigDict(extra="forbid")

    ids: list[Id] | None = Field(None, min_length=1)
    cause: Id | None = None
    state: State | None = None

    def among(self, entries: Sequence[Entry]) -> list[Entry]:
        ids = set(self.ids or ())
        return [
            entry
            for entry in entries
            if (not ids or entry.id in ids)
            and self.cause in (None, entry.cause.id)
            and self.state in (None, entry.state)
        ]


class ShownDeadLetter(ShownMessage):
    """`topic`, `partition` and `offset` say where it came from."""

    id: str
    etag: str
    """For a correction's `If-Match`."""
    error: str
    cause: str
    state: State
    skipped_because: str | None
    corrected: bool
    redrives: int
    """How often it has been redriven, and rejected again."""
    generation: int
    rejected_at: datetime

    @classmethod
    def of(cls, entry: Entry, letter: DeadLetter) -> "ShownDeadLetter":
        about = {
            name: getattr(letter, name) for name in ("error", "corrected", "redrives", "generation", "rejected_at")
        }
        listed = {"id": entry.id, "cause": entry.cause.id, "state": entry.state, "etag": etag(letter)}
        skipped = {"skipped_because": letter.skip and letter.skip.reason}
        return cls.model_validate(shown(letter.message()) | about | listed | skipped)


class ShownCause(BaseModel):
    id: str
    error: str
    """With `…` for what differs between its letters."""
    count: int
    superseded: int
    uncertain: int
    first_rejected_at: datetime
    last_rejected_at: datetime
    example: str
    """The id of one of its letters."""


class Listing:
    """One node's dead letters, as they were when this was made."""

    def __init__(self, letters: DeadLetterReader, topic: TopicRange | None, owner: str) -> None:
        """`owner` is the pipeline and the node, as a command names them."""
        self._letters = letters
        self._owner = owner
        self.topic = topic
        self.entries = letters.entries(topic) if topic else []

    def choose(self, selection: Selection) -> list[Entry]:
        """Refuses an id or a cause that matches nothing, so that a typing error is not taken for success."""
        command = tr("duto dead-letters {owner}", owner=self._owner)
        if unknown := set(selection.ids or ()).difference(entry.id for entry in self.entries):
            raise NotFound(f"the node has no dead letter {min(unknown)}. See them with: {command}")
        if selection.cause and all(entry.cause.id != selection.cause for entry in self.entries):
            raise NotFound(
                tr(
                    "no dead letter has the cause {cause}. See them with: {command} --by-cause",
                    cause=selection.cause,
                    command=command,
                )
            )
        return selection.among(self.entries)

    def one(self, id: str) -> tuple[Entry, DeadLetter]:
        chosen = self.choose(Selection(ids=[id]))
        with kafka_errors():
            for found in self._letters.read(self.topic, chosen) if self.topic else ():
                return found
        raise NotFound(tr("dead letter {id} has just changed. Try again", id=id))

    def page(self, selection: Selection, start: int, limit: int) -> tuple[list[ShownDeadLetter], int | None]:
        """The letters, and where the next page starts."""
        entries = [entry for entry in selection.among(self.entries) if entry.offset >= start]
        letters: list[ShownDeadLetter] = []
        size = 0
        with kafka_errors():
            for entry, letter in self._letters.read(self.topic, entries[:limit]) if self.topic else ():
                if size > PAGE_BYTES:
                    return letters, entry.offset
                letters.append(ShownDeadLetter.of(entry, letter))
                size += record_size(letter.key, letter.value, letter.headers)
        return letters, entries[limit].offset if len(entries) > limit else None

    def causes(self, start: int, limit: int) -> tuple[list[ShownCause], int | None]:
        """The most frequent first, and where the next page starts."""
        groups: dict[Cause, list[Entry]] = {}
        for entry in self.entries:
            groups.setdefault(entry.cause, []).append(entry)
        ranked = sorted(groups.values(), key=len, reverse=True)
        return list(map(_shown_cause, ranked[start : start + limit])), start + limit if ranked[
            start + limit :
        ] else None


@dataclass(frozen=True, kw_only=True)
class Listings:
    """Lists the dead letters of any node."""

    owned: OwnedResources
    kafka: Kafka
    dead_letters: DeadLetterReader

    def of(self, pipeline: Pipeline, node: int) -> Listing:
        require_node(pipeline, node)
        owned = self.owned.topics().get(names.dead_letter_topic(pipeline.name, node))
        ids = {owned.name: owned.topic_id} if owned and owned.pipeline_id == pipeline.id else {}
        with kafka_errors():
            topic = next(iter(self.kafka.extents(ids).values()), None)
            return Listing(self.dead_letters, topic, f"{pipeline.name} {node}")

    def without_replaced(self, topic: OwnedTopic, messages: list[Message]) -> list[Message]:
        """Leaves out the payloads of letters that were since discarded or corrected."""
        home = names.dead_letter_topic(topic.pipeline, topic.node)
        if topic.name != home and not topic.name.startswith(names.redrive_topic(topic.pipeline, topic.node, 0)[:-1]):
            return messages
        owned = self.owned.topics().get(home)
        letters = self.kafka.extents({home: owned.topic_id}).get(home) if owned else None
        return self.dead_letters.current(letters, messages) if letters else []


def _shown_cause(entries: Sequence[Entry]) -> ShownCause:
    first, states = entries[0], Counter(entry.state for entry in entries)
    times = [entry.rejected_at for entry in entries]
    return ShownCause.model_validate(
        {"id": first.cause.id, "error": first.cause.text, "count": len(entries), "example": first.id}
        | {"superseded": states["superseded"], "uncertain": states["uncertain"]}
        | {"first_rejected_at": min(times), "last_rejected_at": max(times)}
    )
