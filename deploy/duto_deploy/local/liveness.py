"""Finding out that a copy is hung, without ever waiting for it."""

import random
import time

from duto_deploy.local.status import Question
from duto_i18n import tr

FROZEN_SECONDS = 60.0
"""The longest silence that is allowed, whatever `hung_after` says. A slow step does not keep a copy from answering."""
_PROBES = 3
"""How many probes go out within the allowed silence."""


class LivenessProbe:
    """Asks a copy's `/livez` in one call and reads the answer in a later one, so a busy machine makes none late."""

    def __init__(self, port: int, hung_after: float) -> None:
        self.heard = False
        """Until it has answered once, the copy may still be loading, and gets the longer of the two limits."""
        self._port = port
        self._patience, self._first_patience = sorted([hung_after, FROZEN_SECONDS])
        self._question: Question | None = None
        self._unanswered_since: float | None = None
        self._ask_at = time.monotonic() + random.uniform(0, self._patience / _PROBES)

    def fault(self) -> str | None:
        """Why the copy should be replaced, if it should."""
        now = time.monotonic()
        if now < self._ask_at:
            return None
        if self._unanswered_since is None:
            self._unanswered_since = now
        try:
            self._question = self._question or Question(self._port, "/livez")
            answer = self._question.answer(0)
        except OSError:
            self.close()
            answer = None
        if answer is None:
            silence = now - self._unanswered_since
            limit = self._patience if self.heard else self._first_patience
            return tr("it has not answered for {silence:.0f} s", silence=silence) if silence > limit else None
        self.close()
        self.heard, self._unanswered_since, self._ask_at = True, None, now + self._patience / _PROBES
        return None if answer.ok else answer.body.decode(errors="replace").strip()

    def close(self) -> None:
        if self._question:
            self._question.close()
            self._question = None
