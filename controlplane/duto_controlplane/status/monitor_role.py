"""Removes from a status what the role `monitor` may not see.

An error may quote a message, and an endpoint's path may be its only protection.
"""

from typing import TypeVar

from pydantic import BaseModel

from duto_controlplane.publishing.removals import Removal
from duto_controlplane.status.models import PipelineStatus
from duto_i18n import tr

WITHHELD = tr("the details may quote a message, so they need the role viewer")

_SHOWN_PIPELINE_FIELDS = {"name", "state", "nodes", "bottleneck", "error"}
_SHOWN_NODE_FIELDS = {
    "type",
    "label",
    "state",
    "replicas",
    "group",
    "sources",
    "rates",
    "scale",
    "replay",
    "verification",
}
"""Numbers and flags are always shown. Any other field is shown only if it is listed here."""

M = TypeVar("M", bound=BaseModel)


def status_for_monitor(status: PipelineStatus) -> PipelineStatus:
    nodes = []
    for node in status.nodes:
        # The pipeline's own error is about Kafka, and quotes no message.
        shares_pipeline_error = node.error == status.error
        shown = _SHOWN_NODE_FIELDS | {"error"} if shares_pipeline_error else _SHOWN_NODE_FIELDS
        nodes.append(_keep_only(node, shown).model_copy(update={"endpoint": None}))
    return _keep_only(status, _SHOWN_PIPELINE_FIELDS).model_copy(update={"nodes": nodes})


def removal_for_monitor(removal: Removal) -> Removal:
    return _keep_only(removal, {"id", "pipeline", "type", "since"})


def _keep_only(model: M, shown: set[str]) -> M:
    """Replaces every other text with `WITHHELD`, and every other list or model with the field's default."""
    fields = type(model).model_fields
    withheld = {
        name: WITHHELD if isinstance(value, str) else fields[name].get_default(call_default_factory=True)
        for name, value in model
        if name not in shown and not isinstance(value, int | float | None)
    }
    return model.model_copy(update=withheld)
