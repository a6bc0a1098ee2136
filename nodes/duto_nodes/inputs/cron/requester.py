"""Makes the HTTP request of each tick, and decides whether a failure is retried or makes the tick a dead letter."""

from functools import lru_cache
from pathlib import Path
from urllib.parse import quote

from yarl import URL

from duto_i18n import tr, trn
from duto_nodes.connections.http.client import Client
from duto_nodes.connections.http.replies import Reply, ServerError
from duto_nodes.inputs.cron.config import TICK, Request
from duto_runtime import MAX_MESSAGE_BYTES, Context, Misconfigured, Rejected, Unavailable
from duto_runtime.sdk.cron import Cron
from duto_runtime.sdk.errors import Failure

_MAX_ISOLATED_FAILURES = 10
"""The number of server errors in a row, while a later tick is answered, that make a tick a dead letter.

With the runtime's backoff they take most of a minute. A server that fails at random seldom gives so many.
"""


@lru_cache(maxsize=8)
def _failure_counts(scratch: Path) -> dict[int, int]:
    """Returns, by tick, how often in a row it failed while a later tick was answered.

    The counts are cached by the copy's scratch folder, so they survive when the node is reopened after a failure.
    """
    return {}


class TickRequester:
    def __init__(self, request: Request, context: Context) -> None:
        self._key_prefix = f"{context.pipeline_id}-{context.node}"
        self._isolated_failures = _failure_counts(context.scratch)
        self._request = request
        self._headers = dict(request.headers)
        if request.body is not None and "content-type" not in map(str.lower, request.headers):
            self._headers["Content-Type"] = "application/json"
        self._client = Client(request)

    def close(self) -> None:
        self._client.close()

    def fetch_tick(self, cron: Cron, tick: int, now: int) -> Reply:
        """Returns the tick's successful, complete reply. Raises `Rejected` if this tick will never get one."""
        try:
            reply = self._fetch(cron, tick)
        except ServerError as error:
            count = self._isolated_failures.pop(tick, 0) + 1
            if not self._answers_a_later_tick(cron, tick, now):
                raise  # It may be an outage, which must not cost a tick. The count starts again.
            if count < _MAX_ISOLATED_FAILURES:
                self._isolated_failures[tick] = count
                raise
            reason = trn(
                "{error} for the tick of {time}, {count} time, while it answered later ones",
                "{error} for the tick of {time}, {count} times, while it answered later ones",
                count,
                error=error,
                time=cron.local(tick).isoformat(),
            )
            raise Rejected(reason) from None
        self._isolated_failures.pop(tick, None)
        return reply

    def _answers_a_later_tick(self, cron: Cron, tick: int, now: int) -> bool:
        """Requests the newest due tick, to tell a bad tick from an outage. Only a GET may be sent out of order."""
        request = self._request
        if request.method != "GET" or TICK not in request.url or (newest := cron.last(tick, now)) is None:
            return False
        try:
            self._fetch(cron, newest)
        except Failure:
            return False
        return True

    def _fetch(self, cron: Cron, tick: int) -> Reply:
        request = self._request
        time = cron.local(tick).isoformat()
        idempotency_key = f"{self._key_prefix}-{tick}"
        body = None if request.body is None else str(request.body).replace(TICK, time).encode()
        headers = self._headers | {"Idempotency-Key": idempotency_key}
        reply = self._client.run(
            self._client.request(request.method, self._url(time), headers, body, MAX_MESSAGE_BYTES)
        )
        if reply.is_server_error:
            raise ServerError(reply.summary)
        if failure := reply.failure():
            raise failure
        if reply.status in (404, 410) and TICK not in request.url:
            raise Misconfigured(tr("{reply}. Check request.url", reply=reply.summary))
        if not reply.ok:
            raise Rejected(tr("{reply} for the tick of {time}", reply=reply.summary, time=time))
        if not reply.whole and len(reply.body) < MAX_MESSAGE_BYTES:
            raise Unavailable(tr("the reply of {origin} broke off", origin=reply.origin))
        if not reply.whole:
            reason = tr(
                "the reply for the tick of {time} is over {limit:,} bytes; ask for less",
                time=time,
                limit=MAX_MESSAGE_BYTES,
            )
            raise Rejected(reason)
        return reply

    def check(self, time: str) -> str:
        """Tests the URL with `OPTIONS`, because the configured request may change something."""
        reply = self._client.run(self._client.request("OPTIONS", self._url(time), self._headers))
        if reply.status not in (405, 501) and (failure := reply.failure()):
            raise failure
        return tr("{reply} to OPTIONS", reply=reply.summary)

    def _url(self, time: str) -> URL:
        return URL(self._request.url.replace(TICK, quote(time, safe="")))
