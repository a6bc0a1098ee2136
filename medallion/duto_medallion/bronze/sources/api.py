"""Reads a paged HTTP API."""

import time
from itertools import count
from typing import Any

import msgspec
from yarl import URL

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.bronze.readers.landed_files import LandedFile
from duto_medallion.bronze.sources.base import SourceReader
from duto_medallion.bronze.sources.landing import Landing
from duto_medallion.model.project import Bronze
from duto_medallion.state.context import Context
from duto_nodes.sources.api.client import ApiClient
from duto_nodes.sources.api.page import Page
from duto_nodes.sources.api.paging import Pager
from duto_runtime import Unavailable

_ATTEMPTS = 5
_FIRST_WAIT = 0.25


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
        rows_seen = checkpoint.get("reach", 0) if context.backfill is None else stored_rows
        self._row_limit = api.max_rows + rows_seen
        self._client = ApiClient(api, task.source.records, task.source.encoding)
        self._url = self._client.url(since)

    def validate(self) -> int:
        self._pager = pager = Pager(self._api, self._url, self._fetch, self._warn)
        rows = len(pager.first.rows)
        is_one_page = self._api.paging.type == "none" or pager.first_is_last
        expected = rows if is_one_page else (pager.total or self._row_limit)
        return pager.first.size * max(min(expected, self._row_limit), rows) // max(rows, 1)

    def land(self, landing: Landing) -> list[LandedFile]:
        name, rows = self._api.name or self._url.host or "api", 0
        landed: list[LandedFile] = []
        while page := self._pager.next_page():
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
        self._client.close()

    def _fetch(self, url: URL, allow_missing: bool) -> Page | None:
        for attempt in count(1):
            try:
                return self._client.fetch(url, allow_missing)
            except Unavailable as error:
                if attempt == _ATTEMPTS:
                    raise MedallionError(
                        tr("{error}, in {attempts} attempts", error=error, attempts=_ATTEMPTS)
                    ) from None
                time.sleep(max(error.retry_after, _FIRST_WAIT * 2 ** (attempt - 1)))
        raise AssertionError
