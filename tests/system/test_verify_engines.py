"""`duto verify` on mirrors of MySQL and MariaDB, and on the stand-ins for SQL Server and Snowflake."""

# ruff: noqa: F811

import pytest

from tests.support.duto import Duto, postgres, query
from tests.support.snowflake_server import Warehouse, running_snowflake
from tests.support.sqlserver.fixtures import source, sqlserver  # noqa: F401
from tests.support.verification import found, repeating, verify


def cdc(duto, source, *tables, **config):
    settings = source.settings | {"password": {"secret": duto.secret(source.settings["password"])}}
    return {"id": 1, "type": source.type, "config": settings | {"tables": tables, **config}, "topic": {"partitions": 1}}


@pytest.mark.parametrize("mysql_source", ["mariadb", pytest.param("mysql", marks=pytest.mark.soak)], indirect=True)
def test_rows_that_a_cascade_left_behind_are_named_and_repaired(duto, pipeline, mysql_source, database, warehouse):
    sql = mysql_source.sql
    sql("CREATE TABLE clientes (id int PRIMARY KEY, visitas int)")
    sql(
        "CREATE TABLE pedidos (codigo varchar(9), dia datetime(3), cliente int, peso float, PRIMARY KEY (codigo, dia),"
        " FOREIGN KEY (cliente) REFERENCES clientes (id) ON DELETE CASCADE)"
    )
    sql("INSERT INTO clientes VALUES (1, 0), (2, 0)")
    orders = (f"('{'aBc'[n % 3]}{n}', '2031-05-06 07:08:09.5', {1 + (n < 2)}, 1.2345678)" for n in range(900))
    sql(f"INSERT INTO pedidos VALUES {', '.join(orders)}")
    pipeline.publish(cdc(duto, mysql_source, "clientes", "pedidos"), postgres(2, ["n1"], warehouse, "{table}"))
    assert found(verify(pipeline)) == set()

    if not mysql_source.server.is_mariadb:  # From 9.6, MySQL logs the rows of a cascade.
        sql("SET sql_log_bin = 0")
        sql("DELETE FROM pedidos WHERE cliente = 2")
        sql("SET sql_log_bin = 1")
    sql("DELETE FROM clientes WHERE id = 2")
    query(database, "UPDATE pedidos SET peso = 1.23457 WHERE codigo = 'c5'")
    day = "2031-05-06T07:08:09.5"
    with repeating(lambda _: sql("UPDATE clientes SET visitas = visitas + 1")):
        assert found(verify(pipeline)) == {
            *[("pedidos", "extra", "a0", day), ("pedidos", "extra", "B1", day)],
            ("pedidos", "different", "c5", day, "peso"),
        }
        assert found(verify(pipeline, repair=True)) == set()
    assert query(database, "SELECT count(*), max(cliente), count(DISTINCT peso) FROM pedidos") == [(898, 1, 1)]


@pytest.mark.soak
def test_sql_server_is_verified_and_repaired_in_postgresql_and_snowflake(source, broker, database, tmp_path):
    columns = "id int NOT NULL, dia datetime2 NOT NULL, nome nvarchar(20), total money, foto varbinary(4)"
    source.create("dbo.pedidos", f"{columns}, PRIMARY KEY (id, dia)")
    day = "2031-05-06T07:08:09.1234560"
    rows = [{"id": n, "dia": day, "nome": f"é{n}", "total": "1.5", "foto": b"\0\xff"} for n in range(600)]
    source.insert("dbo.pedidos", *rows)
    source.capture()
    with (
        Duto(tmp_path / "home", "--kafka", broker.bootstrap_servers) as duto,
        running_snowflake() as account,
        Warehouse(account) as snowflake,
    ):
        pipeline = duto.pipeline()
        key = {"secret": duto.secret(account["private_key"])}
        loading = snowflake.settings | {"private_key": key, "table": "{table}", "flush": "300ms"}
        pipeline.publish(
            cdc(duto, source, "dbo.pedidos", poll="100ms"),
            postgres(2, ["n1"], duto.secret(database), "{table}"),
            {"id": 3, "type": "output.snowflake", "from": ["n1"], "config": loading},
        )
        assert found(verify(pipeline)) == set()

        # A change that the capture job has not read yet is no difference.
        source.sql("DELETE FROM dbo.pedidos WHERE id = 1")
        [waiting] = verify(pipeline, node=2, timeout="1s")["outputs"]
        assert "n1 has not read the latest changes to dbo.pedidos" in waiting["reason"]

        def write(step):
            source.sql("UPDATE dbo.pedidos SET total = ? WHERE id = 0", step)
            source.capture()

        with repeating(write, 0.2):
            assert found(verify(pipeline)) == set()
            query(database, "INSERT INTO pedidos (id, dia) VALUES (1, %s)", day)
            query(database, "UPDATE pedidos SET nome = NULL WHERE id = 2")
            snowflake.sql("DELETE FROM pedidos WHERE id = 3")
            snowflake.sql("UPDATE pedidos SET total = 1.5001 WHERE id = 4")
            snowflake.sql(f"INSERT INTO pedidos (id, dia) VALUES (1, '{day}')")
            result = verify(pipeline)
            assert [table["extra"] for table in result["tables"]] == [1, 1]
            assert {(kind, id, *columns) for _, kind, id, _, *columns in found(result)} == {
                *[("extra", 1), ("different", 2, "nome"), ("missing", 3), ("different", 4, "total")]
            }
            assert found(verify(pipeline, repair=True)) == set()
        assert query(database, "SELECT count(nome), count(*) FROM pedidos") == [(599, 599)]
        assert snowflake.sql("SELECT count(*), count_if(id = 3), count_if(id = 1) FROM pedidos") == [(599, 1, 0)]

        snowflake.sql("INSERT INTO pedidos SELECT * FROM pedidos WHERE id = 9")
        [table] = verify(pipeline, node=3)["tables"]
        assert "is repeated or null" in table["error"]
