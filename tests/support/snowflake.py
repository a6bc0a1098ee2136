"""Adapts the fake Snowflake to the conformance suite's `Destination`."""

from functools import cache
from urllib.parse import urlsplit

from duto_runtime.testing import Destination
from tests.support.snowflake_server import key_pair


@cache
def unregistered_key():
    return key_pair()[0]


class SnowflakeDestination(Destination):
    type = "output.snowflake"
    most_connections = 3

    def __init__(self, warehouse):
        self._warehouse = warehouse
        self._mode = {}
        self.port = urlsplit(warehouse.settings["url"]).port
        warehouse.sql("CREATE TABLE orders (n NUMBER(9,0) CHECK (n >= 0), k VARCHAR, text VARCHAR)")

    def config(self, port):
        connection = {"url": f"http://127.0.0.1:{port}", "private_key": {"secret": "snowflake-key"}}
        return self._warehouse.settings | connection | {"table": "orders", "flush": "200ms"} | self._mode

    def secrets(self, port):
        return {"snowflake-key": self._warehouse.settings["private_key"]}

    def wrong_secrets(self, port):
        return {"snowflake-key": unregistered_key()}

    def refused_value(self):
        return b'{"n": -1, "k": "key0", "text": "negative"}'

    def received(self):
        return [
            {"n": int(n), "k": k, "text": text} for n, k, text in self._warehouse.sql("SELECT n, k, text FROM orders")
        ]

    def clear(self):
        self._warehouse.sql("DELETE FROM orders")

    def keep_last_by_key(self):
        self._mode = {"mode": "upsert", "key": ["k"]}
        return True
