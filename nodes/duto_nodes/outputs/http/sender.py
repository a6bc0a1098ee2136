"""Sending one request, and judging its answer."""

import asyncio
import heapq
import math
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from hashlib import sha256
from typing import NamedTuple

from yarl import URL

from duto_i18n import tr
from duto_nodes.connections.http.client import Client, Unanswered
from duto_nodes.connections.http.replies import Reply
from duto_nodes.connections.http.settings import CONTROL
from duto_nodes.outputs.http.config import WRITING_METHODS, Address, HttpOutputConfig
from duto_nodes.outputs.http.poison import Refusal, ServerError
from duto_nodes.outputs.http.progress import progress_of
from duto_runtime.sdk.duration import seconds
from duto_runtime.sdk.errors import Halted, Misconfigured, Rejected
from duto_runtime.sdk.message import Message
from duto_runtime.sdk.node import Context
from duto_runtime.sdk.template import Template
from duto_runtime.sdk.tracing import trace_headers
from duto_runtime.secrets.redaction import Redactor

LONGEST_HEADER = 8000
_SHORTEST_SECRET = 8


class Target(NamedTuple):
    method: str
    url: URL
    headers: tuple[tuple[str, str], ...]


class Targets:
    def __init__(self, config: HttpOutputConfig) -> None:
        self.address = Address(config.url)
        self._origin = str(URL(self.address.origin).origin())
        self._method = Template(config.method)
        ndjson = config.batch and config.batch.format == "ndjson"
        self._headers = {"Content-Type": Template("application/x-ndjson" if ndjson else "application/json")}
        for name, text in config.headers.items():
            self._headers["Content-Type" if name.lower() == "content-type" else name] = Template(text)
        varies = self.address.has_fields or any(each.fields for each in (self._method, *self._headers.values()))
        self._only = None if varies else self._render(Message())

    def of(self, message: Message) -> Target:
        """Raises `Rejected` when the message's fields do not fit."""
        return self._only or self._render(message)

    def probe(self) -> Target:
        """As near to a real request as is possible with no message and no effect."""
        headers = tuple((name, each.literals[0]) for name, each in self._headers.items() if not each.fields)
        return Target("OPTIONS", URL(self._origin + self.address.fixed, encoded=True), headers)

    def possible_secrets(self) -> list[str]:
        """The long words of the URL and headers, which a receiver may quote in a refusal."""
        texts = [text for name, each in self._headers.items() if name != "Content-Type" for text in each.literals]
        words = re.split(r"[/?&=\s]", " ".join([*self.address.literals, *texts]))
        return [word for word in words if len(word) >= _SHORTEST_SECRET]

    def _render(self, message: Message) -> Target:
        method = self._method.render(message).upper()
        if self._method.fields and method not in WRITING_METHODS:
            raise Rejected(
                tr(
                    "the message gives the method {method}, which is not POST, PUT, PATCH or DELETE",
                    method=repr(method[:20]),
                )
            )
        headers = tuple((name, _render_header(name, template, message)) for name, template in self._headers.items())
        return Target(method, URL(self._origin + self.address.render(message), encoded=True), headers)


def _render_header(name: str, template: Template, message: Message) -> str:
    text = template.render(message)
    if CONTROL.search(text):
        raise Rejected(tr("the message would put a line break or control character in the header {name}", name=name))
    if template.fields and len(text) > LONGEST_HEADER:
        raise Rejected(
            tr(
                "the message would make the header {name} longer than {longest_header:,} characters",
                name=name,
                longest_header=LONGEST_HEADER,
            )
        )
    return text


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


class Schedule:
    """Runs numbered jobs, the lowest first. One starts only when every earlier job that shares a key has finished."""

    def __init__(self, keys: Iterable[Iterable[bytes | None]], seconds: float = math.inf) -> None:
        """`keys` has those of each job. No job starts after `seconds`, or after another has failed."""
        self.failures: list[Exception | Halted] = []
        self._seconds = seconds
        self._deadline = math.inf
        self._blockers: list[int] = []
        self._followers: dict[int, list[int]] = {}
        last: dict[bytes, int] = {}
        for job, own in enumerate(keys):
            earlier = set()
            for key in own:
                if key is not None:
                    earlier.add(last.get(key, job))
                    last[key] = job
            earlier.discard(job)
            self._blockers.append(len(earlier))
            for other in earlier:
                self._followers.setdefault(other, []).append(job)
        self._ready = [job for job, count in enumerate(self._blockers) if not count]
        self._workers = 0

    def stopped(self) -> bool:
        return bool(self.failures) or time.monotonic() > self._deadline

    async def run(self, do: Callable[[int], Awaitable[bool]], concurrency: int) -> None:
        """`do` returns whether it finished the job. Jobs under way are awaited, so that their outcome is known."""
        self._deadline = time.monotonic() + self._seconds

        def hire(wanted: int) -> None:
            for _ in range(min(wanted, concurrency - self._workers)):
                self._workers += 1
                group.create_task(work())

        async def work() -> None:
            try:
                while self._ready and await do(job := heapq.heappop(self._ready)):
                    if (freed := self._release(job)) > 1:
                        hire(freed - 1)
            except (Exception, Halted) as failure:
                self.failures.append(failure)
            self._workers -= 1

        async with asyncio.TaskGroup() as group:
            hire(len(self._ready))

    def failure(self) -> Exception | Halted | None:
        """A halt comes first, and then the failure that asks for the longest wait."""
        return max(
            self.failures,
            key=lambda each: (isinstance(each, Halted), getattr(each, "retry_after", 0)),
            default=None,
        )

    def _release(self, job: int) -> int:
        before = len(self._ready)
        for follower in self._followers.get(job, ()):
            self._blockers[follower] -= 1
            if not self._blockers[follower]:
                heapq.heappush(self._ready, follower)
        return len(self._ready) - before
