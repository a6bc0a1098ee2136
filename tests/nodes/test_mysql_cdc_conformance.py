import json

import pytest

from duto_runtime import MAX_MESSAGE_BYTES
from duto_runtime.testing import InputConformance, Origin
from tests.support.cdc import row_numbers
from tests.support.mysql import MySqlSource


class LoggedTable(Origin):
    """Each item is a row."""

    type = "input.mysql_cdc"

    def __init__(self, source):
        self._source = source
        self._added = 0
        self.port = source.server.port
        self.routes = (source.route(),)
        source.sql("CREATE TABLE t (n int PRIMARY KEY, body longtext)")

    def config(self, port):
        return self._source.settings | {"port": port, "password": {"secret": "db"}, "tables": ["t"], "page_rows": 15}

    def secrets(self, port):
        return {"db": self._source.settings["password"]}

    def wrong_secrets(self, port):
        return {"db": "not-the-password"}

    def add(self, count):
        self._source.sql("INSERT INTO t VALUES " + ",".join(f"({self._added + n}, 'pão')" for n in range(count)))
        self._added += count
        return self._added

    def numbers(self, messages):
        return row_numbers(messages)

    def add_unreadable(self):
        row = {"n": -1, "body": "x" * MAX_MESSAGE_BYTES}
        self._source.sql("INSERT INTO t VALUES (%s, %s)", *row.values())
        return json.dumps(row, separators=(",", ":")).encode()


class TestMySqlCdc(InputConformance):
    @pytest.fixture
    def origin(self, mysql_server):
        with MySqlSource(mysql_server) as source:
            yield LoggedTable(source)
