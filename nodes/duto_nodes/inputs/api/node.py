"""Runs `input.api`."""

from contextlib import closing
from pathlib import Path

from duto_i18n import join, tr, trn
from duto_nodes.connections.http.client import origin
from duto_nodes.inputs.api.config import ApiConfig
from duto_nodes.inputs.api.cursors import KINDS
from duto_nodes.inputs.api.poller import Poller
from duto_nodes.inputs.api.rows import PageRows
from duto_nodes.sources.api.client import ApiClient
from duto_nodes.sources.api.paging import Pager
from duto_runtime import Failure, Input, Read
from duto_runtime.sdk.duration import seconds

_REQUESTS_PER_READ = 6
"""The most that a read may need: an OAuth2 token and its renewal, and the tries of `paging: auto`."""

_interrupted: dict[Path, Poller] = {}
"""By the copy's scratch folder, a poller whose request has failed, with all its earlier reads committed.

The next instance continues it. Otherwise an API that limits its rate would only ever be asked for its first pages.
"""


class ApiInput(Input[ApiConfig]):
    _poller: Poller | None = None

    def open(self) -> None:
        self._poller = _interrupted.pop(self.context.scratch, None) or Poller(self.config, self.context.checkpoints)

    def close(self) -> None:
        if self._poller:
            self._poller.client.close()

    def read(self) -> Read:
        assert self._poller is not None
        self.context.allow(_REQUESTS_PER_READ * seconds(self.config.timeout))
        try:
            return self._poller.read()
        except Failure:
            _interrupted[self.context.scratch] = self._poller
            raise

    def check(self) -> str:
        config = self.config
        with closing(ApiClient(config, config.records, config.encoding)) as client:
            url = client.url(None)
            page = Pager(config, url, client.fetch, self.context.warn).first
        rows = PageRows(page, 1, config, None)
        rows.require_fields()
        found = [
            trn(
                "{origin} answered with {count:,} row on its first page",
                "{origin} answered with {count:,} rows on its first page",
                len(rows.values),
                origin=origin(url),
            )
        ]
        if page.records:
            found.append(tr("the rows are at {path}", path=page.records))
        if rows.kind:
            found.append(tr("the cursor's kind is {kind}", kind=KINDS[rows.kind].label))
        if rows.problems:
            found.append(
                trn(
                    "{count:,} would be a dead letter ({reason})",
                    "{count:,} would be dead letters ({reason})",
                    len(rows.problems),
                    reason=rows.reason(min(rows.problems)),
                )
            )
        return join("; ", found)
