"""Runs the examples that need no code, changing only where their servers are and how long they wait."""

import hashlib
import hmac
import json
from datetime import date
from decimal import Decimal
from pathlib import Path

import duckdb
import pytest
import yaml

from tests.support.duto import query
from tests.support.file_destinations import openssh  # noqa: F401
from tests.support.paged_api import PagedApi
from tests.support.postgres_source import source  # noqa: F401
from tests.support.remote_files import DaemonFolder

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name, duto, **secrets):
    text = (EXAMPLES / name / "pipeline.yaml").read_text()
    for secret, value in secrets.items():
        text = text.replace(f"{{secret: {secret.replace('_', '-')}}}", f"{{secret: {duto.secret(value)}}}")
    return yaml.safe_load(text)["nodes"]


def order(id, status, hour, skus, **more):
    items = {} if skus is None else {"itens": [{"sku": sku, "quantidade": 2, "preco": "PRICE"} for sku in skus]}
    client = {"nome": "Zé", "uf": "SP", "cpf": "123.456.789-09"}
    fields = {"id": id, "status": status, "updated_at": f"2026-12-31T{hour}", "total": "PRICE", "cliente": client}
    return json.dumps(fields | items | more).replace('"PRICE"', "19.90").encode()


def test_a_signed_webhook_resent_and_out_of_order_becomes_right_tables(duto, pipeline, database):
    query(database, "CREATE TABLE produtos AS SELECT * FROM (VALUES ('A', 'Café'), ('B', 'Açúcar')) AS p(sku, nome)")
    pipeline.publish(*example("webhook-pedidos", duto, loja="segredo", erp=database, warehouse=database))
    pipeline.wait_running()

    def post(event, body, secret=b"segredo"):
        signature = hmac.new(secret, body, hashlib.sha256).hexdigest()
        return pipeline.post(body, {"X-Signature": signature, "X-Event-Id": event}).status_code

    events = [
        ("e1", order(1, "novo", "09:00:00-03:00", "ABC")),
        ("e3", order(1, "enviado", "11:00:00-03:00", "BC")),
        ("e2", order(1, "pago", "13:00:00Z", "ABC")),
        ("e1", order(1, "novo", "09:00:00-03:00", "ABC")),
        ("e4", order(2, "novo", "09:00:00-03:00", "A", teste=True)),
        ("e5", order(3, "novo", "09:00:00-03:00", "A")),
        ("e6", order(3, "pago", "09:30:00-03:00", None)),
        ("e7", order(4, "novo", "09:00:00-03:00", "AB")),
        ("e8", order(4, "cancelado", "09:30:00-03:00", "")),
    ]
    assert post("e0", order(9, "novo", "09:00:00Z", "A"), secret=b"outro") == 401
    assert [post(*event) for event in events] == [200] * len(events)

    cpf = hashlib.sha256(b"12345678909").hexdigest()
    orders = [(id, status, "19.90", "SP", cpf) for id, status in [(1, "enviado"), (3, "pago"), (4, "cancelado")]]
    statement = "SELECT id, status, total::text, uf, cpf_hash FROM pedidos ORDER BY id"
    pipeline.wait(lambda _: query(database, statement) == orders, "the orders")
    pipeline.wait_caught_up()
    assert query(database, statement) == orders
    assert query(
        database, "SELECT id, position, sku, produto, quantidade, preco::text FROM pedido_itens ORDER BY 1, 2"
    ) == [
        (1, 1, "B", "Açúcar", 2, "19.90"),
        (1, 2, "C", None, 2, "19.90"),
        (3, 1, "A", "Café", 2, "19.90"),
    ]
    assert len(pipeline.messages("n1-out")) == len(events) - 1
    assert "456" not in json.dumps([each["value"] for each in pipeline.messages("n2-out")]).replace(cpf, "")
    assert pipeline.dead_letters(2) == pipeline.dead_letters(3) == []


def test_a_nightly_latin_1_csv_on_sftp_is_loaded(duto, pipeline, database, openssh):  # noqa: F811
    assert duto.cli("test", EXAMPLES / "csv-noturno").stdout == "2 cases passed.\n"
    folder = DaemonFolder(openssh)
    nodes = example("csv-noturno", duto, fornecedor=folder.credentials["private_key"], warehouse=database)
    nodes[0]["config"]["sftp"] |= folder.settings
    nodes[0]["config"]["poll"] = "200ms"

    def leave(name, *lines):
        folder.write(f"entrada/{name}", "\r\n".join(lines).encode("latin-1"))
        pipeline.wait(lambda _: f"entrada/{name}" not in folder.files(), f"{name} to be moved")

    header = "Código;Descrição;Preço;Vigência"
    pipeline.publish(*nodes)
    leave("precos.csv", "Tabela de preços", "", header, '007;"Café; 1 kg";1.234,50;30/12/2026', "8;Pão;0,75;30/12/2026")
    leave("precos.csv", header.upper(), "8;Pão francês;0,80;31/12/2026", "9;Sal;1;31/12/2026;demais", "")

    prices = [
        ("007", "Café; 1 kg", Decimal("1234.50"), date(2026, 12, 30)),
        ("8", "Pão francês", Decimal("0.80"), date(2026, 12, 31)),
    ]
    statement = "SELECT sku, nome, preco, vigencia::date FROM precos ORDER BY sku"
    pipeline.wait(lambda _: query(database, statement) == prices, "the prices")
    (letter,) = pipeline.dead_letters(1)
    assert "precos.csv" in letter["error"]
    assert "line 3" in letter["error"]
    assert [name.partition("/")[0] for name in folder.files()] == ["lidos", "lidos"]


