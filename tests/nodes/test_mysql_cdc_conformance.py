import pytest

from duto_runtime.testing import InputConformance
from tests.support.cdc import TableOrigin
from tests.support.mysql import MySqlSource


class LoggedTable(TableOrigin):
    def __init__(self, source):
        super().__init__(source)
        self.routes = (source.route(),)
        source.sql("CREATE TABLE t (n int PRIMARY KEY, body longtext)")

    def config(self, port):
        return self.source.settings | {"port": port, "password": {"secret": "db"}, "tables": ["t"], "page_rows": 15}

    def secrets(self, port):
        return {"db": self.source.settings["password"]}

    def wrong_secrets(self, port):
        return {"db": "not-the-password"}


class TestMySqlCdc(InputConformance):
    @pytest.fixture
    def origin(self, mysql_server):
        with MySqlSource(mysql_server) as source:
            yield LoggedTable(source)
