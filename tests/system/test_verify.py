"""`duto verify` on mirrors of a real PostgreSQL, through a real `duto up`."""

# ruff: noqa: F811

import random

import psycopg
import pytest

from tests.support.duto import postgres, query, row_count
from tests.support.postgres_source import source  # noqa: F401
from tests.support.verification import found, postgres_cdc, repeating, verify
from tests.support.waiting import wait_for


@pytest.mark.parametrize("count", [20_000, pytest.param(1_000_000, marks=pytest.mark.soak)])
def test_exactly_the_damaged_rows_are_found_under_writes_and_then_repaired(
    duto, source, database, warehouse, pipeline, count
):
    source.sql(
        "CREATE TABLE pedidos (id int PRIMARY KEY, cliente text, nota text, total numeric(12,2), pago boolean,"
        " criado timestamptz, n int);"
        "INSERT INTO pedidos SELECT n, 'cliente ' || n, NULL, n / 100.0, n % 2 = 0,"
        f" '2031-01-01'::timestamptz + n * interval '1.5 s', 0 FROM generate_series(1, {count}) n"
    )
    pipeline.publish(postgres_cdc(duto, source, "pedidos"), postgres(2, ["n1"], warehouse, "{table}"))
    chance = random.Random(15)

    def write(step):
        """Changes only odd keys. Row 1 never rests, row 3 keeps changing back, and row 5 comes and goes."""
        one, other = (chance.randrange(7, count, 2) for _ in range(2))
        source.sql(
            f"UPDATE pedidos SET n = n + 1 WHERE id IN (1, {one}); UPDATE pedidos SET pago = NOT pago WHERE id = 3;"
            f"DELETE FROM pedidos WHERE id IN (5, {other});"
            f"INSERT INTO pedidos (id) VALUES ({count + 1 + 2 * step}){', (5)' if step % 2 else ''}"
        )

    with repeating(write):
        # It waits for the snapshot by itself.
        sound = verify(pipeline, timeout="10m")
        assert found(sound) == set()
        assert abs(sound["tables"][0]["rows"] - count) < count / 10

        ids = random.Random(16).sample(range(4, count, 2), 70)
        missing, extra = [2, count, *ids[:20]], ids[20:30]
        changes = {
            "nota = ''": (ids[30:40], ["nota"]),
            "cliente = nota, nota = cliente": (ids[40:50], ["cliente", "nota"]),
            "total = total + 0.01": (ids[50:60], ["total"]),
            "criado = criado + interval '1 microsecond'": (ids[60:], ["criado"]),
        }
        source.sql("DELETE FROM pedidos WHERE id = ANY(%s)", extra)
        wait_for(lambda: not query(database, "SELECT 1 FROM pedidos WHERE id = ANY(%s)", extra))
        extra += [0, -2]  # These were never in the source.
        query(database, "INSERT INTO pedidos (id) SELECT unnest(%s::int[])", extra)
        query(database, "DELETE FROM pedidos WHERE id = ANY(%s)", missing)
        for change, (keys, _) in changes.items():
            query(database, f"UPDATE pedidos SET {change} WHERE id = ANY(%s)", keys)
        damaged = verify(pipeline)
        assert found(damaged) == {
            *(("pedidos", "missing", id) for id in missing),
            *(("pedidos", "extra", id) for id in extra),
            *(("pedidos", "different", id, *columns) for keys, columns in changes.values() for id in keys),
        }
        assert pipeline.nodes()[2]["verification"] | {"time": None, "rows": None} == {
            "id": 2,
            "ok": False,
            "complete": True,
            "time": None,
            "rows": None,
            "missing": 22,
            "extra": 12,
            "different": 40,
        }
        [event] = [each for each in pipeline.call("GET", "/events")["items"] if each["kind"] == "differences"]
        assert (event["node"], event["detail"]["missing"]) == (2, 22)

        repaired = verify(pipeline, repair=True)
        assert found(repaired) == set()
        assert repaired["tables"][0]["resent"] == 74
    everything = "SELECT count(*), sum(hashtext(t::text)) FROM pedidos t"
    wait_for(lambda: query(database, everything) == source.sql(everything), 60, "the tables to be equal")
    [audit] = [each for each in duto.call("GET", "/audit", limit=5)["items"] if each["action"] == "pipeline.repair"]
    assert audit["target"] == pipeline.name
    listed = pipeline.call("GET", "/verifications")["items"]
    assert [(each["id"], each["ok"], len(each["tables"][0]["examples"])) for each in listed] == [
        *[(3, True, 0), (2, False, 10), (1, True, 0)]
    ]
    assert pipeline.call("GET", "/verifications/2") == damaged


