"""Codes that stand for a token in a link, which may end up in a log or a browser's history."""

import secrets
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

LIFETIME_SECONDS = 600
_PER_TOKEN = 20


class _Code(NamedTuple):
    text: str
    expires: float


class SignIns:
    """In the leader's memory alone, since the store holds no token in the clear. A restart voids them all."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._codes: dict[str, deque[_Code]] = defaultdict(lambda: deque(maxlen=_PER_TOKEN))

    def issue(self, token: str) -> str:
        code = _Code(secrets.token_urlsafe(24), self._clock() + LIFETIME_SECONDS)
        with self._lock:
            self._forget_expired()
            self._codes[token].append(code)
        return code.text

    def redeem(self, text: str) -> str | None:
        """The token, this once."""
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
            while codes and codes[0].expires <= self._clock():
                codes.popleft()
            if not codes:
                del self._codes[token]
