"""Reads a paged HTTP API."""

import time
from itertools import count
from typing import Any

import msgspec
from yarl import URL

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.bronze.readers.landed_files import LandedFile
from duto_medallion.bronze.sources.api_page import Page
from duto_medallion.bronze.sources.api_paging import Pager
from duto_medallion.bronze.sources.base import SourceReader
from duto_medallion.bronze.sources.landing import Landing
from duto_medallion.model.project import Bronze
from duto_medallion.state.context import Context
from duto_nodes.connections.http.client import Client
from duto_nodes.connections.http.replies import Reply
from duto_runtime import Unavailable

MAX_PAGE_BYTES = 128 * 1024 * 1024
_ATTEMPTS = 5
_FIRST_WAIT = 0.25
_NO_SUCH_PAGE = (404, 416)


class ApiReader(SourceReader):
    """Lands an API's pages.

    Its checkpoint has `reach`: the number of rows at the API's start that the next load will already have seen. They do
    not count towards `max_rows`. So the next load continues a capped one without trusting the order of the rows, or a
    position that may have shifted.
    """

    def __init__(
        self, task: Bronze, context: Context, checkpoint: dict[str, Any], since: str | None, stored_rows: int
    ) -> None:
        """`since` is the lowest cursor to request, and `stored_rows` is the number of rows that the table has."""
        super().__init__(task, context, checkpoint)
        assert task.source.api is not None
        self._api = api = task.source.api
        self._records = task.source.records
        rows_seen = checkpoint.get("reach", 0) if context.backfill is None else stored_rows
        self._row_limit = api.max_rows + rows_seen
        params = {name: str(each).lower() if isinstance(each, bool) else each for name, each in api.params.items()}
        params |= {api.since_param: since} if api.since_param and since else {}
        self._url = URL(api.url).update_query(params)
        self._client: Client | None = None

    def validate(self) -> int:
        self._client = Client(self._api)
        self._pager = pager = Pager(self._api, self._url, self._fetch, self._warn)
        rows = len(pager.first.rows)
        is_one_page = self._api.paging.type == "none" or pager.first_is_last
        expected = rows if is_one_page else (pager.total or self._row_limit)
        return pager.first.size * max(min(expected, self._row_limit), rows) // max(rows, 1)

    def land(self, landing: Landing) -> list[LandedFile]:
        name, rows = self._api.name or self._url.host or "api", 0
        landed: list[LandedFile] = []
        for page in self._pager.pages():
            if taken := page.rows[: self._row_limit - rows]:
                path = landing.path("_saas", name, f"chunk-{len(landed) + 1:04}.json")
                path.write_bytes(b"".join(msgspec.json.format(row, indent=-1) + b"\n" for row in taken))
                landed.append(LandedFile(path, name, "ndjson"))
                rows += len(taken)
            if len(taken) < len(page.rows):
                self.is_complete = False
                fix = (
                    tr("The next run goes further") if self._task.incremental else tr("Raise max_rows, or set a cursor")
                )
                self._warn(
                    tr(
                        "the load reached max_rows, {limit:,}, and the API has more. {fix}",
                        limit=self._api.max_rows,
                        fix=fix,
                    )
                )
                break
        # After a complete load the cursor advances, and an API that filters by it then starts at the new rows.
        next_load_starts_later = self.is_complete and self._api.since_param
        self.checkpoint = {"reach": 0 if next_load_starts_later else rows}
        return landed

    def close(self) -> None:
        if self._client:
            self._client.close()

    def _fetch(self, url: URL, allow_missing: bool) -> Page | None:
        reply = self._request_with_retries(url)
        if allow_missing and reply.status in _NO_SUCH_PAGE:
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

    def _request_with_retries(self, url: URL) -> Reply:
        for attempt in count(1):
            try:
                return self._request(url)
            except Unavailable as error:
                if attempt == _ATTEMPTS:
                    raise MedallionError(
                        tr("{error}, in {attempts} attempts", error=error, attempts=_ATTEMPTS)
                    ) from None
                time.sleep(max(error.retry_after, _FIRST_WAIT * 2 ** (attempt - 1)))
        raise AssertionError

    def _request(self, url: URL) -> Reply:
        assert self._client is not None
        accept = {} if "accept" in map(str.lower, self._api.headers) else {"Accept": "application/json"}
        reply = self._client.run(self._client.request("GET", url, accept | self._api.headers, limit=MAX_PAGE_BYTES))
        if isinstance(failure := reply.failure(), Unavailable):
            raise failure
        if len(reply.body) >= MAX_PAGE_BYTES:
            raise MedallionError(
                tr(
                    "a page from {origin} has over {limit} MiB. Lower batch_size",
                    origin=reply.origin,
                    limit=MAX_PAGE_BYTES >> 20,
                )
            )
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
