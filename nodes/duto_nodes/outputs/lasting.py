"""Giving up on what a destination keeps refusing while it takes other messages, so that those can go on."""

import time
from collections.abc import Container, Hashable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

PATIENCE_SECONDS = 30.0
_FORGOTTEN_SECONDS = 120.0


@dataclass
class _Refusal:
    example: Hashable
    since: float
    last: float
    final: bool = False


class LastingRefusals:
    def __init__(self) -> None:
        self._by_cause: dict[Hashable, _Refusal] = {}

    def __bool__(self) -> bool:
        return bool(self._by_cause)

    def is_final(self, cause: Hashable, example: Hashable, *, others_taken: bool) -> bool:
        """Record that `example` was refused, and say whether messages that meet this cause are dead letters now.

        An outage, or a fault of the whole destination, never gets there: no others are taken.
        """
        now = time.monotonic()
        refusal = self._by_cause.setdefault(cause, _Refusal(example, now, now))
        refusal.last = now
        refusal.final |= others_taken and now - refusal.since >= PATIENCE_SECONDS
        return refusal.final

    def forget(self, taken: Container[Hashable]) -> None:
        """Drop the causes whose first example has now been taken, and those that have not been met for a while."""
        now = time.monotonic()
        self._by_cause = {
            cause: refusal
            for cause, refusal in self._by_cause.items()
            if refusal.example not in taken and now - refusal.last < _FORGOTTEN_SECONDS
        }


@lru_cache(maxsize=8)
def lasting_refusals(scratch: Path) -> LastingRefusals:
    """The same for each instance in one copy, which its scratch folder identifies."""
    return LastingRefusals()
