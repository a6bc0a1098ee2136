"""What this installation is, and which node types it has."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, Field

from duto_controlplane.api.dependencies import VIEWERS, Running
from duto_controlplane.api.paging import Page, Paged
from duto_controlplane.pipeline.document import NodeDocument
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
