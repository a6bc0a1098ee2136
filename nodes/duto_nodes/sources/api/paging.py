"""Follows an API's pages to their end. A short page is never taken for the last, since servers cap the page size."""

import hashlib
from collections.abc import Callable, Generator
from itertools import count
from typing import Any, NamedTuple, TypeVar

from yarl import URL

from duto_i18n import tr
from duto_nodes.connections.http.client import origin
from duto_nodes.sources.api.page import Page
from duto_nodes.sources.api.settings import Api
from duto_runtime import Misconfigured

Fetch = Callable[[URL, bool], Page | None]
"""Fetches a page. With the flag set, a missing page gives None and is not a failure."""

_LINK_FIELDS = ("next", "next_url", "next_link", "next_page", "next_page_url", "@odata.nextLink")
_CURSOR_FIELDS = {
    "cursor": ("next_cursor",),
    "page_token": ("next_page_token",),
}
_MAX_EMPTY_PAGES = 1000


class _Request(NamedTuple):
    url: URL
    allow_missing: bool


T = TypeVar("T")
_Steps = Generator[_Request | Page, Page | None, T]
"""Yields each page to hand out, and each request to make. It is sent the answer to a request."""


class Pager:
    """Fetches the first page at once, and the rest through `next_page`."""

    def __init__(self, api: Api, url: URL, fetch: Fetch, warn: Callable[[str], None]) -> None:
        self._paging = paging = api.paging
        self._batch_size = api.batch_size
        self._fetch = fetch
        self._warn = warn
        self._param = paging.param or paging.type
        self._start = int(paging.type == "page") if paging.start is None else paging.start
        if paging.size_param and paging.type != "none" and paging.size_param not in url.query:
            url = with_param(url, paging.size_param, api.batch_size)
        self._url = with_param(url, self._param, self._start) if paging.type in ("offset", "page") else url
        self._page_digests: set[bytes] = set()
        self._row_count = 0
        first = fetch(self._url, False)
        assert first is not None
        self.first = self._last = first
        self.total = next(
            (each for each in first.metadata("total", "total_count", "total_items") if _is_count(each)), None
        )
        """The number of rows that the API says it has."""
        self._steps = self._all_pages()
        self._step: _Request | Page | None = None

    @property
    def first_is_last(self) -> bool:
        """Whether the first page says that it is the only one."""
        nothing_next = any(each in (None, "") for each in self.first.metadata(*_LINK_FIELDS, "next_cursor"))
        return nothing_next or self._has_more(self.first) is False

    def next_page(self) -> Page | None:
        """Returns the next page, or None after the last. After `Unavailable`, another call repeats the request."""
        try:
            while not isinstance(step := self._step, Page):
                self._step = self._steps.send(self._fetch(*step) if step else None)
        except StopIteration:
            step = None
        self._step = None
        return step

    def _all_pages(self) -> _Steps[None]:
        self._accept(self.first)
        yield self.first
        match self._kind():
            case "link" | "cursor" as kind:
                yield from self._linked_pages(kind)
            case "offset" | "page" as kind:
                self._warn_if_repeated(
                    (yield from self._numbered_pages(kind, self._param, self._start + 1)), self._param
                )
            case "auto":
                yield from self._try_offset_then_page()
        if self._has_more(self._last) and self._last.rows:
            raise Misconfigured(
                tr("the API says that it has more rows, and gives none. Set paging to its way of paging")
            )
        if self.total is not None and self._row_count < self.total:
            self._warn(
                tr(
                    "the API says that it has {total:,} rows, and gave {rows:,}. Check paging",
                    total=self.total,
                    rows=self._row_count,
                )
            )

    def _kind(self) -> str:
        if self._paging.type != "auto":
            return self._paging.type
        if self._link(self.first):
            return "link"
        return "cursor" if self._cursor(self.first) else "auto"

    def _try_offset_then_page(self) -> _Steps[None]:
        """Tries paging by offset, and then by page number. Page 1 may be the first or the second, so both are tried."""
        if self.first_is_last:
            return
        for kind, number in (("offset", 0), ("page", 1), ("page", 2)):
            ended = yield from self._numbered_pages(kind, kind, number)
            if ended or self._last is not self.first:
                self._warn_if_repeated(ended, kind)
                return
        if any(self.first.metadata(*_LINK_FIELDS, "next_token", "continuation_token")):
            raise Misconfigured(tr("the API names a next page in a way of its own. Set paging's type, param and next"))
        if self._row_count != self.total:
            self._warn(
                tr(
                    "the API ignores offset and page, so its first {rows:,} rows were taken for all. If it "
                    "has more, set paging; if not, set paging: none",
                    rows=self._row_count,
                )
            )

    def _numbered_pages(self, kind: str, param: str, page_number: int) -> _Steps[bool]:
        """Yields pages by offset or number. It returns false if it stopped at a repeated page."""
        for number in count(page_number):
            if not self._last.rows or self._has_more(self._last) is False:
                break
            position = self._start + self._row_count if kind == "offset" else number
            if (page := (yield _Request(with_param(self._url, param, position), True))) is None:
                break
            ignores_paging = self._last is self.first and _mostly_repeats(page, self.first)
            if ignores_paging or not self._accept(page):
                return False
            yield page
        return True

    def _warn_if_repeated(self, ended: bool, param: str) -> None:
        if not ended and self._row_count != self.total:
            self._warn(
                tr(
                    "the API repeated a page, so the load stopped at {rows:,} rows. If it has more, it "
                    "ignores the parameter {param}: set paging.param",
                    rows=self._row_count,
                    param=param,
                )
            )

    def _linked_pages(self, kind: str) -> _Steps[None]:
        """Yields the pages that each page's link or cursor leads to, and fails if they form a loop."""
        url, requested, empty = self._url, {self._url}, 0
        while self._has_more(self._last) is not False and (next_url := self._next_url(kind, url)):
            if next_url in requested and not self._last.rows:
                return
            page = None if next_url in requested else (yield _Request(next_url, False))
            empty = 0 if page and page.rows else empty + 1
            if page is None or not self._accept(page) or empty > _MAX_EMPTY_PAGES:
                raise Misconfigured(
                    tr(
                        "the API's pages go round in a circle after {rows:,} rows. Check paging's param and next",
                        rows=self._row_count,
                    )
                )
            url = next_url
            requested.add(url)
            yield page
        if len(requested) == 1 and self._row_count not in (0, self.total) and not self._is_clearly_only_page(kind):
            self._warn(
                tr(
                    "the API's answer has no {field}, so one page was read. Check paging.next",
                    field=self._paging.next or kind,
                )
            )

    def _is_clearly_only_page(self, kind: str) -> bool:
        """Says whether a first page with no successor is really the only one. A lone page has no `Link` header."""
        if self._paging.next:
            return self.first.has(self._paging.next) or self.first_is_last
        return self.first_is_last or (kind == "link" and self._row_count < self._batch_size)

    def _next_url(self, kind: str, url: URL) -> URL | None:
        if kind == "cursor":
            cursor = self._cursor(self._last)
            return None if cursor is None else with_param(self._url, *cursor)
        if (link := self._link(self._last)) is None:
            return None
        target = url.join(URL(link, encoded=link.isascii() and " " not in link)).with_fragment(None)
        if origin(target) != origin(url):
            raise Misconfigured(
                tr(
                    "the API's next page is at {target}, and Duto sends nothing on from {origin} to another origin. "
                    "If you trust that one, put it in url",
                    target=origin(target),
                    origin=origin(url),
                )
            )
        return target.with_user(None)

    def _link(self, page: Page) -> str | None:
        path = self._paging.next
        for candidate in [page.at(path)] if path else [page.link, *page.metadata(*_LINK_FIELDS)]:
            link = candidate.get("href") if isinstance(candidate, dict) else candidate
            is_link = isinstance(link, str) and link.startswith(("http://", "https://", "/", "?"))
            if is_link or (link and isinstance(link, str) and (self._paging.type == "link" or link == page.link)):
                return str(link)
        return None

    def _cursor(self, page: Page) -> tuple[str, Any] | None:
        """Returns the query parameter for the next page, and its value."""
        if path := self._paging.next:
            candidates = [(self._param, page.at(path))]
        else:
            candidates = [(param, each) for param, names in _CURSOR_FIELDS.items() for each in page.metadata(*names)]
            candidates += [
                (self._param, each) for each in page.metadata("next", "cursor") if self._paging.type == "cursor"
            ]
        usable = ((param, each) for param, each in candidates if each and isinstance(each, str | int))
        return next(((self._paging.param or param, each) for param, each in usable), None)

    def _has_more(self, page: Page) -> bool | None:
        return next(
            (each for each in page.metadata("has_more", "has_next", "has_next_page") if type(each) is bool), None
        )

    def _accept(self, page: Page) -> bool:
        """Counts a page and makes it the last one. It returns false if an earlier page had the same rows."""
        digest = hashlib.sha256(b"\n".join(page.rows)).digest()
        if page.rows and digest in self._page_digests:
            return False
        self._page_digests.add(digest)
        self._row_count += len(page.rows)
        self._last = page
        return True


def with_param(url: URL, name: str, value: str | int) -> URL:
    return url.update_query({name: value})


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _mostly_repeats(page: Page, first: Page) -> bool:
    """Says whether most rows are on the first page too. A server that ignores paging may still change a few rows."""
    rows = set(map(bytes, page.rows))
    return 2 * len(rows.intersection(map(bytes, first.rows))) > len(rows)
