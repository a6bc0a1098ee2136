"""SQL Server mirrored through a real `duto up`."""

# ruff: noqa: F811

import os
import random
import signal
import uuid
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal

import pytest

from tests.support.duto import Duto, postgres, query
from tests.support.snowflake_server import Warehouse, running_snowflake
from tests.support.sqlserver.fixtures import source, sqlserver  # noqa: F401

# A key's type in SQL Server, PostgreSQL and Snowflake, and its value for a number.
KEYS = [
    ("int", "integer", "NUMBER(10,0)", int),
    ("bigint", "bigint", "NUMBER(19,0)", lambda n: 2**53 + n),
    ("nvarchar(20)", "text", "VARCHAR", lambda n: f"chave {n}"),
    ("uniqueidentifier", "uuid", "VARCHAR", lambda n: str(uuid.UUID(int=n))),
    ("date", "date", "DATE", lambda n: date(2031, 5, n).isoformat()),
    ("decimal(9,2)", "numeric(9,2)", "NUMBER(9,2)", lambda n: f"{n}.50"),
]
SOLD = "2031-05-06T07:08:09.123456"


@pytest.fixture(scope="module")
def duto(sqlserver, broker, tmp_path_factory):
    """Runs a Duto whose nodes have this back end's driver."""
    with Duto(tmp_path_factory.mktemp("duto") / "home", "--kafka", broker.bootstrap_servers) as server:
        yield server


def cdc(duto, source, tables, **config):
    settings = source.settings | {"password": {"secret": duto.secret(source.password)}}
    return {"id": 1, "type": "input.sqlserver_cdc", "config": settings | {"tables": tables, **config}}


