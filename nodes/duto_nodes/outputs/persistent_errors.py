"""Decides when an error that a destination keeps returning turns its messages into dead letters.

Such an error normally makes all messages wait. If it lasts while the destination accepts other messages, it concerns
only some of them, and those are rejected so that the rest can continue.
"""

import time
from collections.abc import Container, Hashable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

MIN_RETRY_SECONDS = 30.0
"""How long an error must last before its messages are rejected."""
_EXPIRY_SECONDS = 120.0
"""An error that has not occurred for this long is forgotten."""


@dataclass
class _Error:
    first_subject: Hashable
    first_seen: float
    last_seen: float
    is_permanent: bool = False


class PersistentErrors:
    """Tracks errors by their cause. A subject is what an error was returned for, such as a document or a topic."""

    def __init__(self) -> None:
        self._by_cause: dict[Hashable, _Error] = {}

    def __bool__(self) -> bool:
        return bool(self._by_cause)

    def record(self, cause: Hashable, subject: Hashable, *, others_accepted: bool) -> bool:
        """Records an error, and returns whether the messages that meet this cause are now dead letters."""
        now = time.monotonic()
        error = self._by_cause.setdefault(cause, _Error(subject, now, now))
        error.last_seen = now
        has_lasted = now - error.first_seen >= MIN_RETRY_SECONDS
        # In an outage, or with a problem of the whole destination, no others are accepted. So those reject nothing.
        if has_lasted and others_accepted:
            error.is_permanent = True
        return error.is_permanent

    def forget_fixed(self, accepted: Container[Hashable]) -> None:
        """Forgets the errors whose first subject has now been accepted, and those that have expired."""
        now = time.monotonic()
        self._by_cause = {
            cause: error
            for cause, error in self._by_cause.items()
            if error.first_subject not in accepted and now - error.last_seen < _EXPIRY_SECONDS
        }


@lru_cache(maxsize=8)
def persistent_errors_of(scratch: Path) -> PersistentErrors:
    """Returns the same object to each instance of the node in one copy. The scratch folder identifies the copy."""
    return PersistentErrors()
