# ruff: noqa: F811


import pytest

from duto_runtime.testing import InputConformance
from tests.support.cdc import TableOrigin
from tests.support.sqlserver.fixtures import source, sqlserver  # noqa: F401


class CapturedTable(TableOrigin):
    routes = ("dbo-t",)

    def __init__(self, source):
        super().__init__(source)
        source.create("dbo.t", "n int PRIMARY KEY, body nvarchar(max)")
        source.capture()

    def config(self, port):
        place = {"host": "127.0.0.1", "port": port, "password": {"secret": "password"}}
        return self.source.settings | place | {"tables": ["dbo.t"], "poll": "50ms", "page_rows": 15}

    def secrets(self, port):
        return {"password": self.source.password}

    def wrong_secrets(self, port):
        return {"password": "not-the-password"}

    def insert(self, rows):
        self.source.insert("dbo.t", *rows)
        self.source.capture()

    def insert_unreadable(self, row):
        self.source.disable("dbo.t", "dbo_t")  # Capture would refuse a value this long.
        self.source.insert("dbo.t", row)
        self.source.enable("dbo.t")


class TestSqlServerCdc(InputConformance):
    @pytest.fixture
    def origin(self, source):
        return CapturedTable(source)
