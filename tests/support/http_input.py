"""The HTTP Input on a loopback socket, with an `emit` that records."""

import asyncio
import http.client
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
import uvloop

from duto_nodes.inputs.http import NODE
from duto_runtime.sdk.node import Context

NDJSON = {"Content-Type": "application/x-ndjson"}


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @classmethod
    def of(cls, response):
        return cls(response.status, response.headers, response.read())

    @property
    def json(self):
        return json.loads(self.body)


def answer_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return Answer.of(response)


class Served:
    """`emit` waits while `kafka_up` is clear, and raises `failure` if there is one."""

    def __init__(self, listening, scratch, settings):
        self.address = listening.getsockname()
        self.messages = []
        self.deliveries = []
        self.emits = 0
        self.failure = None
        self.kafka_up = threading.Event()
        self.kafka_up.set()
        self.stop = threading.Event()
        node = NODE.load()(NODE.config(**settings), Context(pipeline="p", pipeline_id="id", node=1, scratch=scratch))
        serving = node.serve(listening, self._emit, lambda: self._wait(self.stop))
        thread = ThreadPoolExecutor(1)
        self.ended = thread.submit(uvloop.run, serving)
        thread.shutdown(wait=False)

    async def _wait(self, event):
        while not event.is_set():
            await asyncio.sleep(0.005)

    async def _emit(self, messages, deliveries=()):
        self.emits += 1
        await self._wait(self.kafka_up)
        if self.failure:
            raise self.failure
        self.messages += messages
        self.deliveries += deliveries

    @property
    def values(self):
        return [message.value for message in self.messages]

    def post(self, body=b"", headers=None, path="/", method="POST"):
        """Sends the whole body before it reads, as the simplest clients do. An iterator is sent in chunks."""
        client = http.client.HTTPConnection(*self.address, timeout=30)
        try:
            client.request(method, path, body, headers or {})
            return Answer.of(client.getresponse())
        finally:
            client.close()

    def connect(self, sent=b""):
        connection = socket.create_connection(self.address, timeout=30)
        connection.sendall(sent)
        return connection

    def finish(self):
        self.stop.set()
        self.ended.result(30)


@pytest.fixture
def serve(tmp_path):
    """Starts copies that share one listening socket."""
    copies = []
    with socket.create_server(("127.0.0.1", 0)) as listening:

        def start(**settings):
            copies.append(Served(listening, tmp_path, settings))
            return copies[-1]

        yield start
        for copy in copies:
            copy.kafka_up.set()
            copy.finish()
