"""A real HTTP server that records what it is sent, and the HTTP Output's destination on it."""

import asyncio
import inspect
import json
import secrets
import threading
import time
from dataclasses import dataclass

import pytest
from aiohttp import web

from duto_runtime.testing import Destination

REFUSED = b'{"refuse": true}'


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    body: bytes
    time: float
    status: int | None = None


class Receiver:
    """Set `answer` to a function, plain or async, from a `Seen` to a status, a response, or None for 204."""

    def __init__(self, tls=None):
        self.requests = []
        self.answer = lambda seen: None
        self.most_at_once = self._at_once = 0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._start(tls))
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def accepted(self):
        return [seen.body for seen in self.requests if seen.status and seen.status < 300]

    def drop_connections(self):
        async def drop():
            for connection in self._runner.server.connections:
                connection.force_close()
            while self._runner.server.connections:
                await asyncio.sleep(0)

        self._run(drop())

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self, tls):
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start()
        self.port = self._runner.addresses[0][1]

    async def _handle(self, request):
        body = await request.content.read()
        seen = Seen(request.method, request.raw_path, request.headers, body, time.monotonic())
        self.requests.append(seen)
        self._at_once += 1
        self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            answer = self.answer(seen)
            answer = await answer if inspect.isawaitable(answer) else answer
        finally:
            self._at_once -= 1
        response = answer if isinstance(answer, web.Response) else web.Response(status=answer or 204)
        seen.status = response.status
        return response


@pytest.fixture
def receiver():
    with Receiver() as started:
        yield started


class HttpDestination(Destination):
    """`with HttpDestination() as destination` runs a server of its own.

    With `batched`, it takes NDJSON and honours `Idempotency-Key`, refusing a known key that comes with another body.
    """

    type = "output.http"
    most_connections = 4

    def __init__(self, batched=False):
        self.batched = batched
        self.repeats = not batched
        self.carries = () if batched else ("binary", "empty", "null")
        self._token = secrets.token_hex(12)
        self._values = []
        self._bodies = {}
        self.receiver = Receiver()
        self.receiver.answer = self._take
        self.port = self.receiver.port

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.receiver.__exit__()

    def config(self, port):
        auth = {"type": "bearer", "token": {"secret": "http-token"}}
        batch = {"batch": {"size": 8, "format": "ndjson"}} if self.batched else {}
        return {"url": {"secret": "http-url"}, "auth": auth, "concurrency": self.most_connections, **batch}

    def secrets(self, port):
        return {"http-url": f"http://127.0.0.1:{port}/hooks/{self._token[::-1]}", "http-token": self._token}

    def wrong_secrets(self, port):
        return self.secrets(port) | {"http-token": f"wrong-{self._token[:10]}"}

    def refused_value(self):
        return REFUSED

    def received(self):
        return list(self._values)

    def clear(self):
        """Forgets the requests. The keys stay known, so a reload arrives only if it has new ones."""
        self._values.clear()

    def _take(self, seen):
        if seen.headers.get("Authorization") != f"Bearer {self._token}":
            return 401
        if seen.method != "POST":
            return 405
        values = seen.body.splitlines() if self.batched else [None if "Duto-Value" in seen.headers else seen.body]
        if REFUSED in values:
            return web.Response(status=422, text=json.dumps({"path": seen.path, "headers": dict(seen.headers)}))
        key = seen.headers["Idempotency-Key"]
        if self.batched and key in self._bodies:
            return 200 if self._bodies[key] == seen.body else 422
        self._bodies[key] = seen.body
        self._values.extend(values)
        return 201
