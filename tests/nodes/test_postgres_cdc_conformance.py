# ruff: noqa: F811

import json

import pytest
from psycopg.conninfo import make_conninfo

from duto_runtime import MAX_MESSAGE_BYTES
from duto_runtime.testing import InputConformance, Origin
from tests.support.cdc import row_numbers
from tests.support.postgres_source import source  # noqa: F401


class PublishedTable(Origin):
    """Each item is a row."""

    type = "input.postgres_cdc"
    routes = ("public-t",)

    def __init__(self, source):
        self._source = source
        self._added = 0
        self.port = source.server.port
        source.sql("CREATE TABLE t (n int PRIMARY KEY, body text)")

    def config(self, port):
        return {"dsn": {"secret": "dsn"}, "tables": ["t"], "page_rows": 15}

    def secrets(self, port):
        return {"dsn": make_conninfo(self._source.dsn, port=port)}

    def wrong_secrets(self, port):
        return {"dsn": make_conninfo(self._source.dsn, port=port, password="not-the-password")}

    def add(self, count):
        self._source.sql(f"INSERT INTO t SELECT {self._added} + n, 'pão' FROM generate_series(0, {count - 1}) n")
        self._added += count
        return self._added

    def numbers(self, messages):
        return row_numbers(messages)

    def add_unreadable(self):
        row = {"n": -1, "body": "x" * MAX_MESSAGE_BYTES}
        self._source.sql("INSERT INTO t VALUES (%s, %s)", *row.values())
        return json.dumps(row, separators=(",", ":")).encode()


class TestPostgresCdc(InputConformance):
    @pytest.fixture
    def origin(self, source):
        return PublishedTable(source)
