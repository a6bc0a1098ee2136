"""Senders that remember every attempt, and whether it was acknowledged."""

import itertools
import json
import random
import threading
from contextlib import ExitStack, contextmanager

import httpx

from tests.chaos.checker import Sent
from tests.chaos.pipeline import REFUSING

SENDERS = 4
KEYS = 48
_REQUEST_MESSAGES = 24
_PAUSE = 0.08


class Load:
    """Sends numbered messages. Each key's one sender makes one request at a time, so its numbers rise in order.

    No message is ever sent twice, even if its answer was lost, so any repeat at a destination is Duto's.
    """

    def __init__(self, endpoint, seed, refused_share):
        self.sent = {}
        self.acknowledgements = 0
        self._endpoint = endpoint
        self._refused_share = refused_share
        self._numbers = itertools.count()
        self._stopping = threading.Event()
        self._turns = [threading.Lock() for _ in range(SENDERS)]
        self._threads = [
            threading.Thread(target=self._send, args=(range(n, KEYS, SENDERS), random.Random(f"{seed}/{n}"), turn))
            for n, turn in enumerate(self._turns)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    @contextmanager
    def held(self):
        """Pauses the load. No request is under way meanwhile."""
        with ExitStack() as stack:
            for turn in self._turns:
                stack.enter_context(turn)
            yield

    def mark(self):
        """Returns a number greater than that of every message so far, and less than that of every later one."""
        return next(self._numbers)

    def _send(self, keys, chance, turn):
        with httpx.Client(headers={"Content-Type": "application/x-ndjson"}, timeout=15, trust_env=False) as http:
            while not self._stopping.wait(_PAUSE):
                with turn:
                    self._post(http, [self._value(chance.choice(keys), chance) for _ in range(_REQUEST_MESSAGES)])

    def _post(self, http, values):
        try:
            status = http.post(self._endpoint, content="\n".join(map(json.dumps, values))).status_code
        except httpx.TransportError:
            status = None
        self.acknowledgements += status == 202
        self.sent.update({value["n"]: Sent(**value, acknowledged=status == 202) for value in values})

    def _value(self, key, chance):
        refuser = chance.choice(list(REFUSING)) if chance.random() < self._refused_share else None
        return {"n": next(self._numbers), "key": key, "text": chance.randbytes(32).hex(), "refuser": refuser}
