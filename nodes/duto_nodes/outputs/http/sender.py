"""Sending one request, and judging its answer."""

import time
from collections.abc import Iterable, Sequence
from hashlib import sha256

from duto_i18n import tr
from duto_nodes.connections.http.client import Client, Unanswered
from duto_nodes.connections.http.replies import Reply
from duto_nodes.outputs.http.config import HttpOutputConfig
from duto_nodes.outputs.http.poison import Refusal, ServerError
from duto_nodes.outputs.http.progress import progress_of
from duto_nodes.outputs.http.targets import Target, Targets
from duto_runtime.sdk.duration import seconds
from duto_runtime.sdk.errors import Misconfigured
from duto_runtime.sdk.message import Message
from duto_runtime.sdk.node import Context
from duto_runtime.sdk.tracing import trace_headers
from duto_runtime.secrets.redaction import Redactor

_EXCERPT = 500


class Courier:
    def __init__(self, config: HttpOutputConfig, context: Context, client: Client) -> None:
        self.client = client
        self.concurrency = config.concurrency
        self.targets = Targets(config)
        self.progress = progress_of(context.scratch, context.generation, config.rate_limit)
        self.progress.pace.on_new_loop()
        self._delivery = context.delivery
        self.rank = context.rank
        self._timeout = seconds(config.timeout)
        self._carries_trace = not {"traceparent", "tracestate"}.intersection(map(str.lower, config.headers))
        form = config.batch.format if config.batch else "message"
        self._scope = f"{context.pipeline_id} {context.node} {context.generation} {form} "

    def key(self, messages: Iterable[Message]) -> str:
        """The `Idempotency-Key`. Receivers store these, so how it is made must never change."""
        named = self._scope + " ".join(map(self._delivery, messages))
        return f'"{sha256(named.encode()).hexdigest()[:32]}"'

    async def deliver(self, target: Target, key: str, body: bytes | None, messages: Sequence[Message]) -> Refusal:
        """Raises a `Failure` unless the answer is final."""
        headers = dict(target.headers)
        if self._carries_trace and messages[0].headers:
            headers |= trace_headers(messages)
        headers["Idempotency-Key"] = key
        if body is None:
            headers["Duto-Value"] = "null"
        if body is None or target.method == "GET":
            del headers["Content-Type"]
            body = None
        try:
            reply = await self.client.request(target.method, target.url, headers, body)
        except Unanswered:
            self.progress.uncertain_at = time.monotonic()
            raise
        return None if reply.ok else self._refusal(reply)

    def _refusal(self, reply: Reply) -> str:
        if reply.is_server_error:
            raise ServerError(reply.summary, reply.status, self._excerpt(reply))
        if failure := reply.failure():
            raise failure
        if reply.status in (404, 410) and not self.targets.address.has_fields:
            raise Misconfigured(tr("{summary}. Nothing is at this URL; check its path", summary=reply.summary))
        may_be_running = time.monotonic() - self.progress.uncertain_at < self._timeout
        if reply.status == 409 and (may_be_running or reply.retry_after() is not None):
            raise reply.unavailable()
        excerpt = self._excerpt(reply)
        return f"{reply.summary}: {excerpt}" if excerpt else reply.summary

    def _excerpt(self, reply: Reply) -> str:
        redact = Redactor()
        redact.add([*self.client.credentials.secrets, *self.targets.possible_secrets()])
        return " ".join(redact(reply.body.decode(errors="replace")).replace("\0", " ").split())[:_EXCERPT]
