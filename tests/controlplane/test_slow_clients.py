"""The API's server drops clients that hold a connection without using it, and no others."""

import asyncio
import socket
import threading
from contextlib import ExitStack, suppress

import httpx
import pytest
from starlette.requests import Request
from starlette.responses import Response

from duto_controlplane.api import connections
from duto_controlplane.api.app import BodyLimit
from tests.support.waiting import wait_for

pytestmark = pytest.mark.server

LARGE = 32 * 1024 * 1024
HEAD = b"POST / HTTP/1.1\r\nHost: duto\r\nContent-Length: 100000\r\n\r\n"


async def app(scope, receive, send):
    body = await Request(scope, receive).body()
    if scope["path"] == "/slow":
        await asyncio.sleep(2 * connections.STALL_SECONDS)
    await Response(bytes(LARGE) if scope["path"] == "/large" else str(len(body)))(scope, receive, send)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(connections, "STALL_SECONDS", 1.0)
    with socket.create_server(("127.0.0.1", 0)) as listening:
        server = connections.http_server(BodyLimit(app))
        server.address = listening.getsockname()
        thread = threading.Thread(target=server.run, args=([listening],))
        thread.start()
        wait_for(lambda: server.started)
        yield server
        server.should_exit = True
        thread.join()


def connect(server, sent):
    client = socket.create_connection(server.address, timeout=60)
    client.sendall(sent)
    return client


def rest(client):
    """All that comes until the server closes."""
    return b"".join(iter(lambda: client.recv(1 << 20), b""))


def test_200_half_sent_requests_are_dropped_and_a_slow_answer_is_not(server):
    halves = [b"", b"GET / HT", b"GET / HTTP/1.1\r\nHost: duto\r\nX-Half: ", HEAD + b"{"] * 50
    with ExitStack() as stack:
        clients = [stack.enter_context(connect(server, half)) for half in halves]
        assert httpx.post(f"http://127.0.0.1:{server.address[1]}/slow", content="abc", timeout=60).text == "3"
        assert [rest(client)[:12] for client in clients] == [half and b"HTTP/1.1 408" for half in halves]


def test_a_second_request_on_a_connection_has_the_same_limit(server):
    with connect(server, b"GET / HTTP/1.1\r\nHost: duto\r\n\r\n") as client:
        assert client.recv(12) == b"HTTP/1.1 200"
        client.sendall(b"GET / HT")
        wait_for(lambda: not server.server_state.connections)


@pytest.mark.parametrize("start", [b"GET / HTTP/1.1\r\nX-Long: ", HEAD], ids=["headers", "body"])
def test_a_byte_now_and_then_does_not_keep_a_request_open(server, start):
    def is_dropped():
        with suppress(OSError):
            return not client.send(b"a")
        return True

    with connect(server, start) as client:
        wait_for(is_dropped)


def test_an_answer_that_nobody_reads_is_dropped(server):
    with connect(server, b"GET /large HTTP/1.1\r\nHost: duto\r\n\r\n") as client:
        assert client.recv(12) == b"HTTP/1.1 200"
        wait_for(lambda: not server.server_state.connections)
        assert len(rest(client)) < LARGE
