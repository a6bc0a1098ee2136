"""What the tests of `input.mysql_cdc` share."""

import pytest

from tests.support.cdc import LogReader, summarize

only_mysql = pytest.mark.parametrize("mysql_source", ["mysql"], indirect=True)
only_mariadb = pytest.mark.parametrize("mysql_source", ["mariadb"], indirect=True)


@pytest.fixture
def source(mysql_source):
    return mysql_source


@pytest.fixture
def reader(source, bootstrap_servers, tmp_path):
    made = LogReader(source, bootstrap_servers, tmp_path, tables=["t"])
    yield made
    made.restart()


def put(source, first, last, table="t"):
    source.sql(f"INSERT INTO {table} (id, v) VALUES " + ",".join(f"({n}, 'v{n}')" for n in range(first, last + 1)))


def start_following(source, reader, rows=3, columns="id int PRIMARY KEY, v varchar(20)", **settings):
    source.sql(f"CREATE TABLE t ({columns})")
    put(source, 1, rows)
    reader.restart(**settings)
    assert summarize(reader.drain()) == [("snapshot", id) for id in range(1, rows + 1)]


def require_mirror(source, reader, table="t"):
    """Checks that the compacted topic would rebuild a table of numbers and texts. A row may lack a null column."""
    names = [name for name, *_ in source.sql(f"SHOW COLUMNS FROM {table}")]
    rows = [tuple(map(row.get, names)) for row in reader.latest(source.route(table))]
    assert sorted(rows) == sorted(source.sql(f"SELECT * FROM {table}"))
