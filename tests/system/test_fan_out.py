"""One topic, read by an Output of every type."""

import json
from contextlib import ExitStack

import pytest

from duto_runtime.sdk.nodetype import installed_types
from tests.support.duto import http_input
from tests.support.elasticsearch import ElasticsearchIndex, elasticsearch  # noqa: F401
from tests.support.file_destinations import FolderDestination, openssh, samba  # noqa: F401
from tests.support.gcs import GcsBucket, gcs_port  # noqa: F401
from tests.support.http_receiver import HttpDestination
from tests.support.kafka_destination import KafkaDestination
from tests.support.postgres import PostgresDestination
from tests.support.snowflake import SnowflakeDestination
from tests.support.snowflake_server import Warehouse, running_snowflake

COUNT = 1000


@pytest.mark.soak
def test_one_topic_fans_out_to_every_output_with_every_count_matching(duto, pipeline, database, request):
    fixture = request.getfixturevalue
    with ExitStack() as stack:
        destinations = [
            PostgresDestination(database),
            KafkaDestination(fixture("secure_broker")),
            FolderDestination(fixture("openssh")),
            FolderDestination(fixture("samba")),
            stack.enter_context(HttpDestination(batched=False)),
            stack.enter_context(ElasticsearchIndex(fixture("elasticsearch"))),
            stack.enter_context(GcsBucket(fixture("gcs_port"))),
            fixture("s3_bucket"),
            SnowflakeDestination(stack.enter_context(Warehouse(stack.enter_context(running_snowflake())))),
        ]
        assert {each.type for each in destinations} == {name for name in installed_types() if name.startswith("output")}
        nodes = [http_input(key="k")]
        for id, destination in enumerate(destinations, 2):
            for name, value in destination.secrets(destination.port).items():
                duto.call("PUT", f"/secrets/{name}", {"value": value})
            config = destination.config(destination.port)
            nodes.append({"id": id, "type": destination.type, "from": ["n1"], "config": config})

        pipeline.save(*nodes)
        checked = pipeline.call("POST", "/check")["items"]
        assert [item for item in checked if item["state"] != "ok" and item["node"] > 1] == []
        pipeline.publish()
        orders = [{"n": n, "k": f"key{n % 7}", "text": f"ação {n}"} for n in range(COUNT)]
        pipeline.send(*orders[:600])
        pipeline.send(*orders[600:])
        pipeline.wait_caught_up()

        for destination in destinations:
            rows = [json.loads(row) if isinstance(row, bytes) else row for row in destination.received()]
            arrived = [{field: row[field] for field in ("n", "k", "text")} for row in rows]
            assert sorted(arrived, key=lambda order: order["n"]) == orders, destination.type
        assert {node["dead_letters"] for node in pipeline.nodes().values()} == {0}
