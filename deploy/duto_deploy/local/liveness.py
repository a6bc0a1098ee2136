"""Detects that a copy is hung, without ever blocking on it."""

import random
import time

from duto_deploy.local.status import PendingRequest
from duto_i18n import tr

FROZEN_SECONDS = 60.0
"""The longest silence that is allowed, whatever `hung_after` says. A slow step does not stop a copy from answering."""
_PROBES = 3
"""How many probes go out within the allowed silence."""


class LivenessProbe:
    """Asks a copy's `/livez` in one call and reads the answer in a later one, so load causes no false alarm."""

    def __init__(self, port: int, hung_after: float) -> None:
        self.has_answered = False
        """Whether the copy has ever answered.

        Until then it may still be loading, and gets the longer of the two limits.
        """
        self._port = port
        self._limit, self._first_limit = sorted([hung_after, FROZEN_SECONDS])
        self._request: PendingRequest | None = None
        self._unanswered_since: float | None = None
        self._next_probe_at = time.monotonic() + random.uniform(0, self._limit / _PROBES)

    def why_hung(self) -> str | None:
        """Returns why the copy should be replaced, or None."""
        now = time.monotonic()
        if now < self._next_probe_at:
            return None
        if self._unanswered_since is None:
            self._unanswered_since = now
        try:
            self._request = self._request or PendingRequest(self._port, "/livez")
            answer = self._request.answer(0)
        except OSError:
            self.close()
            answer = None
        if answer is None:
            silence = now - self._unanswered_since
            limit = self._limit if self.has_answered else self._first_limit
            return tr("it has not answered for {seconds:.0f} s", seconds=silence) if silence > limit else None
        self.close()
        self.has_answered, self._unanswered_since, self._next_probe_at = True, None, now + self._limit / _PROBES
        return None if answer.ok else answer.body.decode(errors="replace").strip()

    def close(self) -> None:
        if self._request:
            self._request.close()
            self._request = None
