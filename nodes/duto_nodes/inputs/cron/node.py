"""The Input that ticks."""

from collections.abc import Iterator
from time import time as clock
from typing import TYPE_CHECKING

from duto_nodes.inputs.cron.config import TICK, CronConfig, payload_text
from duto_nodes.inputs.cron.ticker import Ticker
from duto_runtime import Context, Headers, Input, Message, Read, Rejected
from duto_runtime.sdk.cron import Cron

if TYPE_CHECKING:
    from duto_nodes.inputs.cron.requester import Caller

CHECKPOINT = "progress"
_TICK = TICK.encode()
_READ_TICKS = 20_000
_READ_BYTES = 8 * 1024 * 1024
_LONGEST_WAIT = 1.0
"""So that a clock that is set, or a machine that wakes, is noticed."""


class CronInput(Input[CronConfig]):
    def __init__(self, config: CronConfig, context: Context) -> None:
        super().__init__(config, context)
        self._key = None if config.key is None else config.key.encode()
        self._parts = payload_text({} if config.payload is None else config.payload).encode().split(_TICK)
        size = sum(len(part) + 32 for part in self._parts) + len(self._key or b"")
        self._most = 1 if config.request else min(_READ_TICKS, _READ_BYTES // size)
        self._saved = context.checkpoints.get(CHECKPOINT)
        self._caller: Caller | None = None

    def open(self) -> None:
        self._ticker = Ticker(self.config, self._saved, self.context.epoch, int(clock()))
        self._connect()

    def close(self) -> None:
        if self._caller:
            self._caller.close()

    def check(self) -> str | None:
        self._connect()
        cron = Cron(self.config.schedule, self.config.timezone)
        return self._caller.check(cron.local(cron.next(int(clock()))).isoformat()) if self._caller else None

    def read(self) -> Read:
        # The start is saved by itself, so that a request that fails cannot move it.
        ticks = self._ticker.take(int(clock()), self._most) if self._ticker.checkpoint() == self._saved else []
        messages, rejected = [], []
        for tick, time in zip(ticks, _times(self._ticker.cron, ticks), strict=True):
            headers: Headers = [("tick", time)]
            key = self._key and self._key.replace(_TICK, time)
            try:
                value = self._fetch(self._caller, tick, headers) if self._caller else time.join(self._parts)
                messages.append(Message(key, value, headers))
            except Rejected as error:
                rejected.append((Message(key, b"", headers, topic="tick", offset=tick), str(error)))
        saved, self._saved = self._saved, self._ticker.checkpoint()
        wait = min(max(self._ticker.upcoming - clock(), 0.0), _LONGEST_WAIT)
        return Read(messages, {} if self._saved == saved else {CHECKPOINT: self._saved}, rejected, wait)

    def _connect(self) -> None:
        if self.config.request:
            from duto_nodes.inputs.cron.requester import Caller  # A node with a payload needs no HTTP client.

            self._caller = Caller(self.config.request, self.context)

    def _fetch(self, caller: "Caller", tick: int, headers: Headers) -> bytes:
        """Adds the reply's content type to `headers`."""
        reply = caller.fetch_tick(self._ticker.cron, tick, int(clock()))
        if kind := reply.headers.get("Content-Type"):
            headers.append(("content-type", kind.encode(errors="surrogateescape")))
        return reply.body


def _times(cron: Cron, ticks: list[int]) -> Iterator[bytes]:
    """As ISO 8601. Writing a date is the slowest part of catching up, so the ticks of one minute share theirs."""
    minute, form = None, b""
    for tick in ticks:
        if tick // 60 != minute:
            minute = tick // 60
            text = cron.local(tick).isoformat().encode()
            form = text[:17] + b"%02d" + text[19:]
        yield form % (tick % 60)
