"""Carries a sender's W3C trace context along a pipeline. Duto starts no trace and adds no span."""

import re
from collections.abc import Sequence
from itertools import compress
from operator import attrgetter, is_not

from duto_runtime.sdk.message import Batch, Headers, Message, Result

_FORMS = {
    "traceparent": re.compile(rb"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]{1,200})?"),
    "tracestate": re.compile(rb"[ -~]{1,512}"),
}


def carry_trace(results: Sequence[Result], batch: Batch) -> None:
    """Adds its source's trace to each result that has headers of its own, unless those name another trace."""
    if not any(headers := batch.headers):
        return
    inherited = map(headers.__getitem__, map(attrgetter("source"), results))
    for result in compress(results, map(is_not, map(attrgetter("headers"), results), inherited)):
        trace = _trace(headers[result.source])
        if trace and all(name != "traceparent" for name, _ in result.headers or ()):
            result.headers = [*(result.headers or ()), *trace.items()]


def trace_headers(messages: Sequence[Message]) -> dict[str, str]:
    """Returns the trace headers for a request that delivers these messages, if they all have the same trace."""
    trace = _trace(messages[0].headers)
    if trace and any(_trace(message.headers) != trace for message in messages[1:]):
        return {}
    return {name: value.decode() for name, value in trace.items()}


def _trace(headers: Headers | None) -> dict[str, bytes]:
    """Returns the valid trace headers. A malformed one is left out, as the standard requires."""
    trace = {name: value for name, value in headers or () if name in _FORMS and value and _FORMS[name].fullmatch(value)}
    return trace if "traceparent" in trace else {}
