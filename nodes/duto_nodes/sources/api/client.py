"""Requests one page of an API."""

import re

from yarl import URL

from duto_i18n import tr
from duto_nodes.connections.http.client import Client
from duto_nodes.connections.http.replies import Reply, ServerError
from duto_nodes.sources.api.page import Page
from duto_nodes.sources.api.settings import Api
from duto_runtime import Misconfigured, Unavailable

MAX_PAGE_BYTES = 128 * 1024 * 1024
_NO_SUCH_PAGE = (404, 416)
_NDJSON = re.compile(r"application/(x-)?(ndjson|jsonl)", re.IGNORECASE)


class ApiClient:
    """Fetches and parses pages. It connects when it is used, also after `close`."""

    def __init__(self, api: Api, records: str | None, encoding: str) -> None:
        self._api = api
        self._records = records
        self._encoding = encoding
        self._client: Client | None = None

    def url(self, since: str | None) -> URL:
        """Returns the URL that asks for the rows from this cursor on, without the parameters of paging."""
        api = self._api
        params = {name: str(each).lower() if isinstance(each, bool) else each for name, each in api.params.items()}
        params |= {api.since_param: since} if api.since_param and since else {}
        return URL(api.url).update_query(params)

    def fetch(self, url: URL, allow_missing: bool) -> Page | None:
        """Makes one attempt at a page. With `allow_missing`, a page that does not exist gives None."""
        reply = self._request(url)
        if allow_missing and reply.status in _NO_SUCH_PAGE:
            return None
        if not reply.ok:
            raise reply.failure() or Misconfigured(
                tr(
                    "{summary}. Check url and params, and that the API takes this batch_size and paging",
                    summary=reply.summary,
                )
            )
        # One line of NDJSON is also a JSON object, in which an array would be taken for the rows.
        records = self._records or ("." if _NDJSON.match(reply.headers.get("Content-Type", "")) else None)
        page = Page(self._utf8(reply.body), reply.headers.get("Link", ""), records)
        self._records = page.records
        return page

    def close(self) -> None:
        if self._client:
            self._client.close()
            self._client = None

    def _request(self, url: URL) -> Reply:
        self._client = self._client or Client(self._api)
        accept = {} if "accept" in map(str.lower, self._api.headers) else {"Accept": "application/json"}
        reply = self._client.run(self._client.request("GET", url, accept | self._api.headers, limit=MAX_PAGE_BYTES))
        if reply.is_server_error:
            raise ServerError(reply.summary)
        if isinstance(failure := reply.failure(), Unavailable):
            raise failure
        if len(reply.body) >= MAX_PAGE_BYTES:
            raise Misconfigured(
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
        try:
            text = body.decode(self._encoding)
            return body if self._encoding == "utf-8" else text.encode()
        except UnicodeError:
            raise Misconfigured(
                tr("the API's answer is not {encoding}. Set encoding, like latin-1", encoding=self._encoding)
            ) from None
