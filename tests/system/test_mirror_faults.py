"""Mirrors each real source while the node, the source and the broker are killed.

A seed fixes the random statements and faults, but not their timing.
"""

import os
import random
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event, Semaphore

import psycopg
import pymysql
import pytest

from tests.support.duto import postgres, query, row_count
from tests.support.mysql import MySqlSource
from tests.support.postgres_source import PostgresSource
from tests.support.waiting import wait_for

TABLES = ("a", "b", "c")
KEYS = 300
STATEMENTS_BETWEEN_FAULTS = 60
DRIVER_ERRORS = (psycopg.Error, pymysql.Error)


class Workload:
    """Writes to the source. Table `b` has a text key of two columns, and `c` has partitions."""

    def __init__(self, source, seed):
        self.source, self.random = source, random.Random(seed)
        self.is_postgres = isinstance(source, PostgresSource)
        self.committed = 0
        text = "text" if self.is_postgres else "mediumtext"
        columns = f"id int, parte varchar(9) DEFAULT 'x', n int, total decimal(9,2), nota {text}"
        source.sql(f"CREATE TABLE a ({columns}, PRIMARY KEY (id))")
        source.sql(f"CREATE TABLE b ({columns}, PRIMARY KEY (parte, id))")
        partitions = "" if self.is_postgres else "PARTITIONS 2"
        source.sql(f"CREATE TABLE c ({columns}, PRIMARY KEY (id)) PARTITION BY HASH (id) {partitions}")
        for number in range(2 * self.is_postgres):
            source.sql(f"CREATE TABLE c{number} PARTITION OF c FOR VALUES WITH (MODULUS 2, REMAINDER {number})")
        for table in TABLES:
            source.sql(f"INSERT INTO {table} (id, n) VALUES {', '.join(f'({id}, 0)' for id in range(0, KEYS, 2))}")

    def run(self, allowance, stopping):
        """Takes one step for each release of `allowance`."""
        while allowance.acquire() and not stopping.is_set():
            statements = self._schema_change() if self.random.random() < 0.12 else self._transaction()
            try:
                for statement in statements:
                    self.source.sql(statement)
                self.committed += 1
            except DRIVER_ERRORS:  # A key or a column exists already, or the server is down.
                with suppress(*DRIVER_ERRORS):
                    self.source.sql("ROLLBACK")

    def columns(self, table):
        schema = "public" if self.is_postgres else self.source.database
        statement = "SELECT column_name FROM information_schema.columns WHERE table_schema = %s AND table_name = %s"
        return [name for (name,) in self.source.sql(statement, schema, table)]

    def _transaction(self):
        changes = [self._change() for _ in range(self.random.randint(1, 4))]
        return ["BEGIN", *changes, "ROLLBACK" if self.random.random() < 0.1 else "COMMIT"]

    def _change(self):
        pick, number = self.random.choice, self.random.randrange
        table, id = pick(TABLES), number(KEYS)
        some = f"id BETWEEN {id} AND {id + pick([0, 3, 40])}"
        nota = pick(["pão", "", self.random.randbytes(6000).hex()])
        insert = f"INTO {table} (id, n, nota) VALUES " + ", ".join(f"({id + n}, {n}, '{nota}')" for n in range(9))
        return pick(
            [
                *[f"INSERT {insert} ON CONFLICT DO NOTHING" if self.is_postgres else f"INSERT IGNORE {insert}"] * 3,
                f"UPDATE {table} SET n = n + 1, total = {number(10**6)} / 100.0 WHERE {some}",
                f"UPDATE {table} SET nota = {pick(['NULL', repr(nota)])} WHERE {some}",
                f"UPDATE {table} SET id = {KEYS + number(10**6)} WHERE id = {id}",
                f"UPDATE {table} SET parte = '{pick(['x', 'Y', 'ç'])}' WHERE id = {id}",
                f"UPDATE {table} SET extra{number(3)} = {number(99)} WHERE {some}" if number(3) == 0 else "SELECT 1",
                f"DELETE FROM {table} WHERE id BETWEEN {id} AND {id + 5}",
            ]
        )

    def _schema_change(self):
        pick, number = self.random.choice, self.random.randrange
        table, extra = pick(TABLES), f"extra{number(3)}"
        retype = "ALTER {} TYPE {}" if self.is_postgres else "MODIFY {} {}"
        change = pick(
            [
                f"ADD {extra} int",
                f"ADD {extra} int DEFAULT {number(99)}",
                f"DROP {extra}",
                f"RENAME COLUMN {extra} TO extra{number(3)}",
                retype.format("n", "bigint"),
                retype.format("total", f"decimal(14,{number(4)})"),
                None,
            ]
        )
        return [f"ALTER TABLE {table} {change}" if change else f"TRUNCATE {table}"]


