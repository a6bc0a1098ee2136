"""Fetches the status pages of local copies."""

import socket
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

import msgspec

from duto_deploy.host.ports import LOOPBACK
from duto_i18n import tr
from duto_runtime.sdk.spec import Report

TIMEOUT_SECONDS = 0.3
_CONNECT_SECONDS = 0.05
"""The time allowed to connect. On loopback the kernel accepts at once, unless a frozen copy's backlog is full."""


class Answer(NamedTuple):
    ok: bool
    body: bytes


class PendingRequest:
    """A GET request whose response can be read later. An ordinary HTTP client would need a thread for that."""

    def __init__(self, port: int, path: str, token: str = "") -> None:
        self._received = b""
        self._socket = socket.socket()
        try:
            self._socket.settimeout(_CONNECT_SECONDS)
            self._socket.connect((LOOPBACK, port))
            request = f"GET {path} HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n"  # verbatim
            self._socket.sendall(request.encode())
        except OSError:
            self.close()
            raise

    def answer(self, timeout: float) -> Answer | None:
        """Returns the response, or None if it has not come yet. Raises `OSError` if it never will."""
        self._socket.settimeout(timeout)
        try:
            while part := self._socket.recv(65536):
                self._received += part
        except (TimeoutError, BlockingIOError):
            return None
        head, separator, body = self._received.partition(b"\r\n\r\n")
        if not separator:
            raise ConnectionError(tr("the copy closed the connection without an answer"))
        return Answer(head.split()[1:2] == [b"200"], body)

    def close(self) -> None:
        self._socket.close()


def fetch_reports(tokens: Mapping[int, str]) -> dict[int, Report]:
    """Returns the reports that came in time, by port. All requests are sent first, so slow copies share one timeout."""
    requests, reports = {}, {}
    with ExitStack() as stack:
        for port, token in tokens.items():
            with suppress(OSError):
                requests[port] = stack.enter_context(closing(PendingRequest(port, "/status", token)))
        deadline = time.monotonic() + TIMEOUT_SECONDS
        for port, request in requests.items():
            with suppress(OSError, msgspec.DecodeError):
                if answer := request.answer(max(0.0, deadline - time.monotonic())):
                    reports[port] = Report.decode(answer.body)
    return reports
