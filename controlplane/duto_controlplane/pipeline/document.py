"""Defines the settings of a pipeline document, except each node's `config`, which the node's type defines."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, model_validator

from duto_i18n import tr
from duto_runtime import Suffix
from duto_runtime.sdk.cron import Cron, zone
from duto_runtime.sdk.duration import Duration, seconds
from duto_runtime.sdk.settings import checked_by

MAX_NODES = 200
MAX_PARTITIONS = 4096
"""The most partitions that all the topics of one pipeline may have together."""

FOREVER = "forever"


def _check_retention(text: str) -> str:
    if text != FOREVER:
        seconds(text)
    return text


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class TopicSettings(_StrictModel):
    suffix: Suffix = Field("out", description=tr("The last part of the topic's name"))
    partitions: int = Field(6, ge=1, le=256, strict=True, description=tr("Changing it recreates the topic"))
    retention: Annotated[str, AfterValidator(_check_retention)] = Field(
        "7d", description=tr("How long messages are kept: a number and a unit, like 12h or 7d, or `forever`")
    )
    compact: bool = Field(False, description=tr("With `true`, each key's last message is kept for ever"))
    max_unread: Annotated[ByteSize, Field(ge=1024 * 1024, le=2**60)] | None = Field(
        None, description=tr("A size of at least 1MiB, like 500MB or 20GiB")
    )
    """Once the unread messages are larger than this, those past `retention` are deleted, oldest first."""
    ordering: Literal["key", "total"] | None = Field(
        None, description=tr("`key` spreads messages by key, and `total` keeps them to one partition")
    )
    """By default, a topic gets the ordering that the upserts downstream need."""


class Health(_StrictModel):
    stalled_after: Duration = Field(
        "1m", description=tr("How long a node may make no progress before it is reported, like 30s or 5m")
    )
    hung_after: Duration = Field(
        "10m", description=tr("How long a copy may be stuck before it is restarted, like 10m or 1h")
    )


class Verify(_StrictModel):
    schedule: Annotated[str, checked_by(Cron)] | None = Field(
        None, description=tr("When to verify the Output, as a cron expression like `0 3 * * *`")
    )
    timezone: Annotated[str, checked_by(zone)] = Field("UTC", description=tr("The schedule's time zone"))
    rows_per_second: int | None = Field(
        None, ge=1, lt=2**31, strict=True, description=tr("The most rows that the source reads in a second")
    )
    timeout: Duration = Field("2m", description=tr("The longest wait for the nodes to catch up, like 30s or 10m"))


class Scale(_StrictModel):
    min: int = Field(1, ge=1, le=64, strict=True)
    max: int | None = Field(None, ge=1, le=64, strict=True, description=tr("By default 4, or `min` if that is more"))

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.max is not None and self.max < self.min:
            raise ValueError(tr("max is less than min"))
        return self


class Position(_StrictModel):
    # This is where the console draws the node.
    x: float
    y: float


class NodeDocument(_StrictModel):
    id: int = Field(ge=0, le=999_999, strict=True)
    type: str
    reads: Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = Field(
        [], alias="from", description=tr("`n1` reads every topic of node 1, and `n1-out` reads one")
    )
    config: dict[str, Any] = {}
    label: str | None = Field(None, max_length=200)
    position: Position | None = None
    group_suffix: Suffix | None = Field(
        None, description=tr("Another suffix, like v2, makes the node read again from the beginning")
    )
    start: Literal["earliest", "latest"] = Field(
        "earliest", description=tr("`latest` skips what a topic holds when the node is first published to read it")
    )
    on_error: Literal["dead_letter", "halt"] = Field(
        "dead_letter",
        description=tr("A rejected message is set aside with `dead_letter`, and stops the node with `halt`"),
    )
    scale: Scale = Field(Scale(), description=tr("The fewest and the most copies, as `min` and `max`"))
    health: Health = Health()
    memory: Annotated[ByteSize, Field(ge=128 * 1024 * 1024, le=2**50)] | None = Field(
        None, description=tr("The memory limit of one copy and its function: at least 128MiB, like 512MiB or 2GiB")
    )
    topic: TopicSettings = TopicSettings()
    verify: Verify | None = None


class PipelineDocument(_StrictModel):
    name: str
    description: str | None = Field(None, max_length=2000)
    nodes: list[Any] = Field([], max_length=MAX_NODES)


def with_suffixes(document: dict[str, Any], suffixes: dict[int, str]) -> dict[str, Any]:
    """Returns a copy of the document with these nodes' group suffixes set. It may be an incomplete draft."""

    def with_suffix(node: Any) -> Any:
        is_listed = isinstance(node, dict) and isinstance(node.get("id"), int) and node["id"] in suffixes
        return node | {"group_suffix": suffixes[node["id"]]} if is_listed else node

    nodes = document.get("nodes")
    return document | {"nodes": list(map(with_suffix, nodes))} if isinstance(nodes, list) else document
