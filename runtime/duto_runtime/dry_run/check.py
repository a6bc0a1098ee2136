"""Calls one method of a node that is not open, such as `check`, in a process of its own.

It reads a `Request` on stdin, and replies on stdout.
"""

import os
import sys
from dataclasses import replace
from typing import Any, Literal

import msgspec

from duto_i18n import tr
from duto_i18n.wire import to_wire
from duto_runtime.process.logs import configure_logs
from duto_runtime.process.node_copy import classify_error, managed_node
from duto_runtime.process.resolve import resolve_cluster, resolve_config
from duto_runtime.sandbox import confine_process, scratch_folder
from duto_runtime.sdk.node import Context, Holding, Input, Node, Output
from duto_runtime.sdk.nodetype import node_type
from duto_runtime.sdk.survey import Survey
from duto_runtime.secrets.redaction import Redactor

Hook = Literal["check", "holdings", "survey", "remove"]


class Request(msgspec.Struct):
    pipeline: str
    pipeline_id: str
    node: int
    type: str
    config: dict[str, Any]
    secrets: dict[str, str]
    """The files of a copy's secrets folder, by name."""
    hook: Hook
    """The method to call."""


class CheckReply(msgspec.Struct):
    state: Literal["ok", "failed", "skipped"]
    message: str
    holdings: list[Holding] | None = None
    survey: Survey | None = None


def check(request: Request, redact: Redactor) -> CheckReply:
    try:
        config = resolve_config(request.type, request.config, request.secrets.__getitem__, redact)
        with scratch_folder("duto-check-") as scratch:
            if node_type(request.type).sandbox == "process":
                confine_process(scratch)
            context = Context(
                pipeline=request.pipeline,
                pipeline_id=request.pipeline_id,
                node=request.node,
                scratch=scratch,
                cluster=resolve_cluster(request.secrets.__getitem__, redact).settings,
            )
            with managed_node(node_type(request.type).load()(config, context)) as node:
                return _call(node, request.hook, redact)
    except Exception as error:
        return CheckReply("failed", redact(str(classify_error(error))))


def _call(node: Node[Any], hook: Hook, redact: Redactor) -> CheckReply:
    if hook == "holdings" and isinstance(node, Output):
        holdings = node.holdings()
        return CheckReply("ok", "", holdings and [replace(each, table=redact(each.table)) for each in holdings])
    if hook == "survey" and isinstance(node, Input):
        return CheckReply("ok", "", survey=node.survey().redacted(redact))
    if hook == "remove":
        node.remove()
        return CheckReply("ok", "")
    if (summary := node.check()) is None:
        return CheckReply("skipped", tr("it has no connection to try"))
    return CheckReply("ok", redact(summary))


def main() -> None:
    # Whatever a driver prints must not end up in the reply.
    with os.fdopen(os.dup(1), "wb") as output:
        os.dup2(2, 1)
        configure_logs(redact := Redactor())
        reply = check(msgspec.json.decode(sys.stdin.buffer.read(), type=Request), redact)
        output.write(msgspec.json.encode(to_wire(reply)))


if __name__ == "__main__":
    main()
