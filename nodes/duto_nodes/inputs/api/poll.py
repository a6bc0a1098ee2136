"""Walks once over an API's pages, and selects the rows to send."""

from collections import Counter
from collections.abc import Callable, Sequence
from hashlib import sha256
from time import time as clock

from duto_i18n import tr
from duto_nodes.inputs.api.config import ApiConfig
from duto_nodes.inputs.api.last_sent import LastSent
from duto_nodes.inputs.api.rows import PageRows, Row
from duto_nodes.inputs.api.sent_rows import DIGEST_BYTES, SentRows
from duto_nodes.inputs.api.watermark import Progress, Watermark
from duto_nodes.sources.api.client import ApiClient
from duto_nodes.sources.api.paging import Pager
from duto_runtime import Misconfigured

MAX_POLL_ROWS = 3_000_000
"""The most rows that one poll may have at or above the watermark, since each takes memory."""


class Poll:
    def __init__(
        self,
        config: ApiConfig,
        client: ApiClient,
        progress: Progress,
        sent: SentRows,
        last_sent: LastSent,
        warn: Callable[[str], None],
    ) -> None:
        self._config = config
        self._client = client
        self._progress = progress
        self._sent = sent
        self._last_sent = last_sent
        self._follows_unfinished_poll = last_sent.begin_poll()
        self._warn = warn
        self._watermark = Watermark(progress, config.cursor, config.since_param)
        self._pager: Pager | None = None
        self._twins: Counter[bytes] = Counter()
        self._pages_with_rows = 0
        self._may_be_cut = False
        """Whether paging may have ended before the last row."""
        self._has_changed_tie = False
        """Whether a new row has the greatest cursor of the last poll, and so may have replaced a row of that poll."""
        self.started_at = clock()
        self.pages = 0
        self.has_new_rows = False
        self.was_interrupted = False
        """Whether it has waited between two pages, so that its page token may have expired."""

    def next_rows(self) -> list[Row] | None:
        """Fetches the next page, and returns its rows that were not sent before. It returns None after the last."""
        if self._pager is None:
            self.started_at = clock()
            url = self._client.url(self._watermark.since)
            self._pager = Pager(self._config, url, self._client.fetch, self._warn_of_paging)
        if (page := self._pager.next_page()) is None:
            return None
        rows = PageRows(page, self.pages + 1, self._config, self._progress.kind)
        if self.pages == 0 and not self._progress.polled_at:
            rows.require_fields()
        if rows.kind == "text" and self._progress.kind is None:
            self._warn(tr("the cursor is neither a number nor a date, so it is compared as text. It must rise"))
        self._progress.kind = rows.kind
        self.pages += 1
        self._pages_with_rows += bool(page.rows)
        return self._select(rows)

    def finish(self) -> dict[str, str | None]:
        """Advances the watermark, and returns the checkpoints of the sent rows that change."""
        if self._progress.future:
            self._warn(tr("a row's cursor lies in the future. The row is sent, and does not move the watermark"))
        if changed_back := self._last_sent.changed_back(self._sent.this_poll):
            self._sent.this_poll.toggle(changed_back)  # The watermark stays, so the next poll sends them.
            return self._sent.end_poll(keep_missed=False) | self._last_sent.clear()
        # No row can shift within one response. And a row that was updated during the poll would have been new in it.
        is_one_response = self._pages_with_rows <= 1
        is_steady = (is_one_response or not self.has_new_rows) and not self.was_interrupted
        if not self._watermark.advance(is_steady=is_steady, may_be_cut=self._may_be_cut):
            self._sent.abandon_poll()
            return {}
        # A row that is missing may only have shifted. But if it has changed without a higher cursor, it can change
        # back, and must then be sent again.
        can_change_back = self._has_changed_tie or not self._config.cursor
        return self._sent.end_poll(keep_missed=not is_steady and not can_change_back) | self._last_sent.clear()

    def _select(self, rows: PageRows) -> list[Row]:
        self._watermark.note(rows.cursors, rows.cursor_texts)
        indexes: Sequence[int] = range(len(rows.values))
        values = rows.values
        if (lowest := self._watermark.value) is not None:
            indexes = [index for index, cursor in enumerate(rows.cursors) if cursor is None or cursor >= lowest]
            values = [values[index] for index in indexes]
        self._require_room(len(values))
        digests = self._digests(values)
        if len(unsent := self._sent.unsent(digests)) < len(digests):
            if self._follows_unfinished_poll:
                for at in set(range(len(digests))).difference(unsent):
                    self._last_sent.note_skipped(rows.identity(indexes[at]), digests[at])
            indexes, digests = [indexes[at] for at in unsent], [digests[at] for at in unsent]
        self.has_new_rows |= bool(indexes)
        if (tie := self._watermark.earlier_greatest) is not None:
            self._has_changed_tie |= any(rows.cursors[index] == tie for index in indexes)
        selected = rows.rows(indexes, digests)
        if self._config.key and self._sent.has_earlier_rows:
            for index, row in zip(indexes, selected, strict=True):
                row.identity = None if row.problem else rows.identity(index)
        return selected

    def _digests(self, rows: list[bytes]) -> list[bytes]:
        """Returns a digest for each row. Equal rows are numbered, so that each is sent.

        With a key, a row that equals one of an earlier page is taken for that row, which has shifted.
        """
        digests = [sha256(row).digest()[:DIGEST_BYTES] for row in rows]
        if self._config.key:
            if len(set(digests)) == len(digests):
                return digests
            self._twins.clear()
        earlier_pages = () if self._config.key else self._sent.this_poll
        this_page = set()
        for index, digest in enumerate(digests):
            if digest in this_page or digest in earlier_pages:
                self._twins[digest] += 1
                digests[index] = sha256(b"%d" % self._twins[digest] + digest).digest()[:DIGEST_BYTES]
            this_page.add(digest)
        return digests

    def _require_room(self, rows: int) -> None:
        if self._sent.this_poll.size + rows > MAX_POLL_ROWS:
            raise Misconfigured(
                tr(
                    "a poll has over {limit:,} rows, which is more than Duto can keep track of. Ask for fewer in "
                    "params, like one range of dates at a time",
                    limit=MAX_POLL_ROWS,
                )
            )

    def _warn_of_paging(self, warning: str) -> None:
        self._may_be_cut = True
        self._warn(warning)
