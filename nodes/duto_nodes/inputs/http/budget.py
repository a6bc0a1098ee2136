"""Limits the memory that concurrent requests hold."""

import asyncio

from duto_i18n import tr
from duto_nodes.inputs.http.errors import unavailable

MAX_WAITING = 100
WAIT_SECONDS = 10.0
_FULL = tr("This Input is holding as many requests as it can.")


class MemoryBudget:
    """Counts the bytes that requests hold. Past the limit only the oldest continues, so that one can always finish."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._total = 0
        self._shares: dict[int, int] = {}
        self._waiting = 0
        self._released = asyncio.Event()

    async def wait_for_room(self, holder: int) -> None:
        """Waits until `holder` may take more. Raises a 503 after a long wait, or when too many are waiting."""
        if self._has_room_for(holder):
            return
        if self._waiting >= MAX_WAITING:
            raise unavailable(_FULL)
        self._waiting += 1
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                while not self._has_room_for(holder):
                    self._released.clear()
                    await self._released.wait()
        except TimeoutError:
            raise unavailable(_FULL) from None
        finally:
            self._waiting -= 1

    def take(self, holder: int, size: int) -> None:
        self._shares[holder] = self._shares.get(holder, 0) + size
        self._total += size

    def release(self, holder: int) -> None:
        if holder in self._shares:
            self._total -= self._shares.pop(holder)
            self._released.set()

    def _has_room_for(self, holder: int) -> bool:
        return self._total < self._limit or next(iter(self._shares)) == holder
