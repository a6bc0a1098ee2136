"""Gives records to a node as batches, up to the message at which `on_error: halt` stops it."""

from collections.abc import Callable

from confluent_kafka import Message as Record

from duto_i18n import tr
from duto_runtime.kafka.dead_letters import redriven
from duto_runtime.process.metrics import Meter
from duto_runtime.redrive.dead_letter_filter import DeadLetterFilter
from duto_runtime.sdk.errors import Halted, Stuck
from duto_runtime.sdk.message import Batch, Message, Place
from duto_runtime.sdk.spec import Spec


class Batcher:
    """Builds batches, and remembers across attempts where the node must halt.

    Under `on_error: halt` a rejection ends the attempt. The next attempt delivers everything before the rejected
    message, and stops there.
    """

    def __init__(self, spec: Spec, meter: Meter) -> None:
        self._spec = spec
        self._meter = meter
        self._halt: Place | None = None
        self._reason = ""
        self.filter: DeadLetterFilter | None = None
        """The current attempt's filter."""

    def count_before_halt(self, records: list[Record]) -> int:
        """Returns how many of these records come before the message to halt at."""
        places = [(record.topic(), record.partition(), record.offset()) for record in records] if self._halt else []
        return places.index(self._halt) if self._halt and self._halt in places else len(records)

    def offer(self, records: list[Record], handle: Callable[[Batch], None]) -> int:
        """Passes the records to `handle` as one batch, and returns how many of them were handled."""
        if not records:
            return 0
        spec = self._spec
        self._meter.beat()
        only_topic = spec.sources[0].name if len(spec.sources) == 1 else None
        redriven_by_index = redriven(records, spec.redrive_topic) if spec.redrive_topic else {}
        batch = Batch(records, halt=spec.on_error == "halt", topic=only_topic, redriven=redriven_by_index)
        try:
            if self.filter:
                self.filter.handle(batch, handle)
            else:
                handle(batch)
        except Halted as halted:
            if halted.index is not None:
                self.halt_at(batch[halted.index], halted.reason)
            raise
        return batch.handled

    def halt_at(self, message: Message, reason: str) -> None:
        self._halt, self._reason = message.place, reason

    def halt_error(self) -> Stuck:
        """Returns the failure that says where the node has halted, and why."""
        topic, partition, offset = self._halt or (None, None, None)
        return Stuck(
            tr(
                "halted at {topic} partition {partition} offset {offset}: {reason}. Fix the cause and then "
                "pause and resume the node, or publish it with on_error: dead_letter",
                topic=topic,
                partition=partition,
                offset=offset,
                reason=self._reason,
            )
        )
