# ruff: noqa: F811

import json

import pytest

from duto_runtime import MAX_MESSAGE_BYTES
from duto_runtime.testing import InputConformance, Origin
from tests.support.cdc import row_numbers
from tests.support.sqlserver.fixtures import source, sqlserver  # noqa: F401


class CapturedTable(Origin):
    """Each item is a row."""

    type = "input.sqlserver_cdc"
    routes = ("dbo-t",)

    def __init__(self, source):
        self._source = source
        self._added = 0
        self.port = source.server.port
        source.create("dbo.t", "n int PRIMARY KEY, body nvarchar(max)")
        source.capture()

    def config(self, port):
        place = {"host": "127.0.0.1", "port": port, "password": {"secret": "password"}}
        return self._source.settings | place | {"tables": ["dbo.t"], "poll": "50ms", "page_rows": 15}

    def secrets(self, port):
        return {"password": self._source.password}

    def wrong_secrets(self, port):
        return {"password": "not-the-password"}

    def add(self, count):
        self._source.insert("dbo.t", *({"n": self._added + n, "body": "pão"} for n in range(count)))
        self._source.capture()
        self._added += count
        return self._added

    def numbers(self, messages):
        return row_numbers(messages)

    def add_unreadable(self):
        row = {"n": -1, "body": "x" * MAX_MESSAGE_BYTES}
        self._source.disable("dbo.t", "dbo_t")  # Capture would refuse a value this long.
        self._source.insert("dbo.t", row)
        self._source.enable("dbo.t")
        return json.dumps(row, separators=(",", ":")).encode()


class TestSqlServerCdc(InputConformance):
    @pytest.fixture
    def origin(self, source):
        return CapturedTable(source)
