import json
import threading
from collections import deque
from contextlib import suppress

import httpx
import pytest

from duto_runtime.testing import InputConformance, Origin

TEXT = "ação 日本語 😀"


class Sender(Origin):
    """Posts its items in order, and each again until it is acknowledged."""

    type = "input.http"
    pushes = repeats = True

    def __init__(self):
        self.stopping = threading.Event()
        self._waiting = deque()
        self._count = 0
        self._url = None

    def config(self, port):
        self._url = f"http://127.0.0.1:{port}/"
        return {"key": "k", "auth": {"type": "bearer", "token": {"secret": "token"}}}

    def secrets(self, port):
        return {"token": "a-token-to-keep"}

    def add(self, count):
        self._waiting.extend(range(self._count, self._count + count))
        self._count += count
        return self._count

    def numbers(self, messages):
        values = [json.loads(message.value) for message in messages]
        assert [(str(value["k"]).encode(), value["text"]) for value in values] == [(m.key, TEXT) for m in messages]
        return [value["n"] for value in values]

    def send(self):
        with httpx.Client(headers={"Authorization": "Bearer a-token-to-keep"}, trust_env=False) as http:
            while not self.stopping.wait(0.02):
                with suppress(httpx.TransportError):
                    while self._waiting and self._url:
                        n = self._waiting[0]
                        if http.post(self._url, json={"n": n, "k": n % 5, "text": TEXT}).status_code != 202:
                            break
                        self._waiting.popleft()


class DedupedSender(Sender):
    dedupes, repeats = True, False

    def config(self, port):
        return super().config(port) | {"dedupe": "n"}


class TestHttpInput(InputConformance):
    sender = Sender

    @pytest.fixture
    def origin(self):
        sender = self.sender()
        thread = threading.Thread(target=sender.send)
        thread.start()
        yield sender
        sender.stopping.set()
        thread.join()


class TestHttpInputThatDedupes(TestHttpInput):
    sender = DedupedSender