def test_a_paged_api_is_polled_into_s3_as_parquet(duto, pipeline, s3_bucket, tmp_path):
    rows = [
        {"id": id, "total": id + 0.5, "updated_at": f"2026-01-01T10:{id // 60:02}:{id % 60:02}Z"} for id in range(250)
    ]
    with PagedApi(rows, token="chave") as api:
        nodes = example("api-para-s3", duto, erp_api="chave", s3=s3_bucket.minio.password)
        nodes[0]["config"] |= {"url": f"{api.url}/v1/pedidos", "poll": "200ms"}
        nodes[1]["config"] = (
            s3_bucket.settings()
            | {"password": nodes[1]["config"]["password"], "roll_age": "200ms"}
            | {name: nodes[1]["config"][name] for name in ("path", "format")}
        )

        def landed():
            for number, name in enumerate(names := [each for each in s3_bucket.names() if each.endswith(".parquet")]):
                (tmp_path / f"{number}.parquet").write_bytes(s3_bucket.read(name))
            statement = f"SELECT id, total::DOUBLE FROM '{tmp_path}/*.parquet' ORDER BY ALL"
            return duckdb.sql(statement).fetchall() if names else []

        pipeline.publish(*nodes)
        expected = [(row["id"], row["total"]) for row in rows]
        pipeline.wait(lambda _: landed() == expected, "the first load")
        api.rows[7] = {"id": 7, "total": 99.25, "updated_at": "2026-01-02T00:00:00Z"}
        pipeline.wait(lambda _: landed() == sorted([*expected, (7, 99.25)]), "the changed order")
        pipeline.wait(lambda _: api.queries[-1].get("updated_since") == "2026-01-02T00:00:00Z", "the cursor to move")
        pipeline.wait_caught_up()
        assert landed() == sorted([*expected, (7, 99.25)])


@pytest.mark.soak
def test_a_filtered_and_masked_mirror_follows_its_source(duto, pipeline, database, warehouse, source):  # noqa: F811
    source.sql(
        "CREATE TABLE t (id int PRIMARY KEY, total numeric(12,2), cpf text, em timestamptz, doc jsonb);"
        "INSERT INTO t SELECT n, n * 10.10, n, '2026-01-31 22:30-03', '{\"a\": 19.90}' FROM generate_series(1, 4) n"
    )
    shaping = {
        "columns": {"total": "decimal", "cpf": "text", "em": "timestamp"},
        "query": """select * replace (sha256(cpf) as cpf), total * 0.975 as liquido, em + interval 1 day as vence
            from messages where total > 15""",
    }
    pipeline.publish(
        {
            "id": 1,
            "type": "input.postgres_cdc",
            "config": {"dsn": {"secret": duto.secret(source.dsn)}, "tables": ["public.t"]},
        },
        {"id": 2, "type": "transform.sql", "from": ["n1"], "config": shaping},
        {
            "id": 3,
            "type": "output.postgres",
            "from": ["n2"],
            "config": {"dsn": {"secret": warehouse}, "table": "{table}"},
        },
    )

    def wait_until_equal():
        expected = source.sql(
            "SELECT id, total, encode(sha256(cpf::bytea), 'hex'), em, doc::text, total * 0.975, em + '1 day' FROM t "
            "WHERE total > 15 ORDER BY id"
        )
        statement = "SELECT id, total, cpf, em, doc::text, liquido, vence FROM t ORDER BY id"
        pipeline.wait(lambda _: query(database, statement) == expected, str(expected))

    wait_until_equal()
    source.sql("UPDATE t SET total = 25 - total, em = NULL WHERE id < 3; UPDATE t SET total = 99 WHERE id = 1")
    source.sql("DELETE FROM t WHERE id = 3; UPDATE t SET id = 5, doc = 'null' WHERE id = 4")
    wait_until_equal()
    assert pipeline.dead_letters(2) == pipeline.dead_letters(3) == []
