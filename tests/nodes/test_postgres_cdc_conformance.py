# ruff: noqa: F811


import pytest
from psycopg.conninfo import make_conninfo

from duto_runtime.testing import InputConformance
from tests.support.cdc import TableOrigin
from tests.support.postgres_source import source  # noqa: F401


class PublishedTable(TableOrigin):
    routes = ("public-t",)

    def __init__(self, source):
        super().__init__(source)
        source.sql("CREATE TABLE t (n int PRIMARY KEY, body text)")

    def config(self, port):
        return {"dsn": {"secret": "dsn"}, "tables": ["t"], "page_rows": 15}

    def secrets(self, port):
        return {"dsn": make_conninfo(self.source.dsn, port=port)}

    def wrong_secrets(self, port):
        return {"dsn": make_conninfo(self.source.dsn, port=port, password="not-the-password")}


class TestPostgresCdc(InputConformance):
    @pytest.fixture
    def origin(self, source):
        return PublishedTable(source)
