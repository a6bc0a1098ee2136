"""Webhooks through a real `duto up`."""

import json
import ssl

import httpx
from confluent_kafka.admin import ConfigResource

from duto_runtime.kafka.clients import Cluster
from tests.support.duto import http_input, postgres, query, row_count
from tests.support.servers import write_certificates
from tests.support.waiting import wait_for


def test_orders_in_arrays_arrive_once_over_https_and_the_ids_go_with_dedupe(
    duto, pipeline, warehouse, database, broker, tmp_path
):
    write_certificates(tmp_path / "ca.pem", tmp_path / "server.pem")
    pem = {"secret": duto.secret((tmp_path / "server.pem").read_text())}
    settings = {
        "certificate": pem,
        "private_key": pem,
        "auth": {"type": "asaas", "token": {"secret": duto.secret("tk")}},
    }
    output = postgres(2, ["n1"], warehouse, mode="upsert", key=["id"])
    pipeline.publish(http_input(**settings, dedupe={"header": "Idempotency-Key"}), output)
    url = pipeline.wait_running()[1]["endpoint"]
    assert url.startswith("https://")

    trust = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    with httpx.Client(verify=trust, headers={"asaas-access-token": "tk"}, trust_env=False, timeout=90) as http:

        def post(status, first, **headers):
            body = json.dumps([{"id": id, "status": status} for id in range(first, first + 50)])
            return http.post(url, content=body, headers={"Idempotency-Key": f"{status}-{first}"} | headers).status_code

        assert post("novo", 0, **{"asaas-access-token": "wrong"}) == 401
        for status in ("novo", "pago", "pago", "enviado", "novo", "pago"):
            assert {post(status, first) for first in range(0, 200, 50)} == {200}
    wait_for(lambda: row_count(database) == 200)
    pipeline.wait_caught_up()
    assert query(database, "SELECT DISTINCT status FROM orders") == [("enviado",)]
    assert len(pipeline.messages("n1-out")) == 600

    admin = Cluster({"bootstrap.servers": broker.bootstrap_servers}).admin()
    ids = ConfigResource("topic", f"_duto-{pipeline.name}-n1-delivery-ids")
    assert admin.describe_configs([ids])[ids].result()["retention.ms"].value == "604800000"
    pipeline.publish(http_input(**settings, dedupe=False), output)
    wait_for(lambda: ids.name not in admin.list_topics().topics, what="the topic of ids to go")
    pipeline.wait_running()
