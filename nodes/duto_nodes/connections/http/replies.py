"""What a server answered, and what that means for the runtime."""

import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from http.client import responses
from typing import NamedTuple

from duto_i18n import tr
from duto_runtime.sdk.errors import Failure, Misconfigured, Unavailable

LONGEST_WAIT = 300.0

_ADVICE = {
    401: tr("It does not accept the credentials; check auth"),
    403: tr("The credentials lack a permission, or this address is not allowed"),
    405: tr("It does not take this method at this URL; check both"),
    407: tr("A proxy on the way wants credentials; have it let Duto through"),
}


class Reply(NamedTuple):
    origin: str
    status: int
    headers: Mapping[str, str]
    body: bytes
    whole: bool
    """False when the body passed the caller's limit, or broke off."""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def is_server_error(self) -> bool:
        """A 5xx that may be about this request alone. A 503 or a `Retry-After` is about the server."""
        return self.status >= 500 and self.status != 503 and self.retry_after() is None

    @property
    def summary(self) -> str:
        """Safe to show: it holds no text of the server's."""
        return f"{self.origin} answered {self.status} {responses.get(self.status, '')}".rstrip()

    def unavailable(self) -> Unavailable:
        return Unavailable(self.summary, retry_after=self.retry_after() or 0.0)

    def failure(self) -> Failure | None:
        """None for a success, and for a 4xx that may be about this request alone."""
        if self.status in (408, 425, 429) or self.status >= 500:
            return self.unavailable()
        if self.status in _ADVICE:
            return Misconfigured(f"{self.summary}. {_ADVICE[self.status]}")
        if not self.ok and self.status < 400:
            return Misconfigured(
                tr("{summary}, which Duto does not follow. Set the URL to the final address", summary=self.summary)
            )
        return None

    def retry_after(self) -> float | None:
        """In seconds, up to `LONGEST_WAIT`. None when the header is absent or makes no sense."""
        text = self.headers.get("Retry-After", "").strip()
        if number := re.match(r"([0-9]+(?:\.[0-9]+)?)\s*(?:,|$)", text):
            return min(float(number[1]), LONGEST_WAIT)
        if (until := _instant(text)) is None:
            return None
        # By the server's own clock, where it tells it.
        now = _instant(self.headers.get("Date", "")) or time.time()
        return min(max(until - now, 0.0), LONGEST_WAIT)


def _instant(text: str) -> float | None:
    try:
        parts = parsedate_tz(text)
        return None if parts is None else float(mktime_tz(parts))
    except (ValueError, OverflowError):
        return None
