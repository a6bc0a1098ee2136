"""Runs `input.cron`: turns each tick that is due into a message, and checkpoints the progress."""

from collections.abc import Iterator
from time import time as clock
from typing import TYPE_CHECKING

from duto_nodes.inputs.cron.config import TICK, CronConfig, payload_text
from duto_nodes.inputs.cron.ticker import Ticker
from duto_runtime import Context, Headers, Input, Message, Read, Rejected
from duto_runtime.sdk.cron import Cron

if TYPE_CHECKING:
    from duto_nodes.inputs.cron.requester import TickRequester

CHECKPOINT = "progress"
_TICK = TICK.encode()
_MAX_TICKS_PER_READ = 20_000
_MAX_BYTES_PER_READ = 8 * 1024 * 1024
_MAX_WAIT_SECONDS = 1.0
"""The longest sleep between reads. It is short, so that the node notices a clock change or a machine that wakes."""


class CronInput(Input[CronConfig]):
    def __init__(self, config: CronConfig, context: Context) -> None:
        super().__init__(config, context)
        self._key = None if config.key is None else config.key.encode()
        self._payload_parts = payload_text({} if config.payload is None else config.payload).encode().split(_TICK)
        size = sum(len(part) + 32 for part in self._payload_parts) + len(self._key or b"")
        self._ticks_per_read = 1 if config.request else min(_MAX_TICKS_PER_READ, _MAX_BYTES_PER_READ // size)
        self._saved_checkpoint = context.checkpoints.get(CHECKPOINT)
        self._requester: TickRequester | None = None

    def open(self) -> None:
        self._ticker = Ticker(self.config, self._saved_checkpoint, self.context.epoch, int(clock()))
        self._connect()

    def close(self) -> None:
        if self._requester:
            self._requester.close()

    def check(self) -> str | None:
        self._connect()
        cron = Cron(self.config.schedule, self.config.timezone)
        if not self._requester:
            return None
        return self._requester.check(cron.local(cron.next(int(clock()))).isoformat())

    def read(self) -> Read:
        # A new starting point is committed in a read of its own, so that a failing request cannot move it.
        is_start_saved = self._ticker.checkpoint() == self._saved_checkpoint
        ticks = self._ticker.take(int(clock()), self._ticks_per_read) if is_start_saved else []
        messages, rejected = [], []
        for tick, time in zip(ticks, _format_times(self._ticker.cron, ticks), strict=True):
            headers: Headers = [("tick", time)]
            key = self._key and self._key.replace(_TICK, time)
            try:
                if self._requester:
                    value = self._fetch(self._requester, tick, headers)
                else:
                    value = time.join(self._payload_parts)
                messages.append(Message(key, value, headers))
            except Rejected as error:
                rejected.append((Message(key, b"", headers, topic="tick", offset=tick), str(error)))
        checkpoint = self._ticker.checkpoint()
        changed = {} if checkpoint == self._saved_checkpoint else {CHECKPOINT: checkpoint}
        self._saved_checkpoint = checkpoint
        wait = min(max(self._ticker.next_tick - clock(), 0.0), _MAX_WAIT_SECONDS)
        return Read(messages, changed, rejected, wait)

    def _connect(self) -> None:
        if self.config.request:
            # Imported here, because a node with a payload needs no HTTP client.
            from duto_nodes.inputs.cron.requester import TickRequester

            self._requester = TickRequester(self.config.request, self.context)

    def _fetch(self, requester: "TickRequester", tick: int, headers: Headers) -> bytes:
        """Returns the body of the tick's reply, and adds its content type to `headers`."""
        reply = requester.fetch_tick(self._ticker.cron, tick, int(clock()))
        if content_type := reply.headers.get("Content-Type"):
            headers.append(("content-type", content_type.encode(errors="surrogateescape")))
        return reply.body


def _format_times(cron: Cron, ticks: list[int]) -> Iterator[bytes]:
    """Yields each tick's time in ISO 8601.

    Formatting a date is the slowest part of catching up, so the ticks of one minute share one formatted date.
    """
    minute, template = None, b""
    for tick in ticks:
        if tick // 60 != minute:
            minute = tick // 60
            text = cron.local(tick).isoformat().encode()
            template = text[:17] + b"%02d" + text[19:]
        yield template % (tick % 60)
