"""Runs one Transform on given messages, in a process of its own. It reads a `Request` on stdin, and replies on stdout.

Both are MessagePack. The node gets no cluster, and its scratch folder is the working directory.
"""

import os
import sys
from pathlib import Path
from typing import Any, NoReturn, cast

import msgspec
import structlog
from structlog.typing import EventDict

from duto_i18n import edited, tr
from duto_i18n.wire import to_wire
from duto_runtime.delivery.transactional import transformed
from duto_runtime.process.node_copy import classify_error, managed_node
from duto_runtime.process.resolve import resolve_config
from duto_runtime.sandbox import confine_process
from duto_runtime.sdk.errors import Misconfigured
from duto_runtime.sdk.memory import MemoryLimit
from duto_runtime.sdk.message import Batch, Message, Result, record_size
from duto_runtime.sdk.node import Context, StatefulTransform, Transform
from duto_runtime.sdk.nodetype import node_type
from duto_runtime.sdk.spec import Target
from duto_runtime.secrets.redaction import Redactor

MAX_RESULTS = 20_000
MAX_RESULT_BYTES = 32 * 1024 * 1024
MAX_PRINTED = 200


class Request(msgspec.Struct, kw_only=True):
    pipeline: str
    node: int
    type: str
    config: dict[str, Any]
    secrets: dict[str, str]
    build: str | None
    sources: dict[str, int]
    """The number of partitions of each topic that the node reads."""
    targets: dict[str, Target]
    messages: list[Message]
    memory: int | None = None


class Reply(msgspec.Struct):
    """What the Transform made. Secrets are not redacted here, because the next Transform needs the exact results."""

    results: list[Result] = []
    rejections: dict[int, str] = {}
    printed: list[str] = []
    """The first lines of the node's log."""
    error: str | None = None
    """Why the node could not process all the messages."""


def run(request: Request) -> Reply:
    reply = Reply()

    def keep(_logger: object, _method: str, record: EventDict) -> NoReturn:
        if len(reply.printed) < MAX_PRINTED:
            reply.printed.append(_encodable(str(record["event"])))
        raise structlog.DropEvent

    structlog.configure(processors=[keep])
    try:
        if node_type(request.type).sandbox == "process":
            confine_process(Path.cwd())
        config = resolve_config(request.type, request.config, request.secrets.__getitem__, Redactor())
        node = cast("Transform[Any]", node_type(request.type).load()(config, _context(request)))
        with managed_node(node):
            node.open()
            if isinstance(node, StatefulTransform):
                node.restore({number: {} for number in range(max(request.sources.values()))})
            _process(node, request, reply)
    except Exception as error:
        return Reply(printed=reply.printed, error=_encodable(str(classify_error(error))))
    return reply


def _context(request: Request) -> Context:
    return Context(
        pipeline=request.pipeline,
        pipeline_id="trial",
        node=request.node,
        scratch=Path.cwd(),
        memory=MemoryLimit(request.memory),
        build=Path(request.build) if request.build else None,
        topic_ids={route: target.id for route, target in request.targets.items()},
        source_ids={source: source for source in request.sources},
        targets=request.targets,
    )


def _process(node: Transform[Any], request: Request, reply: Reply) -> None:
    done = size = 0
    while done < len(request.messages):
        batch = Batch.of(request.messages[done:])
        for result in transformed(node, batch, request.targets):
            reply.results.append(msgspec.structs.replace(result, source=done + result.source))
            size += record_size(result.key, result.value, result.headers)
        if len(reply.results) > MAX_RESULTS or size > MAX_RESULT_BYTES:
            raise Misconfigured(
                tr(
                    "its results come to more than {count:,} messages or {size} MiB. Give it fewer messages",
                    count=MAX_RESULTS,
                    size=MAX_RESULT_BYTES // 2**20,
                )
            )
        reply.rejections |= {
            done + at: _encodable(reason) for at, reason in batch.rejections.items() if at < batch.handled
        }
        done += batch.handled


def _encodable(text: str) -> str:
    """Escapes lone surrogates, which MessagePack cannot hold."""
    return edited(text, lambda part: part.encode(errors="backslashreplace").decode())


def main() -> None:
    # Whatever the user's code prints must not end up in the reply.
    with os.fdopen(os.dup(1), "wb") as output:
        os.dup2(2, 1)
        reply = run(msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Request))
        output.write(msgspec.msgpack.encode(to_wire(reply)))
    os._exit(0)  # This does not wait for threads that the user's code left running.


if __name__ == "__main__":
    main()
