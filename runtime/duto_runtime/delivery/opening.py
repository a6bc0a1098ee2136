"""Opens a node together with the handler for its kind."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from duto_i18n import trn
from duto_runtime.delivery.handler import Attempt, DeliveryHandler
from duto_runtime.delivery.output import DeadLetterSink, OutputHandler
from duto_runtime.delivery.sealed import SealedHandler, WindowedHandler, now_ms
from duto_runtime.delivery.stateful import open_stateful
from duto_runtime.delivery.transactional import open_transactional
from duto_runtime.kafka.windows import Windows
from duto_runtime.process.node_copy import Copy
from duto_runtime.sdk.errors import Misconfigured
from duto_runtime.sdk.message import Anchors, Offsets
from duto_runtime.sdk.node import Output, SealedOutput, StatefulTransform, Transform

ReadingNode = Transform[Any] | Output[Any]

_RELOADED = "reloaded"
"""The checkpoint that says that this generation's `on_reload` was applied."""
_VERIFIED = "verified"
"""The checkpoint that says that the destination was checked for an earlier pipeline's rows."""


def open_handler(attempt: Attempt, kind: type[ReadingNode]) -> AbstractContextManager[DeliveryHandler]:
    """Opens the node and returns its handler. On exit the node classifies any error, and is closed."""
    if issubclass(kind, StatefulTransform):
        return open_stateful(attempt, kind)
    if issubclass(kind, Transform):
        return open_transactional(attempt, kind)
    return _open_output(attempt, kind)


@contextmanager
def _open_output(attempt: Attempt, kind: type[Output[Any]]) -> Iterator[DeliveryHandler]:
    copy = attempt.copy
    if copy.spec.unverified and _VERIFIED not in copy.state.checkpoints():
        _refuse_earlier_rows(copy, kind)
        copy.state.save({_VERIFIED: True})
    # The destination records its reload too. This checkpoint keeps a later change of destination from repeating it.
    reload = copy.spec.reload and _RELOADED not in copy.state.checkpoints()
    dead_letters = DeadLetterSink(attempt)
    reader = attempt.reader

    def anchors(offsets: Offsets) -> Anchors:
        return reader.anchors(offsets) | dead_letters.anchors

    services = {"anchors": anchors, "has_delivered": reader.has_delivered, "confirm_loss": reader.confirm_loss}
    with copy.opened(kind, reload=reload, reject=dead_letters.store, **services) as node, ExitStack() as stack:
        if reload:
            copy.state.save({_RELOADED: True})
        if not isinstance(node, SealedOutput):
            yield OutputHandler(attempt, node, dead_letters)
            return
        background = stack.enter_context(ThreadPoolExecutor(1, "send"))
        if node.window_end(now_ms()) is None:
            yield SealedHandler(attempt, node, dead_letters, background)
            return
        handler = WindowedHandler(attempt, node, dead_letters, background)
        handler.windows = Windows(copy.cluster, copy.spec, stack.enter_context(copy.cluster.scanner()))
        yield handler


def _refuse_earlier_rows(copy: Copy, kind: type[Output[Any]]) -> None:
    """Raises if an earlier pipeline of the same name has left rows in the destination."""
    with copy.unopened(kind) as node:
        loaded = [holding for holding in node.holdings() or () if holding.earlier and holding.rows]
    if loaded:
        raise Misconfigured(
            trn(
                "{table} holds {count:,} row, and an earlier pipeline of this name has loaded it, so this one "
                "may append the same row again. Empty the table, or accept the repeat with: duto "
                "publish {pipeline} --allow-data-loss",
                "{table} holds {count:,} rows, and an earlier pipeline of this name has loaded it, so this one "
                "may append the same rows again. Empty the table, or accept the repeats with: duto "
                "publish {pipeline} --allow-data-loss",
                loaded[0].rows,
                table=loaded[0].table,
                pipeline=copy.spec.pipeline,
            )
        )
