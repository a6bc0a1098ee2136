"""A steady sender that remembers what was acknowledged, and the check of what arrived."""

import json
import threading

import httpx

from tests.support.duto import query
from tests.support.waiting import wait_for

KEYS = 17
TABLE = "CREATE TABLE orders (arrival bigint GENERATED ALWAYS AS IDENTITY, id int, n int)"


class Traffic:
    """Numbers its messages, one request at a time. It never repeats one, so any repeat in the table is Duto's."""

    def __init__(self, endpoint, pause=0.02):
        self.acknowledged = []
        self.unanswered = set()
        self.statuses = set()
        self._endpoint = endpoint
        self._pause = pause
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._send)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    def wait_for_more(self, count=100):
        target = len(self.acknowledged) + count
        wait_for(lambda: len(self.acknowledged) >= target, 120, "more acknowledgements")

    def check(self, dsn):
        """Checks that every acknowledged message is in the table exactly once, and those of one key in the order
        sent.
        """
        rows = query(dsn, "SELECT id, n FROM orders ORDER BY arrival")
        arrived = [n for _, n in rows]
        assert len(arrived) == len(set(arrived))
        assert set(arrived) - self.unanswered == set(self.acknowledged)
        for key in range(KEYS):
            in_order = [n for id, n in rows if id == key and n not in self.unanswered]
            assert in_order == sorted(in_order)

    def _send(self):
        with httpx.Client(headers={"Content-Type": "application/x-ndjson"}, timeout=60, trust_env=False) as http:
            first = 0
            while not self._stopping.wait(self._pause):
                numbers = range(first, first := first + 25)
                try:
                    body = "\n".join(json.dumps({"id": n % KEYS, "n": n}) for n in numbers)
                    status = http.post(self._endpoint, content=body).status_code
                except httpx.TransportError as error:
                    status = type(error).__name__
                self.statuses.add(status)
                (self.acknowledged.extend if status == 202 else self.unanswered.update)(numbers)
