"""Writes redriven messages to an upsert without overwriting newer updates of their rows."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from msgspec.structs import replace

from duto_runtime.kafka.dead_letters import DeadLetter, Skip
from duto_runtime.kafka.reader import Reader
from duto_runtime.process.node_copy import Copy
from duto_runtime.redrive.conflicts import Arrival, ConflictChecker
from duto_runtime.redrive.dead_letter_filter import handle_edited
from duto_runtime.redrive.history import History, history_since
from duto_runtime.sdk.message import Batch, Message

_MOST_REPAIRS = 10
"""How often `_repair` writes again. A row that is updated during each of so many writes will soon be updated again."""


class Delivery(Protocol):
    """The part of an Output's handler that `UpsertGuard` uses."""

    def write(self, batch: Batch) -> None:
        """Gives the batch to the node, and stores what it rejects."""

    def hold_back(self, dead_letters: Sequence[DeadLetter], unwritten: int) -> None:
        """Stores these dead letters, and counts `unwritten` messages that were handled without the node."""

    def flush(self) -> None:
        """Commits everything that was written."""


class UpsertGuard:
    """Checks the redriven messages of a batch by reading the topics again from their origin.

    Other batches cost nothing.
    """

    def __init__(self, copy: Copy, reader: Reader) -> None:
        self._copy = copy
        self._reader = reader
        self._traits = copy.config.traits()
        self._ids = {source.name: source.id for source in copy.spec.sources}

    def write(self, batch: Batch, delivery: Delivery) -> None:
        """Writes the batch, or only the part before its first redriven message. The rest comes again."""
        checker = ConflictChecker(self._traits)
        arrivals = {
            index: arrival
            for index, redrive in batch.redrives.items()
            if redrive.origin and (arrival := checker.arrival(batch[index], redrive.origin_id))
        }
        if not arrivals:
            delivery.write(batch)
        elif first := min(arrivals):
            # A message that the node rejects must not count as an update, so the earlier ones are handled first.
            handle_edited(batch, {}, delivery.write, first)
        else:
            delivery.flush()
            self._write_checked(batch, arrivals, checker, delivery)

    def _write_checked(
        self, batch: Batch, arrivals: Mapping[int, Arrival], checker: ConflictChecker, delivery: Delivery
    ) -> None:
        copy, spec = self._copy, self._copy.spec
        for arrival in arrivals.values():
            checker.watch(arrival)
        since = min(arrival.origin.timestamp for arrival in arrivals.values())
        history = history_since(
            copy.cluster, spec.sources, spec.dead_letter_topic, spec.redrive_topic, spec.generation, since
        )
        for message, topic_id in history.advance(self._reader.done, copy.status.meter.beat):
            checker.observe(message, topic_id)
        edits: dict[int, Message | None] = {}
        skips: dict[int, Skip] = {}
        for index in range(max(arrivals) + 1):
            message = batch[index]
            if index in arrivals:
                decision = checker.decide(arrivals[index], history.start_offsets)
                if not decision.writes:
                    edits[index] = None
                elif decision.dropped_fields and message.redrive:
                    redrive = replace(message.redrive, whole=message.value)
                    edits[index] = replace(message, value=decision.value(message.value), redrive=redrive)
                if decision.skip:
                    skips[index] = decision.skip
            checker.observe(message, self._ids.get(message.topic, ""))
        rejected = handle_edited(batch, edits, delivery.write)
        held_back = [index for index in skips if index < batch.handled and index not in rejected]
        dead_letters = [DeadLetter.held_back(batch[index], skips[index], spec) for index in held_back]
        delivery.hold_back(dead_letters, sum(edits[index] is None for index in held_back))
        other_copies_have_partitions = bool(history.start_offsets.keys() - self._reader.done.keys())
        if other_copies_have_partitions:
            self._repair(history, checker, delivery.write)

    def _repair(self, history: History, checker: ConflictChecker, write: Callable[[Batch], None]) -> None:
        """Writes again the newer messages of these rows, which other copies may have written in the meantime."""
        for _ in range(_MOST_REPAIRS):
            arrived = history.advance(self._reader.done)
            watched = [message for message, topic_id in arrived if checker.observe(message, topic_id)]
            newer = [message for message in watched if message.redrive is None]
            if not newer:
                return
            while newer:
                write(batch := Batch.of(newer))
                newer = newer[batch.handled :]