ODD_TABLES = r"""
CREATE TYPE humor AS ENUM ('bom', 'mau');
CREATE TABLE tipos (id uuid, parte numeric, b bytea, f4 real, f8 float8, j json, jb jsonb, lista int[], h humor,
    ip inet, c char(5), i interval, d date, t time, tz timetz, ts timestamp, m money, p point, xmin_ text,
    "Nome ""%"" {x}" text, segredo text, PRIMARY KEY (id, parte));
INSERT INTO tipos SELECT md5(n::text)::uuid, 1.50, '\x00ff', 0.1, 1e-7 * n, '{"b": 1.50, "a": [null]}', 'null',
    '{1,NULL}', 'bom', '10.0.0.1', 'ab', '1 day -2 s', 'infinity', '24:00', '07:08+02', '0044-03-15 BC', 1.5, '(1,2)',
    E'a,"b"\n', '', 'x' FROM generate_series(1, 600) n;
CREATE TABLE nomes (nome text COLLATE "und-x-icu" PRIMARY KEY, v int);
INSERT INTO nomes SELECT CASE n % 3 WHEN 0 THEN upper(md5(n::text)) WHEN 1 THEN md5(n::text) ELSE 'é''"\' || n END, n
    FROM generate_series(1, 3000) n;
CREATE TABLE proprios (id int PRIMARY KEY, total numeric(9,2), quando timestamptz, uf text, dobro int, nova text);
INSERT INTO proprios SELECT n, n, '2031-05-06 07:08:09.7Z', 'SP', 0 FROM generate_series(1, 600) n;
CREATE TABLE grandes (id int PRIMARY KEY, v text);
INSERT INTO grandes VALUES (1, 'a'), (2, 'b');
CREATE TABLE vazia (id int PRIMARY KEY);
"""
TYPED_BY_THE_USER = """
CREATE TABLE proprios ("ID" text PRIMARY KEY, total float8, quando timestamp(0), uf varchar(2), nova text,
    dobro float8 GENERATED ALWAYS AS (total * 2) STORED, carregado timestamptz DEFAULT now())
"""


def test_odd_tables_dead_letters_and_other_writers(duto, source, database, warehouse, pipeline):
    source.sql(ODD_TABLES)
    query(database, TYPED_BY_THE_USER)
    tables = [{"name": "tipos", "exclude": ["segredo"]}, "nomes", "proprios", "grandes", "vaz*"]
    pipeline.publish(postgres_cdc(duto, source, *tables), postgres(2, ["n1"], warehouse, "{table}"))
    sound = verify(pipeline)
    assert found(sound) == set()
    assert {table["table"]: table["rows"] for table in sound["tables"]} == {
        "public.tipos": 600,
        "public.nomes": 3000,
        "public.proprios": 600,
        "public.grandes": 2,
        "public.vazia": 0,
    }

    source.sql(
        "ALTER TABLE nomes ADD COLUMN vazia text; UPDATE proprios SET uf = 'longa' WHERE id = 7;"
        "INSERT INTO grandes VALUES (3, repeat('x', 3000000)); UPDATE grandes SET v = repeat('x', 3000000) WHERE id = 2"
    )
    [(first,)] = source.sql("SELECT md5('1')::uuid::text")
    query(
        database,
        f"UPDATE tipos SET jb = NULL, f4 = 0.10000001, i = '24 hours -2 s', lista = '[1]' WHERE id = '{first}';"
        "DELETE FROM nomes WHERE v = 2; INSERT INTO nomes VALUES ('de outro', 0);"
        """UPDATE proprios SET total = 0 WHERE "ID" = '10'; INSERT INTO proprios ("ID") VALUES ('010')""",
    )
    unrepairable = {
        ("proprios", "different", 7, "uf"),
        ("proprios", "extra", "010"),
        ("nomes", "extra", "de outro"),
        ("grandes", "missing", 3),
        ("grandes", "different", 2),
    }
    # This row never rests, and none of its changes arrives.
    with repeating(lambda step: source.sql("UPDATE proprios SET total = %s, uf = 'longa' WHERE id = 8", step), 0.05):
        damaged = verify(pipeline)
    assert found(damaged) == {
        *unrepairable,
        ("tipos", "different", first, 1.5, "f4", "jb", "lista", "i"),
        ("nomes", "missing", "é'\"\\2"),
        ("proprios", "different", 10, "total"),
        ("proprios", "different", 8, "total", "uf"),
    }
    letters = {
        (table["table"], example["key"]): example["dead_letter"]
        for table in damaged["tables"]
        for example in table["examples"]
        if example["dead_letter"]
    }
    assert letters == {
        ("public.grandes", '{"id":2}'): 1,
        ("public.grandes", '{"id":3}'): 1,
        ("public.proprios", '{"id":7}'): 2,
        ("public.proprios", '{"id":8}'): 2,
    }

    source.sql("DELETE FROM proprios WHERE id = 8")
    query(database, f"GRANT INSERT ON nomes TO {source.user}")
    command = duto.cli("verify", pipeline.name, "--repair")
    assert command.returncode == 1
    assert 'different {"id":7} in uf (a dead letter of n2)' in command.stdout
    assert "deletes no extra row, because public.nomes has 1 row whose key is not in the topic" in command.stdout
    assert found(pipeline.call("GET", "/verifications/3")) == unrepairable
    assert query(database, "SELECT v FROM nomes WHERE v IN (0, 2) ORDER BY v") == [(0,), (2,)]


