"""Reads a table for `duto verify`, and tells how far the capture job and the Input have come."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import msgspec

from duto_nodes.connections.sqlserver.session import LockTimeout
from duto_nodes.inputs.cdc.comparison import CdcSide, to_source_page
from duto_nodes.inputs.cdc.config import Entry
from duto_nodes.inputs.cdc.events import EventBuilder
from duto_nodes.inputs.cdc.log_source import Rows
from duto_nodes.inputs.sqlserver_cdc.capture import MaxLsn
from duto_nodes.inputs.sqlserver_cdc.catalog import CaptureInstance, Catalog
from duto_nodes.inputs.sqlserver_cdc.checkpoint import Checkpoint
from duto_nodes.inputs.sqlserver_cdc.columns import key_of
from duto_nodes.inputs.sqlserver_cdc.layout import TableLayout
from duto_nodes.inputs.sqlserver_cdc.pages import PageReader
from duto_runtime.sdk.comparison import SourcePage
from duto_runtime.sdk.node import Context

_EMPTY_SCAN = timedelta(seconds=1)
"""How long a scan of the log that finds nothing is assumed to take at most."""


@dataclass
class _Watermark:
    """A time on the server's clock. No query can tell the LSN of a commit that has not been captured yet."""

    time: datetime
    lsn: bytes | None = None
    """Once the capture job has passed that time, an LSN that no earlier commit exceeds."""


class SqlServerSide(CdcSide):
    def __init__(self, catalog: Catalog, instance: CaptureInstance, entry: Entry, context: Context, limit: int) -> None:
        self._catalog = catalog
        layout = self._layout = TableLayout(catalog, instance, entry.exclude)
        self._pages = PageReader(catalog.session, layout, entry.route, limit)
        # A dropped column is sent as null, but the rows that have not changed since keep their values.
        types = {each.name: each.source_type for each in layout.table_columns if each.name not in layout.dropped}
        key = key_of(layout.key)
        super().__init__(entry, EventBuilder(entry.route, instance.table, types, key), key, context)

    def read_page(self, after: bytes | None, limit: int) -> SourcePage | None:
        try:
            return to_source_page(self._pages.read_rows(after.decode() if after else None, self.headers, limit))
        except LockTimeout:
            return None

    def read_keys(self, keys: Sequence[bytes]) -> SourcePage | None:
        try:
            page, count = self._pages.read_keys(keys, self.headers)
        except LockTimeout:
            return None
        return to_source_page(Rows(page, keys[count - 1].decode() if count < len(keys) else None))

    def watermark(self) -> _Watermark:
        return _Watermark(MaxLsn.of(self._catalog).now)

    def has_passed(self, checkpoints: Mapping[str, Any], watermark: _Watermark) -> bool:
        if watermark.lsn is None and self._has_captured(watermark.time):
            watermark.lsn = MaxLsn.of(self._catalog).lsn or b""
        next_lsn = msgspec.convert(checkpoints[self._entry.route], Checkpoint).lsn
        return watermark.lsn is not None and bytes.fromhex(next_lsn) > watermark.lsn

    def is_current(self, checkpoint: Any) -> bool:
        return msgspec.convert(checkpoint, Checkpoint).instance == self._layout.instance.identity

    def is_unchanged(self) -> bool:
        instance = self._layout.instance
        newest = self._catalog.instances().get(instance.source_id, [])[-1:]
        is_newest = [each.identity for each in newest] == [instance.identity]
        return is_newest and self._catalog.start_and_ddl_lsn(instance)[1] == self._layout.ddl_lsn

    def _has_captured(self, time: datetime) -> bool:
        """Says whether the capture job has read a commit from after this time, or has since found nothing to read."""
        session = self._catalog.session
        commits = session.rows("SELECT TOP (1) tran_end_time FROM cdc.lsn_time_mapping ORDER BY start_lsn DESC")
        empty_scans = session.rows_if_allowed(
            "SELECT MAX(end_time) FROM sys.dm_cdc_log_scan_sessions "
            "WHERE session_id > 0 AND error_count = 0 AND empty_scan_count > 0"
        )
        has_later_commit = any(commit and commit > time for (commit,) in commits)
        return has_later_commit or any(end and end > time + _EMPTY_SCAN for (end,) in empty_scans)
