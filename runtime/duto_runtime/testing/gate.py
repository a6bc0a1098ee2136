"""Provides a TCP proxy that a test can shut, so that a server seems to be unavailable."""

import os
import random
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle

LOOPBACK = "127.0.0.1"


def _own_ports() -> Iterator[int]:
    """Yields ports in turn. Each of pytest's workers has its own, so none takes one that another is about to bind."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = range(30_000 + worker, 32_700, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
    return cycle(random.SystemRandom().sample(ports, len(ports)))


_PORTS = _own_ports()


def unused_port() -> int:
    """Returns a free port below the ephemeral range, so that no outgoing connection takes it while nothing listens."""
    while True:
        with suppress(OSError), socket.create_server((LOOPBACK, next(_PORTS))) as probe:
            return int(probe.getsockname()[1])


class Gate:
    """A TCP proxy to a local server. It starts shut: connections to `port` are refused until `open`."""

    def __init__(self, server_port: int, port: int = 0) -> None:
        self.port = port or unused_port()
        self._server_port = server_port
        self._listening: socket.socket | None = None
        self._clients: set[socket.socket] = set()

    @property
    def connections(self) -> int:
        return len(self._clients)

    def open(self) -> None:
        if self._listening is None:
            self._listening = socket.create_server((LOOPBACK, self.port))
            threading.Thread(target=self._accept, args=(self._listening,), daemon=True).start()

    def shut(self) -> None:
        """Refuses new connections, and breaks those that are open."""
        listening, self._listening = self._listening, None
        if listening is not None:
            _disconnect(listening)
            listening.close()
        for client in list(self._clients):
            _disconnect(client)

    def _accept(self, listening: socket.socket) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=(listening.accept()[0],), daemon=True).start()

    def _relay(self, client: socket.socket) -> None:
        self._clients.add(client)
        with suppress(OSError), client, socket.create_connection((LOOPBACK, self._server_port)) as server:
            if self._listening is not None:
                answers = threading.Thread(target=_pump, args=(server, client), daemon=True)
                answers.start()
                _pump(client, server)
                answers.join()
        self._clients.discard(client)


def _pump(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(256 * 1024):
            sink.sendall(data)
    _disconnect(source)
    _disconnect(sink)


def _disconnect(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
