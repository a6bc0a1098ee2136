"""Describes an HTTP response, and classifies its status for the runtime."""

import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from http.client import responses
from typing import NamedTuple

from duto_i18n import join, tr
from duto_runtime.sdk.errors import Failure, Misconfigured, Unavailable

MAX_RETRY_AFTER = 300.0

_FIX_BY_STATUS = {
    401: tr("It does not accept the credentials; check auth"),
    403: tr("The credentials lack a permission, or this address is not allowed"),
    405: tr("It does not take this method at this URL; check both"),
    407: tr("A proxy on the way wants credentials; have it let Duto through"),
}


class ServerError(Unavailable):
    """The server answered with a 5xx status that may concern only this request."""


class Reply(NamedTuple):
    origin: str
    status: int
    headers: Mapping[str, str]
    body: bytes
    whole: bool
    """Whether the body is complete. It is not if it exceeded the caller's limit, or the connection broke."""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def is_server_error(self) -> bool:
        """Says whether this is a 5xx that may be about this request alone, unlike a 503 or one with `Retry-After`."""
        return self.status >= 500 and self.status != 503 and self.retry_after() is None

    @property
    def summary(self) -> str:
        """Names the origin and the status. It is safe to show, since it holds no text from the server."""
        status = f"{self.status} {responses.get(self.status, '')}".rstrip()
        return tr("{origin} answered {status}", origin=self.origin, status=status)

    def unavailable(self) -> Unavailable:
        return Unavailable(self.summary, retry_after=self.retry_after() or 0.0)

    def failure(self) -> Failure | None:
        """Returns the failure that makes messages wait. A success, or a 4xx about this request alone, gives None."""
        if self.status in (408, 425, 429) or self.status >= 500:
            return self.unavailable()
        if self.status in _FIX_BY_STATUS:
            return Misconfigured(join(". ", [self.summary, _FIX_BY_STATUS[self.status]]))
        if not self.ok and self.status < 400:
            return Misconfigured(
                tr("{summary}, which Duto does not follow. Set the URL to the final address", summary=self.summary)
            )
        return None

    def retry_after(self) -> float | None:
        """Returns the seconds to wait, up to `MAX_RETRY_AFTER`, or None if the header is absent or invalid."""
        text = self.headers.get("Retry-After", "").strip()
        if number := re.match(r"([0-9]+(?:\.[0-9]+)?)\s*(?:,|$)", text):
            return min(float(number[1]), MAX_RETRY_AFTER)
        if (until := _parse_http_date(text)) is None:
            return None
        # The server's own clock is used, if the response gives it.
        now = _parse_http_date(self.headers.get("Date", "")) or time.time()
        return min(max(until - now, 0.0), MAX_RETRY_AFTER)


def _parse_http_date(text: str) -> float | None:
    try:
        parts = parsedate_tz(text)
        return None if parts is None else float(mktime_tz(parts))
    except (ValueError, OverflowError):
        return None
