"""Runs inside a node's process, and exports the SDK for writing a node type."""

from duto_runtime.sdk.duration import Duration, seconds
from duto_runtime.sdk.errors import Failure, Fenced, Misconfigured, Rejected, Unavailable
from duto_runtime.sdk.message import (
    MAX_MESSAGE_BYTES,
    Anchor,
    Anchors,
    Batch,
    Headers,
    Message,
    Offsets,
    Partition,
    Result,
)
from duto_runtime.sdk.node import (
    Context,
    Emit,
    Holding,
    Input,
    Listener,
    Output,
    Read,
    Seal,
    SealedOutput,
    StatefulTransform,
    Transform,
)
from duto_runtime.sdk.nodetype import Build, BuildFailed, Flaw, NodeType, Workshop
from duto_runtime.sdk.settings import Listen, NodeConfig, Settings, Suffix, Traits, checked_by, setting
from duto_runtime.sdk.survey import SourceTable, Survey
from duto_runtime.sdk.template import Template, TemplateText

__all__ = [
    "MAX_MESSAGE_BYTES",
    "Anchor",
    "Anchors",
    "Batch",
    "Build",
    "BuildFailed",
    "Context",
    "Duration",
    "Emit",
    "Failure",
    "Fenced",
    "Flaw",
    "Headers",
    "Holding",
    "Input",
    "Listen",
    "Listener",
    "Message",
    "Misconfigured",
    "NodeConfig",
    "NodeType",
    "Offsets",
    "Output",
    "Partition",
    "Read",
    "Rejected",
    "Result",
    "Seal",
    "SealedOutput",
    "Settings",
    "SourceTable",
    "StatefulTransform",
    "Suffix",
    "Survey",
    "Template",
    "TemplateText",
    "Traits",
    "Transform",
    "Unavailable",
    "Workshop",
    "checked_by",
    "seconds",
    "setting",
]
