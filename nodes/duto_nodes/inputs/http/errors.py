"""Defines the answers to requests that were not taken, as RFC 9457 problem details."""

from http import HTTPStatus

import msgspec

from duto_i18n import plain, tr

RawHeaders = list[tuple[bytes, bytes]]
"""HTTP headers as ASGI has them, with lower-case names."""


class HttpError(Exception):
    """An error answer. `detail` names the cause and the fix, and never a credential, the path or any content."""

    def __init__(self, status: int, detail: str, *headers: tuple[bytes, bytes], line: int | None = None) -> None:
        super().__init__(detail)
        self.status = HTTPStatus(status)
        problem = {"type": "about:blank", "title": self.status.phrase, "status": status, "detail": plain(detail)}
        self.body = msgspec.json.encode(problem if line is None else {**problem, "line": line})
        self.headers: RawHeaders = [
            (b"content-type", b"application/problem+json"),
            (b"content-length", b"%d" % len(self.body)),
            *headers,
        ]


def unavailable(cause: str) -> HttpError:
    return HttpError(503, tr("{cause} Send the request again in a few seconds.", cause=cause), (b"retry-after", b"2"))


def method_not_allowed() -> HttpError:
    return HttpError(405, tr("This Input takes messages by POST only."), (b"allow", b"POST"))
