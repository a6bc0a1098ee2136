"""A paged HTTP API."""

import time
from itertools import count
from typing import Any

import msgspec
from yarl import URL

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.bronze.readers.parsing import Landed
from duto_medallion.bronze.sources.landing import Landing
from duto_medallion.bronze.sources.origin import Origin
from duto_medallion.bronze.sources.pages import Page
from duto_medallion.bronze.sources.paging import Pager
from duto_medallion.model.project import Bronze
from duto_medallion.state.context import Context
from duto_nodes.connections.http.client import Client
from duto_nodes.connections.http.replies import Reply
from duto_runtime import Unavailable

MAX_PAGE_BYTES = 128 * 1024 * 1024
_ATTEMPTS = 5
_FIRST_WAIT = 0.25
_NO_SUCH_PAGE = (404, 416)


class ApiPages(Origin):
    """Its memory has `reach`: how many rows at the API's beginning the next load will have seen before.

    They do not count towards `max_rows`. So a load that was capped is carried on without trusting the order of the
    rows, or a place among them that may have shifted.
    """

    def __init__(self, task: Bronze, context: Context, memory: dict[str, Any], since: str | None, held: int) -> None:
        """`since` is the least cursor that is wanted, and `held` the rows that the table has."""
        super().__init__(task, context, memory)
        assert task.source.api is not None
        self._api = api = task.source.api
        self._records = task.source.records
        self._most = api.max_rows + (memory.get("reach", 0) if context.backfill is None else held)
        params = {name: str(each).lower() if isinstance(each, bool) else each for name, each in api.params.items()}
        params |= {api.since_param: since} if api.since_param and since else {}
        self._url = URL(api.url).update_query(params)
        self._client: Client | None = None

    def validate(self) -> int:
        self._client = Client(self._api)
        self._pager = pager = Pager(self._api, self._url, self._fetch, self._warn)
        rows = len(pager.first.rows)
        expected = rows if self._api.paging.type == "none" or pager.said_last else pager.total or self._most
        return pager.first.size * max(min(expected, self._most), rows) // max(rows, 1)

    def land(self, landing: Landing) -> list[Landed]:
        name, rows = self._api.name or self._url.host or "api", 0
        landed: list[Landed] = []
        for page in self._pager.pages():
            if taken := page.rows[: self._most - rows]:
                path = landing.path("_saas", name, f"chunk-{len(landed) + 1:04}.json")
                path.write_bytes(b"".join(msgspec.json.format(row, indent=-1) + b"\n" for row in taken))
                landed.append(Landed(path, name, "ndjson"))
                rows += len(taken)
            if len(taken) < len(page.rows):
                self.whole = False
                rest = (
                    tr("The next run goes further") if self._task.incremental else tr("Raise max_rows, or set a cursor")
                )
                self._warn(
                    tr(
                        "the load reached max_rows, {max_rows:,}, and the API has more. {rest}",
                        max_rows=self._api.max_rows,
                        rest=rest,
                    )
                )
                break
        self.memory = {"reach": 0 if self.whole and self._api.since_param else rows}
        return landed

    def close(self) -> None:
        if self._client:
            self._client.close()

    def _fetch(self, url: URL, may_be_absent: bool) -> Page | None:
        reply = self._get(url)
        if may_be_absent and reply.status in _NO_SUCH_PAGE:
            return None
        if not reply.ok:
            raise reply.failure() or MedallionError(
                tr(
                    "{summary}. Check url and params, and that the API takes this batch_size and paging",
                    summary=reply.summary,
                )
            )
        page = Page(self._utf8(reply.body), reply.headers.get("Link", ""), self._records)
        self._records = page.records
        return page

    def _get(self, url: URL) -> Reply:
        for attempt in count(1):
            try:
                return self._once(url)
            except Unavailable as error:
                if attempt == _ATTEMPTS:
                    raise MedallionError(
                        tr("{error}, in {attempts} attempts", error=error, attempts=_ATTEMPTS)
                    ) from None
                time.sleep(max(error.retry_after, _FIRST_WAIT * 2 ** (attempt - 1)))
        raise AssertionError

    def _once(self, url: URL) -> Reply:
        assert self._client is not None
        accept = {} if "accept" in map(str.lower, self._api.headers) else {"Accept": "application/json"}
        reply = self._client.run(self._client.request("GET", url, accept | self._api.headers, limit=MAX_PAGE_BYTES))
        if isinstance(failure := reply.failure(), Unavailable):
            raise failure
        if len(reply.body) >= MAX_PAGE_BYTES:
            raise MedallionError(f"a page from {reply.origin} has over {MAX_PAGE_BYTES >> 20} MiB. Lower batch_size")
        if not reply.whole:
            raise Unavailable(
                tr(
                    "the answer of {origin} broke off, or took over {timeout}",
                    origin=reply.origin,
                    timeout=self._api.timeout,
                )
            )
        return reply

    def _utf8(self, body: bytes) -> bytes:
        encoding = self._task.source.encoding
        try:
            return body.decode(encoding).encode()
        except UnicodeError:
            raise MedallionError(
                tr("the API's answer is not {encoding}. Set encoding, like latin-1", encoding=encoding)
            ) from None
