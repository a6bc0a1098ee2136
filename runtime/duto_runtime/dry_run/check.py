"""Trying one node's connection, in a process of its own: a `Request` on stdin, a `Verdict` on stdout."""

import os
import sys
from dataclasses import replace
from typing import Any, Literal

import msgspec

from duto_i18n import tr
from duto_i18n.wire import to_wire
from duto_runtime.process.logs import configure_logs
from duto_runtime.process.node_copy import attempting, failure_of
from duto_runtime.process.resolve import resolve_cluster, resolve_config
from duto_runtime.sandbox import confine_process, scratch_folder
from duto_runtime.sdk.node import Context, Holding, Output
from duto_runtime.sdk.nodetype import node_type
from duto_runtime.secrets.redaction import Redactor


class Request(msgspec.Struct):
    pipeline: str
    pipeline_id: str
    node: int
    type: str
    config: dict[str, Any]
    secrets: dict[str, str]
    """As the files of a copy's secrets folder."""
    holdings: bool = False
    """Ask an Output what its destination holds, in place of its `check`."""


class Verdict(msgspec.Struct):
    state: Literal["ok", "failed", "skipped"]
    message: str
    holdings: list[Holding] | None = None


def check(request: Request, redact: Redactor) -> Verdict:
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
            with attempting(node_type(request.type).load()(config, context)) as node:
                if request.holdings and isinstance(node, Output):
                    held = node.holdings()
                    return Verdict("ok", "", held and [replace(each, table=redact(each.table)) for each in held])
                found = node.check()
    except Exception as error:
        return Verdict("failed", redact(str(failure_of(error))))
    return Verdict("skipped", tr("it has no connection to try")) if found is None else Verdict("ok", redact(found))


def main() -> None:
    # Whatever a driver prints must not end up in the answer.
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)
        configure_logs(redact := Redactor())
        verdict = check(msgspec.json.decode(sys.stdin.buffer.read(), type=Request), redact)
        answer.write(msgspec.json.encode(to_wire(verdict)))


if __name__ == "__main__":
    main()
