"""Why a request was not taken, as RFC 9457 problem details."""

from http import HTTPStatus

import msgspec

from duto_i18n import plain, tr

Fields = list[tuple[bytes, bytes]]
"""HTTP headers as ASGI has them, with lower-case names."""


class Refusal(Exception):
    """`detail` names the cause and the fix. It never repeats a credential, the path or a message's content."""

    def __init__(self, status: int, detail: str, *fields: tuple[bytes, bytes], line: int | None = None) -> None:
        super().__init__(detail)
        self.status = HTTPStatus(status)
        problem = {"type": "about:blank", "title": self.status.phrase, "status": status, "detail": detail}
        self.body = msgspec.json.encode(problem if line is None else {**problem, "line": line}, enc_hook=plain)
        self.fields: Fields = [
            (b"content-type", b"application/problem+json"),
            (b"content-length", b"%d" % len(self.body)),
            *fields,
        ]


def try_later(cause: str) -> Refusal:
    return Refusal(503, tr("{cause} Send the request again in a few seconds.", cause=cause), (b"retry-after", b"2"))