def key_of(number):
    """Returns the key of table `number`, by column: each type alone, and then in pairs."""
    return {f"k{number}": KEYS[number % 6]} | ({"parte": KEYS[number // 6]} if number >= 6 else {})


def create(source, number):
    key = key_of(number)
    columns = ", ".join(f"{name} {types[0]} NOT NULL" for name, types in key.items())
    rest = f"n int, total money, pago bit, vendido datetime2, PRIMARY KEY ({', '.join(key)})"
    source.create(f"dbo.t{number}", f"{columns}, {rest}")
    for n in (1, 2):
        fields = {name: types[3](n) for name, types in key.items()}
        source.insert(f"dbo.t{number}", fields | {"n": n, "total": "10.0001", "pago": True, "vendido": SOLD})


@pytest.mark.soak
def test_thirty_tables_reach_two_warehouses_and_then_one_is_added_and_one_warehouse_reloaded(
    duto, pipeline, source, database, warehouse
):
    for number in range(30):
        create(source, number)
    source.capture()
    with running_snowflake() as account, Warehouse(account) as snowflake:
        key = {"secret": duto.secret(account["private_key"])}
        loading = snowflake.settings | {"private_key": key, "table": "{table}", "flush": "300ms"}

        reader = cdc(duto, source, [], poll="200ms") | {"topic": {"partitions": 1}}

        def publish(count, **reloaded):
            reader["config"]["tables"] = [f"dbo.t{n}" for n in range(count)]
            to_postgres = postgres(2, ["n1"], warehouse, "{schema}.{table}") | reloaded
            pipeline.publish(
                reader, to_postgres, {"id": 3, "type": "output.snowflake", "from": ["n1"], "config": loading}
            )

        def everything(count, prefix=""):
            each = (f"SELECT {n} AS t, n, total, pago, vendido FROM {prefix}t{n}" for n in range(count))
            return " UNION ALL ".join(each) + " ORDER BY 1, 2"

        def require_everywhere(expected, count, missing=()):
            rows = [(t, n, Decimal("10.0001"), True, datetime.fromisoformat(SOLD)) for t, n in expected]
            kept = [row for row in rows if row[0] not in missing]
            pipeline.wait(lambda _: query(database, everything(count, "dbo.")) == kept, "PostgreSQL to match")
            pipeline.wait_caught_up()
            assert snowflake.sql(everything(count)) == rows

        publish(30)
        require_everywhere([(t, n) for t in range(30) for n in (1, 2)], 30)
        for number in range(30):
            key_types = key_of(number)
            described = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = %s::regclass"
            types = [row[0] for row in query(database, f"{described} AND attnum > 0 ORDER BY attnum", f"dbo.t{number}")]
            rest = ["integer", "numeric(19,4)", "boolean", "timestamp without time zone"]
            assert types == [each[1] for each in key_types.values()] + rest
            primary = (
                "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = %s::regclass AND contype = 'p'"
            )
            assert query(database, primary, f"dbo.t{number}") == [(f"PRIMARY KEY ({', '.join(key_types)})",)]
            wanted = [each[2] for each in key_types.values()] + [
                "NUMBER(10,0)",
                "NUMBER(19,4)",
                "BOOLEAN",
                "TIMESTAMP_NTZ",
            ]
            found = snowflake.types(f"t{number}").values()
            assert [type_[: len(start)] for type_, start in zip(found, wanted, strict=True)] == wanted

        # A reader that loaded t29 again would bring these rows back.
        query(database, "DELETE FROM dbo.t29")
        for number in range(6):
            source.sql(f"DELETE FROM dbo.t{number} WHERE n = 1")
        source.sql("UPDATE dbo.t7 SET n = 3 WHERE n = 2")
        source.create("dbo.t30", "n int PRIMARY KEY, total money, pago bit, vendido datetime2")
        source.insert("dbo.t30", {"n": 1, "total": "10.0001", "pago": True, "vendido": SOLD})
        source.capture()
        publish(31)
        expected = [(t, 3 if (t, n) == (7, 2) else n) for t in range(30) for n in (1, 2) if t >= 6 or n == 2]
        require_everywhere([*expected, (30, 1)], 31, missing=[29])
        for table, operations in {0: 3, 7: 3, 29: 2, 30: 1}.items():
            assert len(pipeline.messages(f"n1-dbo-t{table}")) == operations

        snowflake.sql("DELETE FROM t29")
        query(database, "UPDATE dbo.t28 SET pago = false")
        for node, table in ((2, "dbo.t29"), (3, "T29")):
            done = duto.cli("replay", pipeline.name, node, "--table", table, "--wait")
            assert f"the replay of {table} from the beginning has finished, 2 messages" in done.stdout, done.stderr
        assert snowflake.column("SELECT n FROM t29 ORDER BY n") == [1, 2]
        assert query(database, "SELECT n, pago FROM dbo.t29 ORDER BY n") == [(1, True), (2, True)]
        assert query(database, "SELECT DISTINCT pago FROM dbo.t28") == [(False,)]

        others = {id: pids for id, pids in pipeline.pids().items() if id != 2}
        publish(31, group_suffix="v3")
        require_everywhere([*expected, (30, 1)], 31)
        assert others.items() <= pipeline.pids().items()
        assert [pipeline.dead_letters(node) for node in (1, 2, 3)] == [[], [], []]


def transact(source, chance, fresh):
    """Makes some writes to both tables, which are committed more often than not."""
    with source.transaction(commit=chance.random() < 0.85):
        for _ in range(chance.randint(1, 6)):
            table, low, text = chance.choice(["dbo.a", "dbo.b"]), chance.randrange(30), f"v{next(fresh)}"
            span, action = (low, low + chance.randrange(4)), chance.choice("iiiuudkc")
            if action == "i":
                source.sql(f"DELETE FROM {table} WHERE id = ?", low)
                source.insert(table, {"id": low, "loja": chance.choice("xyz"), "v": chance.choice([text, "", "ç"])})
            elif action == "u":
                source.sql(
                    f"UPDATE {table} SET v = {chance.choice(['NULL', repr(text)])} WHERE id BETWEEN ? AND ?", *span
                )
            elif action == "d":
                source.sql(f"DELETE FROM {table} WHERE id BETWEEN ? AND ?", *span)
            elif action == "k":
                source.sql(f"UPDATE {table} SET id = id + ? WHERE id BETWEEN ? AND ?", 100 * next(fresh), *span)
            else:
                source.sql(f"UPDATE {table} SET loja = UPPER(loja) WHERE id BETWEEN ? AND ?", *span)
    if chance.random() < 0.5:
        source.capture()


@pytest.mark.parametrize("seed", [int(os.environ.get("DUTO_TEST_SEED", "5"))])
def test_random_transactions_and_kills_leave_postgres_equal_to_the_source(
    duto, pipeline, source, database, warehouse, seed
):
    chance, fresh = random.Random(seed), iter(range(1, 10**6))
    source.create("dbo.a", "id int PRIMARY KEY, loja varchar(5), v nvarchar(20)")
    source.create("dbo.b", "id int NOT NULL, loja varchar(5) NOT NULL, v nvarchar(max), PRIMARY KEY (loja, id)")
    for _ in range(60):
        transact(source, chance, fresh)
    reader = cdc(duto, source, ["dbo.a", "dbo.b"], poll="50ms", page_rows=3)
    mirror = postgres(2, ["n1"], warehouse, "{schema}.{table}")
    pipeline.publish(reader, mirror)

    def sent():
        return sum(topic["messages"] for topic in pipeline.topics().values())

    killed = set()
    for _ in range(3):
        nodes = pipeline.wait(lambda nodes: {r["pid"] for r in nodes[1]["replicas"]} - killed - {None}, "a new copy")
        before = sent()
        while sent() == before:
            transact(source, chance, fresh)
        for _ in range(chance.randrange(1, 20)):
            transact(source, chance, fresh)
        killed.add(pid := nodes[1]["replicas"][0]["pid"])
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    source.insert("dbo.a", {"id": -1, "loja": "z", "v": "the last"})
    source.insert("dbo.b", {"id": -1, "loja": "z", "v": "the last"})
    source.capture()

    def contents(run):
        return [sorted(run(f"SELECT id, loja, v FROM dbo.{table}"), key=repr) for table in "ab"]

    expected = contents(source.sql)
    assert min(map(len, expected)) > 10

    def equal(_):
        return contents(lambda statement: query(database, statement)) == expected

    pipeline.wait(equal, "PostgreSQL to equal the source")
    pipeline.wait_caught_up()
    query(database, "TRUNCATE dbo.a, dbo.b")
    pipeline.publish(reader, mirror | {"group_suffix": "v2"})
    pipeline.wait(equal, "the reload to equal the source")
    assert pipeline.dead_letters(1) == pipeline.dead_letters(2) == []
