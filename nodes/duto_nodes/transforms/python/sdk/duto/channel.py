"""Receives the node's requests, and sends it notices, over a socket."""

import os
import signal
import socket
import threading
from contextlib import suppress
from queue import SimpleQueue

import msgspec

_GREETING = b"DUTO" + (2).to_bytes(4)
_DONE, _FAILED, _RETRY = 0, 1, 2


class Request(msgspec.Struct, array_like=True):
    first: int
    milliseconds: int
    batch_weight: int
    message_weight: int
    topics: list[str]
    keys: list[bytes | None]
    values: list[bytes | None]
    headers: list[msgspec.Raw]


class Channel:
    """The socket to the node. A thread always reads it, to notice the node's exit whatever the function is doing."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        # A process that the function starts would hide this one's death by holding the socket open.
        self._socket.set_inheritable(False)
        os.register_at_fork(after_in_child=self._close_after_fork)
        self._socket.setblocking(True)
        self._frames: SimpleQueue[bytes] = SimpleQueue()
        self._socket.sendall(_GREETING)
        threading.Thread(target=self._listen, name="duto", daemon=True).start()

    def request(self) -> Request:
        return msgspec.msgpack.decode(self._frames.get(), type=Request)

    def done(self) -> None:
        self._notify(_DONE, 0, "")

    def failed(self, source: int, reason: str) -> None:
        self._notify(_FAILED, source, reason)

    def retry(self, reason: str) -> None:
        self._notify(_RETRY, 0, reason)

    def _notify(self, kind: int, source: int, reason: str) -> None:
        notice = msgspec.msgpack.encode((kind, source, reason.encode(errors="replace").decode()))
        self._socket.sendall(len(notice).to_bytes(4) + notice)

    def _close_after_fork(self) -> None:
        if (descriptor := self._socket.detach()) >= 0:
            os.close(descriptor)

    def _listen(self) -> None:
        with suppress(OSError), self._socket.makefile("rb") as stream:
            while size := int.from_bytes(stream.read(4)):
                self._frames.put(stream.read(size))
        os.killpg(os.getpid(), signal.SIGKILL)
