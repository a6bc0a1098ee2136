from datetime import datetime
from urllib.parse import unquote

import pytest
from aiohttp import web

from duto_runtime.testing import InputConformance, Origin
from tests.support.http_receiver import Receiver


class Clock(Origin):
    """Ticks every second, against a server that answers with the tick's time. Items count from the first tick."""

    type = "input.cron"

    def __init__(self, server):
        self.port = server.port
        self._answered = set()
        self._refuses = False
        self._refused = None
        server.answer = self._answer

    def config(self, port):
        auth = {"type": "bearer", "token": {"secret": "token"}}
        request = {"url": f"http://127.0.0.1:{port}/{{tick}}", "auth": auth}
        return {"schedule": "* * * * * *", "key": "clock", "request": request}

    def secrets(self, port):
        return {"token": "a-token-to-keep"}

    def wrong_secrets(self, port):
        return {"token": "a-token-that-is-wrong"}

    def add(self, count):
        """A clock cannot be hurried, so one more tick stands for them all."""
        return len(self._answered) + 1

    def add_unreadable(self):
        self._refuses = True
        return b""

    def numbers(self, messages):
        assert [message.value for message in messages] == [message.header("tick") for message in messages]
        ticks = [int(datetime.fromisoformat(message.value.decode()).timestamp()) for message in messages]
        return [tick - min(ticks) for tick in ticks]

    def _answer(self, seen):
        time = unquote(seen.path[1:])
        if seen.headers["Authorization"] != "Bearer a-token-to-keep":
            return 401
        if self._refuses and self._refused in (None, time):
            self._refused = time
            return 422
        self._answered.add(time)
        return web.Response(text=time)


class TestCron(InputConformance):
    @pytest.fixture
    def origin(self):
        with Receiver() as server:
            yield Clock(server)
