"""Checks that a source and a PostgreSQL destination agree on every type: row by row, and by their hashes."""

# ruff: noqa: F811

import pytest

from tests.nodes import test_mysql_cdc_types as mysql
from tests.nodes import test_postgres_cdc as postgresql
from tests.support.cdc import LogReader
from tests.support.postgres_output import destination  # noqa: F401
from tests.support.postgres_source import source  # noqa: F401


def load_and_compare(source, db, bootstrap_servers, scratch, route):
    """Loads `t`, and checks that each row then equals its source. Returns the indexes of those whose hashes differ."""
    with LogReader(source, bootstrap_servers, scratch, tables=["t"]).source_side(route) as side:
        messages, after = [], None
        while not messages or after:
            page, after = side.read_page(after, 100)
            messages += page
        assert db.load(*messages) == {}
        loaded = db.node().destination_side(side, "topic")
        ids = loaded.identify([message.key for message in messages])
        assert sorted(ids) == sorted(loaded.list_ids(None, None, len(ids) + 1))
        assert loaded.fetch(ids) == dict(zip(ids, loaded.convert(messages), strict=True))
        starts = [(None, None), *((message.key, id) for message, id in zip(messages, ids, strict=True))]
        hashes = [(side.hash_range(loaded.columns, key, 1), loaded.hash_range(id, None, 1)) for key, id in starts[:-1]]
    assert [last_key for (_, last_key), _ in hashes] == [message.key for message in messages]
    return [index for index, ((expected, _), actual) in enumerate(hashes) if expected != actual]


def test_postgresql_types(source, db, bootstrap_servers, tmp_path):
    cases = postgresql.TYPES
    source.sql(
        "CREATE TYPE cor AS ENUM ('azul'); CREATE DOMAIN preco AS numeric(6,2); CREATE TYPE par AS (a int, b text);"
        f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'c{n} {case[0]}' for n, case in enumerate(cases))})"
    )
    for n, case in enumerate(cases):
        source.sql(f"INSERT INTO t (id, c{n}) VALUES ({n}, %s)", case[1])
    unequal = load_and_compare(source, db, bootstrap_servers, tmp_path, "public-t")
    # Such a value costs time, since its range is compared row by row.
    assert {cases[n][0] for n in unequal} == {"int4[]", "timestamptz[]"}


def test_postgresql_key_types(source, db, bootstrap_servers, tmp_path):
    values = {
        "bool": "true",
        "int8": "9223372036854775807",
        "float4": "0.1",
        "float8": "NaN",
        "numeric": "1.50",
        "text": "a'\\\"{}$1%s",
        "char(3)": "a",
        "bytea": "\\x00ff",
        "date": "infinity",
        "time": "24:00",
        "timestamp": "0044-03-15 BC",
        "timestamptz": "2031-05-06 07:08:09.5-03",
        "interval": "1 day -2 s",
        "uuid": "123e4567-e89b-12d3-a456-426655440000",
        "jsonb": '"a"',
        "int[]": "{1,2}",
        "inet": "10.0.0.1",
    }
    names = [f'"k{n} \'{{}}"' for n in range(len(values))]
    columns = ", ".join(map(" ".join, zip(names, values, strict=True)))
    source.sql(f"CREATE TABLE t ({columns}, n int, PRIMARY KEY ({', '.join(names)}, n))")
    for n in range(3):
        source.sql(f"INSERT INTO t VALUES ({'%s, ' * len(values)}{n})", *values.values())
    assert load_and_compare(source, db, bootstrap_servers, tmp_path, "public-t") == []


@pytest.mark.parametrize("mysql_source", ["mysql", pytest.param("mariadb", marks=pytest.mark.soak)], indirect=True)
def test_mysql_types(mysql_source, db, bootstrap_servers, tmp_path):
    types = mysql.TYPES + (mysql.MARIADB_TYPES if mysql_source.server.is_mariadb else mysql.MYSQL_TYPES)
    types = [each for each in types if not each[0].startswith(("point", "geometry", "vector"))]
    cases = [(n, each[0], value) for n, each in enumerate(types) for value, _ in each[2:]]
    mysql_source.sql("SET sql_mode = ''")
    mysql_source.sql(f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'c{n} {t[0]}' for n, t in enumerate(types))})")
    for id, (n, _, value) in enumerate(cases):
        mysql_source.sql(f"INSERT INTO t (id, c{n}) VALUES ({id}, {value})")
    unequal = load_and_compare(mysql_source, db, bootstrap_servers, tmp_path, mysql_source.route())
    has_exponent = {"-3.4e38", "1e15"}
    negative_times = {value for _, type_, value in cases if type_.startswith("time") and value.startswith("'-")}
    assert {cases[n][2] for n in unequal} == has_exponent | negative_times
