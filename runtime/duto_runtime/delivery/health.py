"""Telling when a node that has failed works again."""

import time

_QUIET = 5.0
"""Seconds without a message after which a failure that a message caused counts as gone."""


class Health:
    """Outlives attempts. After a failure with messages in hand, only a commit proves that its cause is gone."""

    def __init__(self) -> None:
        self._has_uncommitted = False
        self._recovering = False
        self._quiet_after = 0.0

    def attempt_began(self) -> None:
        self._recovering, self._has_uncommitted = self._recovering or self._has_uncommitted, False
        self._quiet_after = time.monotonic() + _QUIET

    def took_messages(self) -> None:
        self._has_uncommitted = True

    def committed(self) -> None:
        """A commit of offsets alone proves nothing."""
        if self._has_uncommitted:
            self._has_uncommitted = self._recovering = False

    def is_working(self) -> bool:
        if not self._has_uncommitted and time.monotonic() >= self._quiet_after:
            self._recovering = False
        return not self._recovering
