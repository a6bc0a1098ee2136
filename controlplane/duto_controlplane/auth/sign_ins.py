"""Issues one-time codes for sign-in links, so that no token ends up in a log or a browser's history."""

import secrets
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

LIFETIME_SECONDS = 600
_MAX_CODES_PER_TOKEN = 20


class _Code(NamedTuple):
    text: str
    expires_at: float


class SignInCodes:
    """Holds the codes in the leader's memory, since the store keeps no token in plain text. A restart voids them."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._codes: dict[str, deque[_Code]] = defaultdict(lambda: deque(maxlen=_MAX_CODES_PER_TOKEN))

    def issue(self, token: str) -> str:
        """Returns a new code for the token. A token that has too many codes loses its oldest."""
        code = _Code(secrets.token_urlsafe(24), self._clock() + LIFETIME_SECONDS)
        with self._lock:
            self._forget_expired()
            self._codes[token].append(code)
        return code.text

    def redeem(self, text: str) -> str | None:
        """Exchanges a one-time code for its token. Returns None if the code is unknown, used or expired."""
        with self._lock:
            self._forget_expired()
            for token, codes in self._codes.items():
                for code in codes:
                    if secrets.compare_digest(code.text.encode(), text.encode()):
                        codes.remove(code)
                        return token
        return None

    def _forget_expired(self) -> None:
        for token, codes in list(self._codes.items()):
            while codes and codes[0].expires_at <= self._clock():
                codes.popleft()
            if not codes:
                del self._codes[token]
