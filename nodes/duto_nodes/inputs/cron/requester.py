"""The HTTP request of a tick."""

from functools import lru_cache
from pathlib import Path
from urllib.parse import quote

from yarl import URL

from duto_i18n import tr
from duto_nodes.connections.http.client import Client
from duto_nodes.connections.http.replies import Reply
from duto_nodes.inputs.cron.config import TICK, Request
from duto_runtime import MAX_MESSAGE_BYTES, Context, Misconfigured, Rejected, Unavailable
from duto_runtime.sdk.cron import Cron
from duto_runtime.sdk.errors import Failure

_FAILURES_ALONE = 10
"""With the runtime's backoff they take most of a minute, and a server that fails at random seldom gives so many."""


@lru_cache(maxsize=8)
def _failed_alone(scratch: Path) -> dict[int, int]:
    """By tick, how often in a row it has failed while a later one was answered. It lasts as long as the copy."""
    return {}


class ServerError(Unavailable):
    """A failure that may be about this tick alone."""


class Caller:
    def __init__(self, request: Request, context: Context) -> None:
        self._node = f"{context.pipeline_id}-{context.node}"
        self._failed_alone = _failed_alone(context.scratch)
        self._request = request
        self._headers = dict(request.headers)
        if request.body is not None and "content-type" not in map(str.lower, request.headers):
            self._headers["Content-Type"] = "application/json"
        self._client = Client(request)

    def close(self) -> None:
        self._client.close()

    def fetch_tick(self, cron: Cron, tick: int, now: int) -> Reply:
        """A successful, whole reply. Raises `Rejected` if this tick can have none."""
        try:
            reply = self._fetch(cron, tick)
        except ServerError as error:
            count = self._failed_alone.pop(tick, 0) + 1
            if not self._answers_a_later_tick(cron, tick, now):
                raise
            if count < _FAILURES_ALONE:
                self._failed_alone[tick] = count
                raise
            time = cron.local(tick).isoformat()
            raise Rejected(
                tr(
                    "{error} for the tick of {time}, {count} times, while it answered later ones",
                    error=error,
                    time=time,
                    count=count,
                )
            ) from None
        self._failed_alone.pop(tick, None)
        return reply

    def _answers_a_later_tick(self, cron: Cron, tick: int, now: int) -> bool:
        """This tells a bad tick from an outage. Only a GET may be made ahead of its turn."""
        request = self._request
        if request.method != "GET" or TICK not in request.url or (newest := cron.last(tick, now)) is None:
            return False
        try:
            self._fetch(cron, newest)
        except Failure:
            return False
        return True

    def _fetch(self, cron: Cron, tick: int) -> Reply:
        request, time, identity = self._request, cron.local(tick).isoformat(), f"{self._node}-{tick}"
        body = None if request.body is None else str(request.body).replace(TICK, time).encode()
        headers = self._headers | {"Idempotency-Key": identity}
        reply = self._client.run(
            self._client.request(request.method, self._url(time), headers, body, MAX_MESSAGE_BYTES)
        )
        if reply.is_server_error:
            raise ServerError(reply.summary)
        if failure := reply.failure():
            raise failure
        if reply.status in (404, 410) and TICK not in request.url:
            raise Misconfigured(tr("{summary}. Check request.url", summary=reply.summary))
        if not reply.ok:
            raise Rejected(tr("{summary} for the tick of {time}", summary=reply.summary, time=time))
        if not reply.whole and len(reply.body) < MAX_MESSAGE_BYTES:
            raise Unavailable(tr("the reply of {origin} broke off", origin=reply.origin))
        if not reply.whole:
            raise Rejected(
                tr(
                    "the reply for the tick of {time} is over {max_message_bytes:,} bytes; ask for less",
                    time=time,
                    max_message_bytes=MAX_MESSAGE_BYTES,
                )
            )
        return reply

    def check(self, time: str) -> str:
        """Asks with `OPTIONS`, since the request itself may change something."""
        reply = self._client.run(self._client.request("OPTIONS", self._url(time), self._headers))
        if reply.status not in (405, 501) and (failure := reply.failure()):
            raise failure
        return tr("{summary} to OPTIONS", summary=reply.summary)

    def _url(self, time: str) -> URL:
        return URL(self._request.url.replace(TICK, quote(time, safe="")))
