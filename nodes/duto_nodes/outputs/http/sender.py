"""Sends requests: renders their URLs and headers, runs them in each key's order, and classifies the responses."""

import asyncio
import heapq
import math
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from hashlib import sha256
from typing import NamedTuple

from yarl import URL

from duto_i18n import join, tr
from duto_nodes.connections.http.client import Client, NoResponse
from duto_nodes.connections.http.replies import Reply
from duto_nodes.connections.http.settings import CONTROL_CHARACTER
from duto_nodes.outputs.http.config import WRITING_METHODS, HttpOutputConfig, UrlTemplate
from duto_nodes.outputs.http.poison import Outcome, ServerError
from duto_nodes.outputs.http.progress import progress_of
from duto_runtime import Context, Message, Misconfigured, Rejected, Template, seconds
from duto_runtime.sdk.errors import Halted
from duto_runtime.sdk.tracing import trace_headers
from duto_runtime.secrets.redaction import Redactor

MAX_HEADER_LENGTH = 8000
_MIN_SECRET_LENGTH = 8
_EXCERPT_LENGTH = 500


class Target(NamedTuple):
    """All of a request but its body. Only messages with equal targets can share a request."""

    method: str
    url: URL
    headers: tuple[tuple[str, str], ...]


class TargetTemplate:
    """Renders the method, URL and headers that a message is sent with."""

    def __init__(self, config: HttpOutputConfig) -> None:
        self.url = UrlTemplate(config.url)
        self._origin = str(URL(self.url.origin).origin())
        self._method = Template(config.method)
        ndjson = config.batch and config.batch.format == "ndjson"
        self._headers = {"Content-Type": Template("application/x-ndjson" if ndjson else "application/json")}
        for name, text in config.headers.items():
            self._headers["Content-Type" if name.lower() == "content-type" else name] = Template(text)
        has_fields = self.url.has_fields or any(each.fields for each in (self._method, *self._headers.values()))
        self._fixed_target = None if has_fields else self._render(Message())

    def render(self, message: Message) -> Target:
        """Raises `Rejected` when the message's fields give no valid request."""
        return self._fixed_target or self._render(message)

    def check_target(self) -> Target:
        """Returns the request of `duto check`, which is like a real one but needs no message and has no effect."""
        headers = tuple((name, each.literals[0]) for name, each in self._headers.items() if not each.fields)
        return Target("OPTIONS", URL(self._origin + self.url.without_fields, encoded=True), headers)

    def possible_secrets(self) -> list[str]:
        """Returns the long words of the URL and headers, which a receiver may quote in an error."""
        texts = [text for name, each in self._headers.items() if name != "Content-Type" for text in each.literals]
        words = re.split(r"[/?&=\s]", " ".join([*self.url.literals, *texts]))
        return [word for word in words if len(word) >= _MIN_SECRET_LENGTH]

    def _render(self, message: Message) -> Target:
        method = self._method.render(message).upper()
        if self._method.fields and method not in WRITING_METHODS:
            shown = repr(method[:20])
            raise Rejected(
                tr("the message gives the method {method}, which is not POST, PUT, PATCH or DELETE", method=shown)
            )
        headers = tuple((name, _render_header(name, template, message)) for name, template in self._headers.items())
        return Target(method, URL(self._origin + self.url.render(message), encoded=True), headers)


def _render_header(name: str, template: Template, message: Message) -> str:
    text = template.render(message)
    if CONTROL_CHARACTER.search(text):
        raise Rejected(tr("the message would put a line break or control character in the header {name}", name=name))
    if template.fields and len(text) > MAX_HEADER_LENGTH:
        limit = MAX_HEADER_LENGTH
        raise Rejected(
            tr("the message would make the header {name} longer than {limit:,} characters", name=name, limit=limit)
        )
    return text


