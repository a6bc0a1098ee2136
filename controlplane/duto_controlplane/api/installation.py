"""Describes this installation of Duto: its health, metrics, version, node types and Kafka."""
# verbatim file: its only texts describe the API to developers.

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel, Field

from duto_controlplane.api.dependencies import (
    PUBLIC,
    Actor,
    KafkaDep,
    PipelineMetricsDep,
    RunMetricsDep,
    StoreDep,
    needs,
)
from duto_controlplane.api.paging import Page, Paging
from duto_controlplane.auth.policy import Action
from duto_controlplane.kafka.admin import kafka_errors
from duto_controlplane.pipeline.document import NodeDocument
from duto_controlplane.store.database import record_audit
from duto_runtime.sdk.nodetype import installed_types

router = APIRouter(tags=["platform"])
root_router = APIRouter(tags=["platform"])
"""The routes outside `/api/v1`, where probes and Prometheus expect them."""

_SETTINGS_WITHOUT_CREDENTIALS = ("bootstrap.servers", "security.protocol", "sasl.mechanism", "ssl.ca.pem")


class NodeTypeInfo(BaseModel):
    type: str
    config_schema: dict[str, Any] = Field(serialization_alias="schema")
    install: str | None = Field(description="What must be installed before it can be published, if anything.")


class KafkaInfo(BaseModel):
    bootstrap_servers: str


class PlatformInfo(BaseModel):
    version: str
    kafka: KafkaInfo


class KafkaClient(BaseModel):
    config: dict[str, str] = Field(description="The settings, by their names in librdkafka.")


@root_router.get("/healthz", dependencies=[PUBLIC])
def health(store: StoreDep, kafka: KafkaDep) -> dict[str, str]:
    """Answers 200 when the store and Kafka both answer, so that publishing can work. It needs no token."""
    store.revision()
    with kafka_errors():
        kafka.cluster_id()
    return {"status": "ok"}


@root_router.get(
    "/metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}},
    dependencies=[needs(Action.READ_STATUS)],
)
def metrics(pipeline_metrics: PipelineMetricsDep, run_metrics: RunMetricsDep) -> Response:
    """Returns Prometheus metrics: each node's rates, lag, latency, errors, restarts and copies, and medallion runs."""
    page = generate_latest(pipeline_metrics) + generate_latest(run_metrics)
    return Response(page, media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/node-types", dependencies=[needs(Action.READ_INSTALLATION)])
def list_node_types(paging: Paging) -> Page[NodeTypeInfo]:
    """Lists the installed node types, each with the JSON Schema of its `config`."""
    types, cursor = paging.page_by_name(installed_types().items(), lambda item: item[0])
    items = [
        NodeTypeInfo(
            type=name,
            config_schema=node_type.config.model_json_schema(),
            install=node_type.install if node_type.missing() else None,
        )
        for name, node_type in types
    ]
    return Page(items=items, next=cursor)


@router.get("/node-schema", dependencies=[needs(Action.READ_INSTALLATION)])
def get_node_schema() -> dict[str, Any]:
    """Returns the JSON Schema of the keys that every node has. A node's `config` follows the schema of its type."""
    return NodeDocument.model_json_schema()


@router.get("/platform", dependencies=[needs(Action.READ_INSTALLATION)])
def get_platform(kafka: KafkaDep) -> PlatformInfo:
    """Returns Duto's version and the address of its Kafka."""
    servers = kafka.cluster.settings["bootstrap.servers"]
    return PlatformInfo(version=version("duto"), kafka=KafkaInfo(bootstrap_servers=servers))


@router.get("/platform/kafka-client", dependencies=[needs(Action.READ_KAFKA_CREDENTIALS)])
def get_kafka_client(actor: Actor, kafka: KafkaDep, store: StoreDep, response: Response) -> KafkaClient:
    """Returns the settings with which your own tools can connect to Duto's Kafka.

    They include the bundled broker's SASL credentials. The credentials of your own cluster are never returned.
    """
    settings, bundled = kafka.cluster.settings, kafka.bundled
    with store.write(quiet=True) as connection:
        record_audit(connection, actor, "kafka-client.read", settings["bootstrap.servers"], credentials=bundled)
    response.headers["Cache-Control"] = "no-store"
    shown = {name: value for name, value in settings.items() if bundled or name in _SETTINGS_WITHOUT_CREDENTIALS}
    return KafkaClient(config=shown)
