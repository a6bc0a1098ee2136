"""Tests the contract that every warehouse has with a run."""

from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pytest
import sqlglot
from pydantic import TypeAdapter
from sqlglot import exp

from duto_medallion.base.catalog import CatalogEntry
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column, Shape, Table
from duto_medallion.model.warehouses import WarehouseSetting
from duto_medallion.warehouses.base import Change, select_all
from duto_medallion.warehouses.workspace import Workspace
from duto_runtime.secrets.redaction import replace_secrets

A, B = Table("gold", "a"), Table("gold", "order")
NUMBER = Shape((Column("n", "integer"),))


@pytest.fixture
def connect(tmp_path, warehouse_setting):
    setting, secrets = warehouse_setting
    setting = TypeAdapter(WarehouseSetting).validate_python(replace_secrets(setting, lambda name, _: secrets[name]))
    workspace = Workspace(tmp_path / "it's here", f"w{abs(hash(tmp_path))}")
    return lambda locked=False: workspace.connect(setting, locked=locked)


def staged(warehouse, sql, shape=NUMBER):
    return warehouse.stage(sqlglot.parse_one(sql, dialect="duckdb"), shape)


def commit(warehouse, changes, then=lambda: None):
    def edit(catalog):
        for table, (new, _) in changes.items():
            catalog.tables[str(table)] = CatalogEntry(
                project="p", shape=new.shape, rows=0, run="r", built_at=datetime.now(UTC)
            )
        then()

    warehouse.commit(changes, edit)


def rows(warehouse, table):
    relation = warehouse.relation(table)
    return sorted(warehouse.fetch(select_all(relation.table, relation.shape.names)).rows)


def test_every_type_and_any_text_comes_back_as_it_went_in(connect, tmp_path):
    texts = ["", "a'b\"c\\N\\", "São\r\nPaulo; %s $1 ? --", " 0042 ", "\\."]
    file, timestamp = tmp_path / "rows.parquet", datetime(2026, 3, 1, 10, 30, 0, 250)  # noqa: DTZ001
    duckdb.execute(f"COPY (SELECT unnest($1) AS select, $2 AS at) TO '{file}'", [texts, timestamp])
    kinds = ["integer", "float", "boolean", "date"]
    typed_shape = Shape((Column("d", "decimal", scale=2), *(Column(kind, kind) for kind in kinds)))
    values = """SELECT 1672 AS d, 9007199254740993 AS "integer", 0.1 AS "float", true AS "boolean",
        '2026-02-28' AS "date" """
    with connect(locked=True) as warehouse:
        loaded = warehouse.stage_files([file], Shape((Column("select"), Column("at", "timestamp"))))
        assert loaded.rows == len(texts)
        commit(warehouse, {A: Change(loaded), B: Change(staged(warehouse, values, typed_shape))})
    with connect() as reader:
        assert rows(reader, A) == sorted((text, timestamp) for text in texts)
        assert rows(reader, B) == [(Decimal("1672.00"), 2**53 + 1, 0.1, True, date(2026, 2, 28))]
        assert str(rows(reader, B)[0][0]) == "1672.00"
        assert reader.size(A) >= 0


def test_rows_are_added_kept_or_replaced_and_columns_come_and_go(connect):
    wider = Shape((Column("n", "integer"), Column("note")))
    with connect(locked=True) as warehouse:
        commit(warehouse, {A: Change(staged(warehouse, "SELECT 1 AS n"), exp.true())})
        commit(warehouse, {A: Change(staged(warehouse, "SELECT 2 AS n"), exp.true())})
        assert rows(warehouse, A) == [(1,), (2,)]
        commit(warehouse, {A: Change(staged(warehouse, "SELECT 3 AS n, 'x' AS note", wider), exp.column("n") > 1)})
        assert rows(warehouse, A) == [(2, ""), (3, "x")]
        commit(warehouse, {A: Change(staged(warehouse, "SELECT 4 AS n"))})
        commit(warehouse, {A: Change(staged(warehouse, "SELECT 5 AS n"))})
    with connect() as reader:
        assert rows(reader, A) == [(5,)]


def test_a_reader_never_waits_and_sees_a_commit_whole_or_not_at_all(connect):
    def both():
        with connect() as reader:
            return rows(reader, A) + rows(reader, B)

    def fail():
        raise MedallionError("refused")

    def change(n):
        return {table: Change(staged(writer, f"SELECT {n} AS n")) for table in (A, B)}

    with connect(locked=True) as writer:
        commit(writer, change(1))
        with pytest.raises(MedallionError, match="refused"):
            commit(writer, change(2), fail)
        seen = [both()]
        commit(writer, change(3), lambda: seen.append(both()))
    assert [*seen, both()] == [[(1,), (1,)], [(1,), (1,)], [(3,), (3,)]]


@pytest.mark.parametrize("warehouse_setting", ["duckdb"], indirect=True)
def test_old_files_stay_for_an_open_reader_and_go_after_it(connect, tmp_path):
    def build(n):
        with connect(locked=True) as writer:
            commit(writer, {A: Change(staged(writer, f"SELECT {n} AS n"))})
            staged(writer, "SELECT 0 AS n")

    build(1)
    with connect() as reader:
        build(2)
        assert rows(reader, A) == [(1,)]
        with pytest.raises(MedallionError, match="disabled by configuration"):
            reader.fetch(sqlglot.parse_one(f"SELECT * FROM read_text('{__file__}')", dialect="duckdb"))
    build(3)
    assert len(list(tmp_path.rglob("*.parquet"))) == 1


@pytest.mark.parametrize("warehouse_setting", ["postgres", "snowflake"], indirect=True)
def test_a_table_that_duto_did_not_build_is_left_alone(connect):
    with connect(locked=True) as warehouse:
        commit(warehouse, {A: Change(staged(warehouse, "SELECT 1 AS n"))})
        warehouse.execute(f"CREATE TABLE {warehouse.sql(B.qualified(warehouse.prefix))} AS SELECT 7 AS n")
        with pytest.raises(MedallionError, match="Duto did not build it"):
            commit(warehouse, {B: Change(staged(warehouse, "SELECT 1 AS n"))})
        assert warehouse.fetch(select_all(B.qualified(warehouse.prefix), ["n"])).rows == [(7,)]


@pytest.mark.parametrize("warehouse_setting", ["snowflake"], indirect=True)
def test_a_default_collation_changes_no_result(everywhere):
    everywhere.write("in.csv", "uf,n\nsp,1\nSP,2\nRJ,x\n")
    tasks = """
    - {bronze: b, source: {file: in.csv}}
    - {silver: s, from: "bronze:b", columns: {uf: text, n: integer}, key: [uf]}
    """
    everywhere.succeed([{"bronze": "first", "source": {"file": "in.csv"}}])
    with everywhere.open() as warehouse:
        warehouse.execute("ALTER DATABASE duto SET DEFAULT_DDL_COLLATION = 'en-ci'")
        try:
            everywhere.succeed(tasks)
        finally:
            warehouse.execute("ALTER DATABASE duto SET DEFAULT_DDL_COLLATION = ''")
    assert everywhere.rows("SELECT uf, n FROM silver.s ORDER BY n") == [("sp", 1), ("SP", 2)]
