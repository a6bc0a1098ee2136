"""Runs a Transform or an Output: fetches a batch, gives it to the node's handler, and lets the handler commit.

The loop is the same for all of them. `delivery/` says when and how each handler commits. Each attempt has a new
`Reader`, so after a failure reading starts again from the last commit.
"""

import hashlib

from confluent_kafka import KafkaException

from duto_runtime.delivery.batches import Batcher
from duto_runtime.delivery.handler import Attempt, DeliveryHandler
from duto_runtime.delivery.health import Health
from duto_runtime.delivery.opening import ReadingNode, open_handler
from duto_runtime.kafka.reader import Reader
from duto_runtime.loops.retry import Loop
from duto_runtime.process.node_copy import Copy
from duto_runtime.redrive.dead_letter_filter import DeadLetterFilter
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
        self._close_reader(leave=False)
        reader = self._reader = Reader(
            copy.cluster,
            copy.spec,
            copy.slot,
            copy.status.warn,
            destination=self._destination_hash(),
        )
        self.batcher.filter = DeadLetterFilter(copy.cluster, copy.spec, reader)
        try:
            with open_handler(Attempt(copy, reader, self.batcher, self.health), self._kind) as handler:
                self.consume(reader, handler)
        except Halted:
            return  # The next attempt delivers everything before the rejected message, and stops there.

    def consume(self, reader: Reader, handler: DeliveryHandler) -> None:
        """Handles batches until the copy is stopping, and then commits what is pending."""
        reader.begin(handler)
        self.health.attempt_began()
        while not self.copy.stopping.is_set():
            self.copy.status.meter.beat()
            # A rebalance happens inside the fetch, which then calls the handler's `on_revoke` and `on_assign`.
            if records := reader.fetch(handler.before_fetch()):
                self.health.took_messages()
            before_halt = self.batcher.count_before_halt(records)
            handled = self.batcher.offer(records[: self.copy.disk.batch_limit(before_halt)], handler.handle)
            reader.put_back(records[handled:])
            handler.stage(records[:handled], reader.positions())
            has_reached_halt = handled == before_halt < len(records)
            if has_reached_halt:
                handler.flush()
                raise self.batcher.halt_error()
            handler.commit_if_due()
            if self.health.is_working() and reader.assigned:
                self.mark_working()
        handler.flush()

    def run(self) -> None:
        super().run()
        self._close_reader(leave=True)

    def wait(self, timeout: float) -> None:
        """Keeps the failed attempt's reader in its group while waiting, so that a failure causes no rebalance."""
        if self._reader is None:
            super().wait(timeout)
            return
        try:
            self._reader.idle(timeout)
        except KafkaException:
            self._close_reader(leave=False)

    def _destination_hash(self) -> str | None:
        """Returns a hash of where an Output writes, which its commits record. A Transform has none.

        Secrets count by name and not by value: after a secret changes, the destination must still hold what was
        delivered.
        """
        if issubclass(self._kind, Transform):
            return None
        published = replace_secrets(self.copy.spec.config, lambda name, _: Unresolved(f"{{secret:{name}}}"))
        traits = type(self.copy.config).model_validate(published).traits()
        place = traits.destination or [published.get(name) for name in traits.destination_settings]
        return hashlib.sha256(f"{self.copy.spec.type} {place}".encode()).hexdigest()[:8]

    def _close_reader(self, *, leave: bool) -> None:
        if self._reader is not None:
            self._reader.close(leave=leave)
            self._reader = None
