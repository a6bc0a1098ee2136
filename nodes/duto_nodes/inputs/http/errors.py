"""Defines the answers to requests that make no message: handshakes, and errors as RFC 9457 problem details."""

from http import HTTPStatus

import msgspec

from duto_i18n import plain, tr

RawHeaders = list[tuple[bytes, bytes]]
"""HTTP headers as ASGI has them, with lower-case names."""


class EarlyAnswer(Exception):
    """Ends a request with this answer."""

    def __init__(self, status: int, content_type: bytes, body: bytes, *headers: tuple[bytes, bytes]) -> None:
        self.status = HTTPStatus(status)
        self.body = body
        self.headers: RawHeaders = [(b"content-type", content_type), (b"content-length", b"%d" % len(body)), *headers]


class HttpError(EarlyAnswer):
    """An error answer. `detail` names the cause and the fix, and never a credential, the path or any content."""

    def __init__(self, status: int, detail: str, *headers: tuple[bytes, bytes], line: int | None = None) -> None:
        problem = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": plain(detail)}
        body = msgspec.json.encode(problem if line is None else {**problem, "line": line})
        super().__init__(status, b"application/problem+json", body, *headers)
        self.args = (detail,)


def handshake(challenge: bytes) -> EarlyAnswer:
    return EarlyAnswer(200, b"text/plain; charset=utf-8", challenge, (b"x-content-type-options", b"nosniff"))


def unavailable(cause: str) -> HttpError:
    return HttpError(503, tr("{cause} Send the request again in a few seconds.", cause=cause), (b"retry-after", b"2"))


def method_not_allowed() -> HttpError:
    return HttpError(405, tr("This Input takes messages by POST only."), (b"allow", b"POST"))
