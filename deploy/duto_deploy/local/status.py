"""Asking copies how they are."""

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
"""On loopback the kernel accepts at once, unless a frozen copy's backlog has filled."""


class Answer(NamedTuple):
    ok: bool
    body: bytes


class Question:
    """A GET whose answer can be fetched later, which an HTTP client would need a thread for."""

    def __init__(self, port: int, path: str, token: str = "") -> None:
        self._received = b""
        self._socket = socket.socket()
        try:
            self._socket.settimeout(_CONNECT_SECONDS)
            self._socket.connect((LOOPBACK, port))
            self._socket.sendall(f"GET {path} HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n".encode())
        except OSError:
            self.close()
            raise

    def answer(self, timeout: float) -> Answer | None:
        """None if it has not come yet. Raises `OSError` if it never will."""
        self._socket.settimeout(timeout)
        try:
            while part := self._socket.recv(65536):
                self._received += part
        except (TimeoutError, BlockingIOError):
            return None
        head, whole, body = self._received.partition(b"\r\n\r\n")
        if not whole:
            raise ConnectionError(tr("the copy closed the connection without an answer"))
        return Answer(head.split()[1:2] == [b"200"], body)

    def close(self) -> None:
        self._socket.close()


def ask(tokens: Mapping[int, str]) -> dict[int, Report]:
    """The answers that came in time, by port. All are asked before any is awaited, so slow ones share one timeout."""
    questions, reports = {}, {}
    with ExitStack() as stack:
        for port, token in tokens.items():
            with suppress(OSError):
                questions[port] = stack.enter_context(closing(Question(port, "/status", token)))
        deadline = time.monotonic() + TIMEOUT_SECONDS
        for port, question in questions.items():
            with suppress(OSError, msgspec.DecodeError):
                if answer := question.answer(max(0.0, deadline - time.monotonic())):
                    reports[port] = Report.decode(answer.body)
    return reports
