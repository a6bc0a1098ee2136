"""What this installation is, and which node types it has."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel, Field

from duto_controlplane.api.dependencies import ADMINS, MONITORS, VIEWERS, Admin, Running
from duto_controlplane.api.paging import Page, Paged
from duto_controlplane.pipeline.document import NodeDocument
from duto_controlplane.store.database import record
from duto_i18n import tr
from duto_runtime.sdk.nodetype import installed_types

router = APIRouter(tags=["platform"], dependencies=VIEWERS)


class NodeTypeInfo(BaseModel):
    type: str
    config_schema: dict[str, Any] = Field(serialization_alias="schema")
    install: str | None = Field(description=tr("What to install before it can be published, if anything."))


class KafkaInfo(BaseModel):
    bootstrap_servers: str


class PlatformInfo(BaseModel):
    version: str
    kafka: KafkaInfo


@router.get("/node-types")
def list_node_types(window: Paged) -> Page[NodeTypeInfo]:
    types, cursor = window.by_name(installed_types().items(), lambda item: item[0])
    items = [
        NodeTypeInfo(
            type=name, config_schema=each.config.model_json_schema(), install=each.install if each.missing() else None
        )
        for name, each in types
    ]
    return Page(items=items, next=cursor)


@router.get("/node-schema")
def get_node_schema() -> dict[str, Any]:
    """The JSON Schema of the keys that every node has. Its `config` follows its type's schema."""
    return NodeDocument.model_json_schema()


@router.get("/platform")
def get_platform(platform: Running) -> PlatformInfo:
    servers = platform.kafka.cluster.settings["bootstrap.servers"]
    return PlatformInfo(version=version("duto"), kafka=KafkaInfo(bootstrap_servers=servers))


kafka_client_router = APIRouter(tags=["platform"], dependencies=ADMINS)

_PUBLIC = ("bootstrap.servers", "security.protocol", "sasl.mechanism", "ssl.ca.pem")


class KafkaClient(BaseModel):
    config: dict[str, str] = Field(description=tr("librdkafka's settings."))


@kafka_client_router.get("/platform/kafka-client")
def get_kafka_client(actor: Admin, platform: Running, response: Response) -> KafkaClient:
    """For the bundled broker, with its SASL credentials. Those of your own cluster are never given out."""
    settings, bundled = platform.kafka.cluster.settings, platform.kafka.bundled
    with platform.store.write(quiet=True) as connection:
        record(connection, actor, "kafka-client.read", settings["bootstrap.servers"], credentials=bundled)
    response.headers["Cache-Control"] = "no-store"
    return KafkaClient(config={name: value for name, value in settings.items() if bundled or name in _PUBLIC})


metrics_router = APIRouter(tags=["platform"], dependencies=MONITORS)


@metrics_router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(platform: Running) -> Response:
    """Every published node's rates, lag, latency, errors, restarts and copies, and medallion runs."""
    return Response(
        generate_latest(platform.metrics) + generate_latest(platform.run_metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4
    )