def differences(workload, destination):
    """Returns the rows that only one side has. A column that the destination lacks counts as null."""
    found = {}
    for table in TABLES:
        columns = workload.columns(table)
        present = query(destination, "SELECT column_name FROM information_schema.columns WHERE table_name = %s", table)
        selected = ", ".join(name if (name,) in present else "NULL" for name in columns)
        mirrored = set(query(destination, f"SELECT {selected} FROM {table}"))
        if differing := mirrored ^ set(workload.source.sql(f"SELECT {', '.join(columns)} FROM {table}")):
            found[table] = columns, [(row in mirrored, str(row)[:100]) for row in sorted(differing, key=str)[:6]]
    return found


def require_equal(pipeline, workload, destination):
    try:
        wait_for(lambda: not differences(workload, destination), 120, "the destination to equal the source")
    except AssertionError:
        pytest.fail(f"{differences(workload, destination)}\n{pipeline.nodes()}")
    assert pipeline.dead_letters(1) == pipeline.dead_letters(2) == []


def cdc_input(duto, source, **settings):
    secret = "dsn" if "dsn" in source.settings else "password"
    config = source.settings | {secret: {"secret": duto.secret(source.settings[secret])}} | settings
    return {"id": 1, "type": source.type, "config": config}


@pytest.fixture(params=["postgres", "mysql", "mariadb"])
def source(request):
    kind = PostgresSource if request.param == "postgres" else MySqlSource
    with kind(request.getfixturevalue(f"{request.param}_server")) as made:
        yield made


@pytest.mark.parametrize(
    ("seed", "rounds"), [(1, 1), *(pytest.param(seed, 4, marks=pytest.mark.soak) for seed in (2, 3))]
)
def test_the_destination_ends_equal_to_the_source_also_after_a_reload(
    source, broker, duto, pipeline, database, warehouse, seed, rounds
):
    workload = Workload(source, seed)
    reader = cdc_input(duto, source, tables=list(TABLES), page_rows=25)
    writer = postgres(2, ["n1"], warehouse, "{table}", on_reload="truncate")
    pipeline.publish(reader, writer)

    def written():
        """Returns the Input's pid and the size of its topics, or None while it or Kafka does not run."""
        [pid] = pipeline.pids()[1] or [None]
        topics = duto.api.get("/topics", params={"pipeline": pipeline.name})
        return pid and topics.is_success and (pid, sum(topic["messages"] for topic in topics.json()["items"]))

    def kill_node():
        os.kill(wait_for(written)[0], signal.SIGKILL)

    def crash(server):
        server.kill()
        server.start()

    faults = [kill_node, kill_node, lambda: crash(source.server), lambda: crash(broker)] * rounds
    random.Random(seed).shuffle(faults)
    allowance, stopping = Semaphore(0), Event()
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(workload.run, allowance, stopping)
        try:
            for fault in faults:
                # Each fault hits a node that is working, while more statements run.
                before = wait_for(written)
                wait_for(lambda before=before: allowance.release(3) or ((now := written()) and now[1] > before[1]), 120)
                allowance.release(STATEMENTS_BETWEEN_FAULTS)
                fault()
        finally:
            stopping.set()
            allowance.release()
    writing.result()
    assert workload.committed > 30 * rounds
    require_equal(pipeline, workload, database)

    query(database, "UPDATE a SET n = -1; DELETE FROM b; INSERT INTO c (id) VALUES (-1)")
    pipeline.publish(reader, writer | {"group_suffix": "v2"}, allow_data_loss=True)
    require_equal(pipeline, workload, database)


@pytest.mark.soak
def test_a_transaction_of_millions_of_rows_arrives_once_in_bounded_memory_through_a_kill(
    source, duto, pipeline, database, warehouse
):
    rows = 3_000_000
    source.sql("CREATE TABLE t (id int PRIMARY KEY, v text)")
    source.sql("CREATE TABLE numbers (n int PRIMARY KEY)")
    source.sql(f"INSERT INTO numbers VALUES {', '.join(f'({n})' for n in range(1000))}")
    source.sql("INSERT INTO t VALUES (-1, '')")
    # In append mode, a message that was sent twice would be a second row.
    query(database, "CREATE UNLOGGED TABLE t (id int, v text)")
    pipeline.publish(cdc_input(duto, source, tables=["t"]), postgres(2, ["n1"], warehouse, "t", mode="append"))
    wait_for(lambda: row_count(database, "t") == 1)
    source.sql(
        "INSERT INTO t SELECT a.n * 1000000 + b.n * 1000 + c.n, repeat('x', 100) FROM numbers a, numbers b, numbers c "
        f"WHERE a.n < {rows // 1_000_000}"
    )
    wait_for(lambda: row_count(database, "t") > 1, 300)
    os.kill(pipeline.pids()[1][0], signal.SIGKILL)
    assert row_count(database, "t") < rows
    source.sql("INSERT INTO t VALUES (-2, '')")
    wait_for(lambda: row_count(database, "t") > rows + 1, 300)
    pipeline.wait_caught_up()
    assert query(database, "SELECT count(*), count(DISTINCT id) FROM t") == [(rows + 2, rows + 2)]
    status = Path(f"/proc/{pipeline.pids()[1][0]}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) < 200 * 1024
