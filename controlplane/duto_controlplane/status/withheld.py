"""A status for the role `monitor`. An error may quote a message, and an endpoint's path may be its only protection."""

from typing import TypeVar

from pydantic import BaseModel

from duto_controlplane.status.models import PipelineStatus
from duto_i18n import tr

WITHHELD = tr("the details may quote a message, so they need the role viewer")

_OF_PIPELINE = {"name", "state", "nodes", "bottleneck", "error"}
_OF_NODE = {"type", "label", "state", "replicas", "group", "sources", "rates", "scale", "replay"}
"""Numbers and flags are always shown, and any other field only once it is listed here."""

M = TypeVar("M", bound=BaseModel)


def for_monitor(status: PipelineStatus) -> PipelineStatus:
    nodes = [
        _only(node, _OF_NODE | ({"error"} if node.error == status.error else set())).model_copy(
            update={"endpoint": None}
        )
        for node in status.nodes
    ]
    return _only(status, _OF_PIPELINE).model_copy(update={"nodes": nodes})


def _only(model: M, shown: set[str]) -> M:
    fields = type(model).model_fields
    withheld = {
        name: WITHHELD if isinstance(value, str) else fields[name].get_default(call_default_factory=True)
        for name, value in model
        if name not in shown and not isinstance(value, int | float | None)
    }
    return model.model_copy(update=withheld)