class RequestSender:
    """Sends one request and classifies its response. It also holds what both modes share."""

    def __init__(self, config: HttpOutputConfig, context: Context, client: Client) -> None:
        self.client = client
        self.concurrency = config.concurrency
        self.targets = TargetTemplate(config)
        self.progress = progress_of(context.scratch, context.generation, config.rate_limit)
        self.progress.rate_limiter.on_new_loop()
        self._delivery_id = context.delivery
        self.rank = context.rank
        self._timeout = seconds(config.timeout)
        self._adds_trace_headers = not {"traceparent", "tracestate"}.intersection(map(str.lower, config.headers))
        body_format = config.batch.format if config.batch else "message"
        self._key_prefix = f"{context.pipeline_id} {context.node} {context.generation} {body_format} "

    def idempotency_key(self, messages: Iterable[Message]) -> str:
        """Returns the `Idempotency-Key` of a request. Receivers store these, so how it is made must never change."""
        identity = self._key_prefix + " ".join(map(self._delivery_id, messages))
        return f'"{sha256(identity.encode()).hexdigest()[:32]}"'

    async def send(self, target: Target, key: str, body: bytes | None, messages: Sequence[Message]) -> Outcome:
        """Sends a request with the idempotency key `key`. Raises a `Failure` if it must be retried."""
        headers = dict(target.headers)
        if self._adds_trace_headers and messages[0].headers:
            headers |= trace_headers(messages)
        headers["Idempotency-Key"] = key
        if body is None:
            headers["Duto-Value"] = "null"
        if body is None or target.method == "GET":
            del headers["Content-Type"]
            body = None
        try:
            reply = await self.client.request(target.method, target.url, headers, body)
        except NoResponse:
            self.progress.last_unanswered_at = time.monotonic()
            raise
        return None if reply.ok else self._rejection_reason(reply)

    def _rejection_reason(self, reply: Reply) -> str:
        """Returns the reason for a dead letter, or raises if the response is not about this message alone."""
        if reply.is_server_error:
            raise ServerError(reply.summary, reply.status, self._excerpt(reply))
        if failure := reply.failure():
            raise failure
        # If the message did not choose the URL, every other message would be rejected too.
        if reply.status in (404, 410) and not self.targets.url.has_fields:
            raise Misconfigured(tr("{summary}. Nothing is at this URL; check its path", summary=reply.summary))
        # A receiver answers 409 to a repeated idempotency key while it is still working on the first attempt.
        first_attempt_may_be_running = time.monotonic() - self.progress.last_unanswered_at < self._timeout
        if reply.status == 409 and (first_attempt_may_be_running or reply.retry_after() is not None):
            raise reply.unavailable()
        excerpt = self._excerpt(reply)
        return join(": ", [reply.summary, excerpt]) if excerpt else reply.summary

    def _excerpt(self, reply: Reply) -> str:
        """Returns the start of the response's body on one line, with secrets redacted."""
        redact = Redactor()
        redact.add([*self.client.credentials.secrets, *self.targets.possible_secrets()])
        return " ".join(redact(reply.body.decode(errors="replace")).replace("\0", " ").split())[:_EXCERPT_LENGTH]


class KeyOrderScheduler:
    """Runs numbered jobs, the lowest first. One starts only when every earlier job that shares a key has finished."""

    def __init__(self, keys_of_jobs: Iterable[Iterable[bytes | None]], time_limit: float = math.inf) -> None:
        self.failures: list[Exception | Halted] = []
        self._time_limit = time_limit
        self._deadline = math.inf
        self._blocker_counts: list[int] = []
        """How many unfinished jobs each job waits for."""
        self._followers: dict[int, list[int]] = {}
        """The jobs that wait for each job."""
        last_job_of_key: dict[bytes, int] = {}
        for job, keys in enumerate(keys_of_jobs):
            blockers = set()
            for key in keys:
                if key is not None:
                    blockers.add(last_job_of_key.get(key, job))
                    last_job_of_key[key] = job
            blockers.discard(job)
            self._blocker_counts.append(len(blockers))
            for blocker in blockers:
                self._followers.setdefault(blocker, []).append(job)
        self._ready = [job for job, count in enumerate(self._blocker_counts) if not count]
        self._workers = 0

    def stopped(self) -> bool:
        """Says whether no more requests may start, because a job has failed or the time limit has passed."""
        return bool(self.failures) or time.monotonic() > self._deadline

    async def run(self, run_job: Callable[[int], Awaitable[bool]], concurrency: int) -> None:
        """Calls `run_job`, which returns whether it finished. Running jobs are awaited, so their outcome is known."""
        self._deadline = time.monotonic() + self._time_limit

        def add_workers(wanted: int) -> None:
            for _ in range(min(wanted, concurrency - self._workers)):
                self._workers += 1
                group.create_task(work())

        async def work() -> None:
            try:
                while self._ready and await run_job(job := heapq.heappop(self._ready)):
                    if (unblocked := self._unblock_followers(job)) > 1:
                        add_workers(unblocked - 1)
            except (Exception, Halted) as failure:
                self.failures.append(failure)
            self._workers -= 1

        async with asyncio.TaskGroup() as group:
            add_workers(len(self._ready))

    def worst_failure(self) -> Exception | Halted | None:
        """Returns a halt if there is one, or else the failure that asks for the longest wait."""
        return max(
            self.failures,
            key=lambda failure: (isinstance(failure, Halted), getattr(failure, "retry_after", 0)),
            default=None,
        )

    def _unblock_followers(self, job: int) -> int:
        """Returns how many jobs became ready because this one has finished."""
        before = len(self._ready)
        for follower in self._followers.get(job, ()):
            self._blocker_counts[follower] -= 1
            if not self._blocker_counts[follower]:
                heapq.heappush(self._ready, follower)
        return len(self._ready) - before
