"""What the loops of Transforms and Outputs share: the group, batches, and halting."""

import time
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace

from confluent_kafka import KafkaException
from confluent_kafka import Message as Record

from duto_runtime.errors import Halted
from duto_runtime.kafka.reader import Hooks, Reader
from duto_runtime.kafka.redrives import redriven
from duto_runtime.loops.retry import Loop, Stuck
from duto_runtime.message import Batch, Message, Offsets
from duto_runtime.node_copy import Copy

POLL = 0.25
_QUIET = 5.0
"""Seconds without a message after which a failure that a message caused counts as gone."""

Place = tuple[str | None, int | None, int | None]


def _place(record: Record) -> Place:
    return record.topic(), record.partition(), record.offset()


class ReadingLoop(Loop):
    def __init__(self, copy: Copy) -> None:
        super().__init__(copy)
        self._reader: Reader | None = None
        self._halt: tuple[Place, str] | None = None
        self._holding = False
        """Messages were handed over, and are not yet committed."""
        self._unproven = False
        """The last failure came while holding messages, so only a commit proves that its cause is gone."""
        self.commit_deferred: Callable[[], None] = lambda: None
        """While a batch is being handled: commit the one before it, if that was put off."""

    def proven(self) -> None:
        self._holding = self._unproven = False

    def feeds_upsert(self) -> bool:
        """Whether a redriven message could overwrite a later one, here or further on."""
        return True

    def defers(self, messages: int) -> bool:
        """Whether the commit of the batch just handled is put off, for the next one's handler to make."""
        return False

    @abstractmethod
    def read(self, reader: Reader) -> None:
        """Open the node and `consume`."""

    def attempt(self) -> None:
        self.copy.take_slot()
        self._close(leave=False)
        copy = self.copy
        self._reader = Reader(copy.cluster, copy.spec, copy.slot, copy.status.warn, redrives_first=self.feeds_upsert())
        try:
            self.read(self._reader)
        except Halted:
            return  # The next attempt delivers what precedes the message, and stops there.

    def run(self) -> None:
        super().run()
        self._close(leave=True)

    def wait(self, timeout: float) -> None:
        if self._reader is None:
            super().wait(timeout)
            return
        try:
            self._reader.idle(timeout)
        except KafkaException:
            self._close(leave=False)

    def consume(
        self,
        reader: Reader,
        handle: Callable[[Batch], None],
        commit: Callable[[Offsets], None],
        due: Callable[[], bool] = lambda: True,
        hooks: Hooks = Hooks(),  # noqa: B008
        tick: Callable[[], None] = lambda: None,
        land: Callable[[bool], None] = lambda wait: None,
    ) -> None:
        """Hand each batch to `handle`, and the offsets after it to `commit` when that is `due`.

        A commit may go on in the background. `land` completes one that has ended, or first waits for its end.
        """
        pending: Offsets = {}
        meter = self.copy.status.meter
        first_times: list[int] = []
        deferred = False

        def finish(wait: bool = True) -> None:
            nonlocal deferred
            if pending and reader.moved(pending):
                commit(dict(pending))
                reader.committed(pending)
                if self._holding:
                    self.proven()
                if first_times:
                    meter.committed(first_times[0])
            pending.clear()
            del first_times[:1]
            deferred, meter.staged = False, 0
            land(wait)

        def commit_deferred() -> None:
            if deferred:
                finish()
                self._holding = True

        self.commit_deferred = commit_deferred
        reader.begin(replace(hooks, finish=finish))
        self._unproven, self._holding = self._unproven or self._holding, False
        quiet_after = time.monotonic() + _QUIET
        while not self.copy.stopping.is_set():
            meter.beat()
            tick()
            records = reader.fetch(0 if deferred else POLL)
            if records and (deferred or not first_times):
                first_times.append(records[0].timestamp()[1])
            self._holding |= bool(records)
            stuck = self._handle(reader, records, handle)
            pending.update(reader.positions())
            deferred = self.defers(len(records))
            if stuck or (reader.moved(pending) and due() and not deferred):
                finish(wait=bool(stuck))
            if stuck:
                raise stuck
            land(not records)
            self._unproven &= self._holding or time.monotonic() < quiet_after
            if reader.assigned and not self._unproven:
                self.working()
        finish()

    def _handle(self, reader: Reader, records: list[Record], handle: Callable[[Batch], None]) -> Stuck | None:
        """Handle the records, up to the one at which the node halts. Returns the halt once it is reached."""
        places = list(map(_place, records)) if self._halt else []
        end = places.index(self._halt[0]) if self._halt and self._halt[0] in places else len(records)
        handled = self.offer(records[:end], handle) if end else 0
        reader.put_back(records[handled:])
        self.copy.status.meter.staged += handled
        return self.stuck() if handled == end < len(records) else None

    def offer(self, records: list[Record], handle: Callable[[Batch], None]) -> int:
        """Hand the records over as a batch, and return how many of them were handled."""
        spec = self.copy.spec
        self.copy.status.meter.beat()
        only = spec.sources[0].name if len(spec.sources) == 1 else None
        letters = redriven(records, spec.redrive_topic) if spec.redrive_topic else {}
        batch = Batch(records, halt=spec.on_error == "halt", topic=only, redriven=letters)
        try:
            handle(batch)
        except Halted as halted:
            if halted.index is not None:
                self.halt_at(batch[halted.index], halted.reason)
            raise
        return batch.handled

    def halt_at(self, message: Message, reason: str) -> None:
        self._halt = message.place, reason

    def stuck(self) -> Stuck:
        (topic, partition, offset), reason = self._halt or ((None, None, None), "")
        return Stuck(
            f"halted at {topic} partition {partition} offset {offset}: {reason}. Fix the cause and then pause and "
            "resume the node, or publish it with on_error: dead_letter"
        )

    def _close(self, *, leave: bool) -> None:
        if self._reader is not None:
            self._reader.close(leave=leave)
            self._reader = None
