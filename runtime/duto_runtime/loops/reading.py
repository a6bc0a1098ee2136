"""The loop of a Transform or an Output: fetch, hand the batch to the node's handler, and let that commit."""

import hashlib

from confluent_kafka import KafkaException

from duto_runtime.delivery.batches import Batcher
from duto_runtime.delivery.handler import Attempt, DeliveryHandler
from duto_runtime.delivery.health import Health
from duto_runtime.delivery.opening import ReadingNode, open_handler
from duto_runtime.kafka.reader import Reader
from duto_runtime.loops.retry import Loop
from duto_runtime.process.node_copy import Copy
from duto_runtime.redrive.screen import Screen
from duto_runtime.sdk.errors import Halted
from duto_runtime.sdk.node import Transform
from duto_runtime.sdk.settings import Unresolved
from duto_runtime.secrets.redaction import replace_secrets


class ReadingLoop(Loop):
    def __init__(self, copy: Copy, kind: type[ReadingNode]) -> None:
        super().__init__(copy)
        self._kind = kind
        self._reader: Reader | None = None
        self.batcher = Batcher(copy.spec, copy.status.meter)
        self.health = Health()

    def attempt(self) -> None:
        copy = self.copy
        copy.take_slot()
        self._close(leave=False)
        reader = self._reader = Reader(
            copy.cluster,
            copy.spec,
            copy.slot,
            copy.status.warn,
            destination=self._destination(),
        )
        self.batcher.screen = Screen(copy.cluster, copy.spec, reader)
        try:
            with open_handler(Attempt(copy, reader, self.batcher, self.health), self._kind) as handler:
                self.consume(reader, handler)
        except Halted:
            return  # The next attempt delivers what precedes the message, and stops there.

    def consume(self, reader: Reader, handler: DeliveryHandler) -> None:
        reader.begin(handler)
        self.health.attempt_began()
        while not self.copy.stopping.is_set():
            self.copy.status.meter.beat()
            if records := reader.fetch(handler.before_fetch()):
                self.health.took_messages()
            allowed = self.batcher.before_halt(records)
            handled = self.batcher.offer(records[: self.copy.disk.fitting(allowed)], handler.handle)
            reader.put_back(records[handled:])
            handler.stage(records[:handled], reader.positions())
            if handled == allowed < len(records):
                handler.flush()
                raise self.batcher.stuck()
            handler.commit_if_due()
            if self.health.is_working() and reader.assigned:
                self.working()
        handler.flush()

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

    def _destination(self) -> str | None:
        """As published: a secret's new value is no new destination, and must still hold what was delivered."""
        if issubclass(self._kind, Transform):
            return None
        published = replace_secrets(self.copy.spec.config, lambda name, _: Unresolved(f"{{secret:{name}}}"))
        traits = type(self.copy.config).model_validate(published).traits()
        place = traits.destination or [published.get(name) for name in traits.destination_settings]
        return hashlib.sha256(f"{self.copy.spec.type} {place}".encode()).hexdigest()[:8]

    def _close(self, *, leave: bool) -> None:
        if self._reader is not None:
            self._reader.close(leave=leave)
            self._reader = None
