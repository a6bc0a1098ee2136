"""Walking an API's pages to their end. A short page is never taken for the last: servers cap their size."""

import hashlib
from collections.abc import Callable, Generator, Iterator
from itertools import count
from typing import Any

from yarl import URL

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.bronze.sources.pages import Page
from duto_medallion.model.sources import Api
from duto_nodes.connections.http.client import origin

Fetch = Callable[[URL, bool], Page | None]
"""With the flag set, an answer of "there is no such page" gives None, and is no failure."""

_LINKS = ("next", "next_url", "next_link", "next_page", "next_page_url", "@odata.nextLink")
_CURSORS = {
    "cursor": ("next_cursor",),
    "page_token": ("next_page_token",),
}
_MOST_EMPTY_PAGES = 1000


class Pager:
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
        self._seen: set[bytes] = set()
        self._rows = 0
        first = fetch(self._url, False)
        assert first is not None
        self.first = self._last = first
        self.total = next((each for each in first.told("total", "total_count", "total_items") if _is_count(each)), None)
        """The rows that the API says it has."""

    @property
    def said_last(self) -> bool:
        """Whether the first page says that it is the only one."""
        nothing_next = any(each in (None, "") for each in self.first.told(*_LINKS, "next_cursor"))
        return nothing_next or self._has_more(self.first) is False

    def pages(self) -> Iterator[Page]:
        self._is_new(self.first)
        yield self.first
        match self._kind():
            case "link" | "cursor" as kind:
                yield from self._chain(kind)
            case "offset" | "page" as kind:
                self._check_ended((yield from self._counted(kind, self._param, self._start + 1)), self._param)
            case "auto":
                yield from self._guessed()
        if self._has_more(self._last) and self._last.rows:
            raise MedallionError(
                tr("the API says that it has more rows, and gives none. Set paging to its way of paging")
            )
        if self.total is not None and self._rows < self.total:
            self._warn(
                tr(
                    "the API says that it has {total:,} rows, and gave {rows:,}. Check paging",
                    total=self.total,
                    rows=self._rows,
                )
            )

    def _kind(self) -> str:
        if self._paging.type != "auto":
            return self._paging.type
        return "link" if self._link(self.first) else "cursor" if self._cursor(self.first) else "auto"

    def _guessed(self) -> Iterator[Page]:
        """By offset, or else by page. Page 1 is the first or the second, as the server counts."""
        if self.said_last:
            return
        for kind, number in (("offset", 0), ("page", 1), ("page", 2)):
            ended = yield from self._counted(kind, kind, number)
            if ended or self._last is not self.first:
                self._check_ended(ended, kind)
                return
        if any(self.first.told(*_LINKS, "next_token", "continuation_token")):
            raise MedallionError(tr("the API names a next page in a way of its own. Set paging's type, param and next"))
        if self._rows != self.total:
            self._warn(
                tr(
                    "the API ignores offset and page, so its first {rows:,} rows were taken for all. If it "
                    "has more, set paging; if not, set paging: none",
                    rows=self._rows,
                )
            )

    def _counted(self, kind: str, param: str, page_number: int) -> Generator[Page, None, bool]:
        """Returns false if it stopped at a repeated page."""
        for number in count(page_number):
            if not self._last.rows or self._has_more(self._last) is False:
                break
            place = self._start + self._rows if kind == "offset" else number
            if (page := self._fetch(with_param(self._url, param, place), True)) is None:
                break
            if (self._last is self.first and _mostly_shared(page, self.first)) or not self._is_new(page):
                return False
            yield page
        return True

    def _check_ended(self, ended: bool, param: str) -> None:
        if not ended and self._rows != self.total:
            self._warn(
                tr(
                    "the API repeated a page, so the load stopped at {rows:,} rows. If it has more, it "
                    "ignores the parameter {param}: set paging.param",
                    rows=self._rows,
                    param=param,
                )
            )

    def _chain(self, kind: str) -> Iterator[Page]:
        url, asked, empty = self._url, {self._url}, 0
        while self._has_more(self._last) is not False and (following := self._following(kind, url)):
            if following in asked and not self._last.rows:
                return
            page = None if following in asked else self._fetch(following, False)
            empty = 0 if page and page.rows else empty + 1
            if page is None or not self._is_new(page) or empty > _MOST_EMPTY_PAGES:
                raise MedallionError(
                    tr(
                        "the API's pages go round in a circle after {rows:,} rows. Check paging's param and next",
                        rows=self._rows,
                    )
                )
            asked.add(url := following)
            yield page
        if len(asked) == 1 and self._rows not in (0, self.total) and not self._knows_its_end(kind):
            self._warn(f"the API's answer has no {self._paging.next or kind}, so one page was read. Check paging.next")

    def _knows_its_end(self, kind: str) -> bool:
        """Of a first page with none after it. A lone page has no `Link` header."""
        if self._paging.next:
            return self.first.has(self._paging.next) or self.said_last
        return self.said_last or (kind == "link" and self._rows < self._batch_size)

    def _following(self, kind: str, url: URL) -> URL | None:
        if kind == "cursor":
            cursor = self._cursor(self._last)
            return None if cursor is None else with_param(self._url, *cursor)
        if (link := self._link(self._last)) is None:
            return None
        target = url.join(URL(link, encoded=link.isascii() and " " not in link)).with_fragment(None)
        if origin(target) != origin(url):
            raise MedallionError(
                f"the API's next page is at {origin(target)}, and Duto sends nothing on from {origin(url)} to another "
                "origin. If you trust that one, put it in url"
            )
        return target.with_user(None)

    def _link(self, page: Page) -> str | None:
        named = self._paging.next
        for told in [page.at(named)] if named else [page.link, *page.told(*_LINKS)]:
            link = told.get("href") if isinstance(told, dict) else told
            is_link = isinstance(link, str) and link.startswith(("http://", "https://", "/", "?"))
            if is_link or (link and isinstance(link, str) and (self._paging.type == "link" or link == page.link)):
                return str(link)
        return None

    def _cursor(self, page: Page) -> tuple[str, Any] | None:
        """The parameter, and its value."""
        if named := self._paging.next:
            found = [(self._param, page.at(named))]
        else:
            found = [(param, each) for param, names in _CURSORS.items() for each in page.told(*names)]
            found += [(self._param, each) for each in page.told("next", "cursor") if self._paging.type == "cursor"]
        usable = ((param, each) for param, each in found if each and isinstance(each, str | int))
        return next(((self._paging.param or param, each) for param, each in usable), None)

    def _has_more(self, page: Page) -> bool | None:
        return next((each for each in page.told("has_more", "has_next", "has_next_page") if type(each) is bool), None)

    def _is_new(self, page: Page) -> bool:
        """Counts the page, unless its rows are those of an earlier one."""
        digest = hashlib.sha256(b"\n".join(page.rows)).digest()
        if page.rows and digest in self._seen:
            return False
        self._seen.add(digest)
        self._rows += len(page.rows)
        self._last = page
        return True


def with_param(url: URL, name: str, value: str | int) -> URL:
    return url.update_query({name: value})


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _mostly_shared(page: Page, first: Page) -> bool:
    """A server that ignores paging may have gained or changed a row between two requests."""
    rows = set(map(bytes, page.rows))
    return 2 * len(rows.intersection(map(bytes, first.rows))) > len(rows)
