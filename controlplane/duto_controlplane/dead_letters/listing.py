"""Lists a node's dead letters, groups them by cause, and selects among them."""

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
from duto_controlplane.kafka.dead_letters import DeadLetterReader, DeadLetterState, IndexEntry
from duto_controlplane.kafka.messages import PAGE_BYTES, ShownMessage, shown_fields
from duto_controlplane.pipeline import names
from duto_controlplane.store.owned import OwnedResources, OwnedTopic
from duto_controlplane.store.pipelines import Pipeline, require_node
from duto_i18n import tr
from duto_i18n.fields import Translatable
from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.sdk.message import Message, record_size

DeadLetterId = Annotated[str, StringConstraints(max_length=64, pattern=r"^[0-9A-Za-z]+$")]


class Selection(BaseModel):
    """Selects the dead letters that meet every condition given."""

    model_config = ConfigDict(extra="forbid")

    ids: list[DeadLetterId] | None = Field(None, min_length=1)
    cause: DeadLetterId | None = None
    state: DeadLetterState | None = None

    def matching(self, entries: Sequence[IndexEntry]) -> list[IndexEntry]:
        ids = set(self.ids or ())
        return [
            entry
            for entry in entries
            if (not ids or entry.id in ids)
            and self.cause in (None, entry.cause.id)
            and self.state in (None, entry.state)
        ]


class ShownDeadLetter(ShownMessage):
    """A dead letter as the API gives it. `topic`, `partition` and `offset` say where its message came from."""

    id: str
    etag: str
    """The value to send in a correction's `If-Match`."""
    error: Translatable
    cause: str
    state: DeadLetterState
    skipped_because: Translatable | None
    corrected: bool
    redrives: int
    """How often it has been redriven, and rejected again."""
    generation: int
    rejected_at: datetime

    @classmethod
    def of(cls, entry: IndexEntry, dead_letter: DeadLetter) -> "ShownDeadLetter":
        about = {
            name: getattr(dead_letter, name) for name in ("error", "corrected", "redrives", "generation", "rejected_at")
        }
        listed = {"id": entry.id, "cause": entry.cause.id, "state": entry.state, "etag": etag(dead_letter)}
        skipped = {"skipped_because": dead_letter.skip and dead_letter.skip.reason}
        return cls.model_validate(shown_fields(dead_letter.message()) | about | listed | skipped)


class ShownCause(BaseModel):
    """The dead letters whose errors differ only in their data."""

    id: str
    error: Translatable
    """The error, with `…` for what differs between the dead letters."""
    count: int
    superseded: int
    uncertain: int
    first_rejected_at: datetime
    last_rejected_at: datetime
    example: str
    """The id of one of the dead letters."""


class DeadLetterListing:
    """One node's dead letters, as they were when the listing was created."""

    def __init__(self, reader: DeadLetterReader, topic: TopicRange | None, owner: str) -> None:
        """Takes as `owner` the pipeline and the node, as a command names them."""
        self._reader = reader
        self._owner = owner
        self.topic = topic
        self.entries = reader.entries(topic) if topic else []

    def select(self, selection: Selection) -> list[IndexEntry]:
        """Returns the selected entries. An id or a cause that matches nothing is an error, since it may be a typo."""
        command = f"duto dead-letters {self._owner}"  # verbatim
        if unknown := set(selection.ids or ()).difference(entry.id for entry in self.entries):
            message = tr("the node has no dead letter {id}. See them with: {command}", id=min(unknown), command=command)
            raise NotFound(message)
        if selection.cause and all(entry.cause.id != selection.cause for entry in self.entries):
            message = tr(
                "no dead letter has the cause {cause}. See them with: {command} --by-cause",
                cause=selection.cause,
                command=command,
            )
            raise NotFound(message)
        return selection.matching(self.entries)

    def read_one(self, id: str) -> tuple[IndexEntry, DeadLetter]:
        chosen = self.select(Selection(ids=[id]))
        with kafka_errors():
            for result in self._reader.read(self.topic, chosen) if self.topic else ():
                return result
        raise NotFound(tr("dead letter {id} has just changed. Try again", id=id))

    def page(self, selection: Selection, start: int, limit: int) -> tuple[list[ShownDeadLetter], int | None]:
        """Returns a page of dead letters, and the offset at which the next page starts."""
        entries = [entry for entry in selection.matching(self.entries) if entry.offset >= start]
        dead_letters: list[ShownDeadLetter] = []
        size = 0
        with kafka_errors():
            for entry, dead_letter in self._reader.read(self.topic, entries[:limit]) if self.topic else ():
                if size > PAGE_BYTES:
                    return dead_letters, entry.offset
                dead_letters.append(ShownDeadLetter.of(entry, dead_letter))
                size += record_size(dead_letter.key, dead_letter.value, dead_letter.headers)
        return dead_letters, entries[limit].offset if len(entries) > limit else None

    def causes(self, start: int, limit: int) -> tuple[list[ShownCause], int | None]:
        """Returns a page of causes, the most frequent first, and the index at which the next page starts."""
        groups: dict[Cause, list[IndexEntry]] = {}
        for entry in self.entries:
            groups.setdefault(entry.cause, []).append(entry)
        ranked = sorted(groups.values(), key=len, reverse=True)
        end = start + limit
        return list(map(_summarize_cause, ranked[start:end])), end if ranked[end:] else None


@dataclass(frozen=True, kw_only=True)
class ListingService:
    """Lists the dead letters of any node."""

    owned: OwnedResources
    kafka: Kafka
    dead_letters: DeadLetterReader

    def of(self, pipeline: Pipeline, node: int) -> DeadLetterListing:
        """Returns the node's dead letters as they are now."""
        require_node(pipeline, node)
        owned = self.owned.topics().get(names.dead_letter_topic(pipeline.name, node))
        ids = {owned.name: owned.topic_id} if owned and owned.pipeline_id == pipeline.id else {}
        with kafka_errors():
            topic = next(iter(self.kafka.fetch_ranges(ids).values()), None)
            return DeadLetterListing(self.dead_letters, topic, f"{pipeline.name} {node}")

    def without_replaced(self, topic: OwnedTopic, messages: list[Message]) -> list[Message]:
        """Removes, from messages read from any topic, the payloads of dead letters since discarded or corrected."""
        name = names.dead_letter_topic(topic.pipeline, topic.node)
        redrive_prefix = names.redrive_topic(topic.pipeline, topic.node, 0)[:-1]  # without the generation
        holds_dead_letters = topic.name == name or topic.name.startswith(redrive_prefix)
        if not holds_dead_letters:
            return messages
        owned = self.owned.topics().get(name)
        dead_letter_topic = self.kafka.fetch_ranges({name: owned.topic_id}).get(name) if owned else None
        # Without the dead-letter topic, nothing shows which payloads are current, so none is shown.
        return self.dead_letters.current(dead_letter_topic, messages) if dead_letter_topic else []


def _summarize_cause(entries: Sequence[IndexEntry]) -> ShownCause:
    first, states = entries[0], Counter(entry.state for entry in entries)
    times = [entry.rejected_at for entry in entries]
    return ShownCause.model_validate(
        {"id": first.cause.id, "error": first.cause.text, "count": len(entries), "example": first.id}
        | {"superseded": states["superseded"], "uncertain": states["uncertain"]}
        | {"first_rejected_at": min(times), "last_rejected_at": max(times)}
    )
