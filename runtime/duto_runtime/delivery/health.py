"""Decides when a node that has failed is working again."""

import time

_QUIET_SECONDS = 5.0
"""The seconds without a message after which a failure that a message caused counts as over."""


class Health:
    """Tracks recovery across attempts.

    If an attempt failed with uncommitted messages, opening the node again shows nothing. Only a commit of messages, or
    a quiet period, shows that the cause is gone.
    """

    def __init__(self) -> None:
        self._has_uncommitted = False
        self._recovering = False
        self._quiet_after = 0.0

    def attempt_began(self) -> None:
        self._recovering = self._recovering or self._has_uncommitted
        self._has_uncommitted = False
        self._quiet_after = time.monotonic() + _QUIET_SECONDS

    def took_messages(self) -> None:
        self._has_uncommitted = True

    def committed(self) -> None:
        """Ends the recovery, unless the commit held only offsets."""
        if self._has_uncommitted:
            self._has_uncommitted = self._recovering = False

    def is_working(self) -> bool:
        if not self._has_uncommitted and time.monotonic() >= self._quiet_after:
            self._recovering = False
        return not self._recovering
