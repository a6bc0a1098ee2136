"""Runs one poll after another, and hands out their rows with the checkpoints that go with them."""

import hashlib
from collections import deque
from collections.abc import Mapping
from time import time as clock
from typing import Any

import msgspec
from yarl import URL

from duto_i18n import tr
from duto_nodes.connections.http.replies import ServerError
from duto_nodes.inputs.api.config import ApiConfig
from duto_nodes.inputs.api.last_sent import LastSent
from duto_nodes.inputs.api.poll import Poll
from duto_nodes.inputs.api.rows import Row
from duto_nodes.inputs.api.sent_rows import DIGESTS_PER_CHECKPOINT, SentRows
from duto_nodes.inputs.api.watermark import Progress
from duto_nodes.sources.api.client import ApiClient
from duto_runtime import Failure, Misconfigured, Read, Unavailable
from duto_runtime.sdk.duration import seconds
from duto_runtime.secrets.credentials import is_credential_name

CHECKPOINT = "progress"
_MAX_WAIT_SECONDS = 1.0
"""The longest sleep between reads. It is short, so that the node notices a clock change or a machine that wakes."""
_MAX_SERVER_ERRORS = 10
"""How often in a row a later page may fail with a 5xx before its token is taken to have expired."""


class Poller:
    """Each `read` relies on the last one having been committed. It may be called again after a `Failure`."""

    def __init__(self, config: ApiConfig, checkpoints: Mapping[str, Any]) -> None:
        self._config = config
        self.client = ApiClient(config, config.records, config.encoding)
        self._sent = SentRows(checkpoints)
        self._last_sent = LastSent(checkpoints)
        self._progress = Progress(_source_digest(config))
        self._changes: dict[str, Any] = {}
        self._warnings: list[str] = []
        self._shown: deque[str] = deque(maxlen=8)
        if (stored := checkpoints.get(CHECKPOINT)) and stored["source"] == self._progress.source:
            self._progress = msgspec.convert(stored, Progress)
        elif stored:
            self._changes = self._sent.clear() | self._last_sent.clear()
            self._warnings.append(tr("the API's address or cursor has changed, so it is read from the start"))
        self._poll: Poll | None = None
        self._pending: list[Row] | None = []
        """The rows of the current page that are still to send, or None after the last page."""
        self._allowance = config.max_rows
        self._failure: Failure | None = None
        self._server_errors = 0
        self._has_restarted = False
        self._blocked: Failure | None = None
        """The failure that ended the last poll, which the status shows until the next."""

    def read(self) -> Read:
        if (wait := self._seconds_to_next_poll()) > 0:
            if self._blocked:
                raise self._blocked.with_traceback(None)
            return Read(wait=min(wait, _MAX_WAIT_SECONDS))
        self._blocked = None
        self._fetch()
        if failure := self._failure:
            self._failure = None
            self._recover(failure)
            return Read()
        assert self._poll is not None
        rows = self._take(self._poll)
        changes, self._changes = self._changes, {}
        if rows:
            changes |= self._sent.store([row.digest for row in rows])
            changes |= self._last_sent.store([(row.identity, row.digest) for row in rows if row.identity])
        if changes:
            changes[CHECKPOINT] = msgspec.to_builtins(self._progress)
        return Read(
            [row.message for row in rows if row.problem is None],
            changes,
            [(row.message, row.problem) for row in rows if row.problem is not None],
            warning=self._new_warning(),
            ahead=self._fetch if rows else None,
        )

    def _seconds_to_next_poll(self) -> float:
        elapsed = clock() - self._progress.polled_at
        return seconds(self._config.poll) - elapsed if elapsed >= 0 else 0.0  # The clock may have been set back.

    def _fetch(self) -> None:
        """Gets the next page, unless the last is still being sent. A failure is kept for `read` to handle."""
        if self._pending == [] and self._failure is None:
            self._poll = self._poll or Poll(
                self._config, self.client, self._progress, self._sent, self._last_sent, self._warnings.append
            )
            try:
                self._pending = self._poll.next_rows()
                self._server_errors = 0
            except Failure as failure:
                self._failure = failure

    def _take(self, poll: Poll) -> list[Row]:
        """Returns the rows to send now. It ends the poll after its last page, and suspends it at `max_rows`."""
        if self._pending is None:
            self._changes |= poll.finish()
            self._poll, self._pending, self._has_restarted = None, [], False
            self._rest(poll.started_at)
            return []
        if self._pending and not self._allowance:
            self._warnings.append(
                tr(
                    "a poll reached max_rows, {limit:,}, and the API has more. The next poll goes further",
                    limit=self._config.max_rows,
                )
            )
            poll.was_interrupted = True
            self._rest(clock())
            return []
        count = min(self._allowance, DIGESTS_PER_CHECKPOINT)
        rows, self._pending = self._pending[:count], self._pending[count:]
        self._allowance -= len(rows)
        return rows

    def _rest(self, since: float) -> None:
        self._progress.polled_at, self._allowance = since, self._config.max_rows
        self._changes[CHECKPOINT] = msgspec.to_builtins(self._progress)

    def _recover(self, failure: Failure) -> None:
        """Raises the failure, or returns if the poll can begin again at once, with new page tokens."""
        poll = self._poll
        assert poll is not None
        self._server_errors = self._server_errors + 1 if isinstance(failure, ServerError) else 0
        if poll.pages == 0:
            self._poll = None
            raise failure
        if isinstance(failure, Unavailable) and self._server_errors < _MAX_SERVER_ERRORS:
            poll.was_interrupted = True
            raise failure
        self._sent.abandon_poll()
        self._poll, self._server_errors = None, 0
        is_in_vain = self._has_restarted and not poll.has_new_rows
        self._has_restarted = True
        if is_in_vain:
            # Every attempt reads all the earlier pages again, so the next one waits for its turn.
            self._progress.polled_at = clock()
            self._blocked = Misconfigured(tr("after page {page:,}: {error}", page=poll.pages, error=failure))
            raise self._blocked

    def _new_warning(self) -> str | None:
        """Returns the next warning, unless an earlier poll has given it."""
        while self._warnings:
            if (warning := self._warnings.pop(0)) not in self._shown:
                self._shown.append(warning)
                return warning
        return None


def _source_digest(config: ApiConfig) -> str:
    """Hashes the settings that decide which rows there are. New credentials or sizes do not make a new source."""
    url = URL(config.url).update_query({name: str(value) for name, value in config.params.items()})
    query = sorted((name, value) for name, value in url.query.items() if not is_credential_name(name))
    parts = [str(url.with_query(None)), query, config.records, config.encoding, config.cursor]
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:32]