def test_tables_with_two_writers_a_schedule_and_pipelines_that_give_no_answer(
    duto, source, database, warehouse, pipeline
):
    source.sql(
        "CREATE TABLE sul (id int PRIMARY KEY, v text); CREATE TABLE norte (id int PRIMARY KEY, v text, a int);"
        "INSERT INTO sul VALUES (1, 's'), (2, 's'), (3, 's'); INSERT INTO norte VALUES (11, 'n', 0), (12, 'n', 0)"
    )
    reader = postgres_cdc(duto, source, "sul", "norte")
    merged, alone = postgres(2, ["n1"], warehouse, "lojas"), postgres(3, ["n1-public-sul"], warehouse, "sul")
    history = postgres(4, ["n1"], warehouse, "historico", mode="append")
    pipeline.publish(reader, merged, alone)
    assert found(verify(pipeline)) == set()

    # A delete would reach both Outputs, and one of them has a table with two sources.
    source.sql("DELETE FROM sul WHERE id = 3")
    wait_for(lambda: row_count(database, "sul") == 2)
    query(database, "INSERT INTO sul VALUES (3, 's'); DELETE FROM lojas WHERE id = 12")
    result = verify(pipeline, repair=True)
    assert found(result) == {("sul", "extra", 3)}
    assert [table["note"] for table in result["tables"] if table["extra"]] == [
        "a repair deletes no extra row, because public.lojas also gets the rows of public.norte"
    ]
    assert query(database, "SELECT id FROM lojas ORDER BY id") == [(1,), (2,), (11,), (12,)]

    pipeline.publish(reader, merged, alone | {"verify": {"schedule": "* * * * * *"}})
    wait_for(lambda: pipeline.nodes()[3]["verification"]["id"] > result["id"])
    pipeline.publish(reader, merged, alone, history)
    wait_for(lambda: pipeline.call("GET", "/verifications")["items"][0]["finished_at"])
    scheduled = pipeline.call("GET", f"/verifications/{result['id'] + 1}")
    assert (scheduled["started_by"], found(scheduled)) == (None, {("sul", "extra", 3)})
    assert "1 row differs from the source" in duto.cli("status", pipeline.name).stdout
    assert "mode: append" in pipeline.call("POST", "/verifications", {"node": 4}, 409)["detail"]

    # At one row a second, the scan is still running when it is stopped.
    source.sql("INSERT INTO sul SELECT generate_series(100, 400)")
    slow = pipeline.call("POST", "/verifications", {"node": 3, "rows_per_second": 1}, 202, wait=False)
    assert pipeline.call("POST", "/verifications", {}, 409)["code"] == "verification_running"
    wait_for(lambda: "compared 2 rows" in pipeline.call("GET", f"/verifications/{slow['id']}")["progress"])
    pipeline.call("POST", f"/verifications/{slow['id']}/cancel")
    wait_for(lambda: pipeline.call("GET", f"/verifications/{slow['id']}")["finished_at"])
    assert pipeline.nodes()[3]["verification"]["extra"] == 1

    pipeline.call("POST", "/nodes/2/pause")
    with psycopg.connect(source.dsn) as locking:
        locking.execute("LOCK TABLE sul")
        result = verify(pipeline, timeout="1s")
    assert not result["ok"]
    assert [(each["state"], each["reason"].partition(",")[0]) for each in result["outputs"]] == [
        ("failed", f"n2 is paused. Start it with: duto resume {pipeline.name} 2"),
        ("failed", "public.sul is locked by a transaction"),
        ("refused", "it has mode: append"),
    ]
