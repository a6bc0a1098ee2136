"""Reads one table: its snapshot, then its changes. It switches capture instances, and detects gaps in the changes."""

import time

import msgspec
from msgspec.structs import replace

from duto_i18n import tr
from duto_nodes.connections.sqlserver.session import LockTimeout
from duto_nodes.formats.changes import Op
from duto_nodes.inputs.cdc.config import CdcConfig, Entry
from duto_nodes.inputs.cdc.events import Page
from duto_nodes.inputs.cdc.keys import require_same_key
from duto_nodes.inputs.cdc.repairs import with_deletes
from duto_nodes.inputs.cdc.table import Snapshot, Table
from duto_nodes.inputs.cdc.topics import OutputTopics
from duto_nodes.inputs.sqlserver_cdc.capture import MaxLsn
from duto_nodes.inputs.sqlserver_cdc.catalog import CaptureInstance, Catalog
from duto_nodes.inputs.sqlserver_cdc.checkpoint import Checkpoint, add_to_lsn
from duto_nodes.inputs.sqlserver_cdc.columns import key_of
from duto_nodes.inputs.sqlserver_cdc.layout import TableLayout
from duto_nodes.inputs.sqlserver_cdc.pages import PageReader, snapshot_position
from duto_runtime.sdk.errors import Unavailable
from duto_runtime.sdk.node import Context

_KEEP_CHANGES = tr(
    "To keep changes for a week: {sql}",
    sql="EXEC sys.sp_cdc_change_job @job_type = N'cleanup', @retention = 10080;",  # verbatim
)
_LOCK_BACKOFF_SECONDS = 5


class TableReader(Table[Checkpoint]):
    """Reads one table. Each round calls `select_instance`, and then `read` if the table `is_due`."""

    _pages: PageReader

    def __init__(
        self, entry: Entry, config: CdcConfig, context: Context, catalog: Catalog, topics: OutputTopics, stored: object
    ) -> None:
        super().__init__(entry, config, context, topics, msgspec.convert(stored, Checkpoint | None))
        self.object_id = catalog.object_id(self.name)
        self._catalog = catalog
        self._source = f"{catalog.database}/{self.object_id}"
        self._instance: CaptureInstance | None = None
        self._next_instance_start: bytes | None = None
        """The start LSN of the newer capture instance, while the older one is still being read."""
        self._locked_until: float | None = None

    def is_behind(self, max_lsn: MaxLsn) -> bool:
        checkpoint = self.checkpoint
        if checkpoint is None or checkpoint.snapshot is not None:
            return True
        return (max_lsn.lsn or b"") >= bytes.fromhex(checkpoint.lsn)

    def is_due(self, max_lsn: MaxLsn) -> bool:
        """Says whether to read now.

        A locked table backs off, because all other tables wait while it waits for a lock.
        """
        return self.is_behind(max_lsn) and (self._locked_until is None or time.monotonic() >= self._locked_until)

    def select_instance(self, instances: list[CaptureInstance], max_lsn: MaxLsn) -> None:
        """Chooses the capture instance to read, and begins a snapshot if one is needed.

        `instances` must have been listed after `max_lsn` was read.
        """
        if not instances:
            raise self._catalog.unreadable_error(self.name)
        if not (started := [instance for instance in instances if instance.start]):
            return
        checkpoint = self.checkpoint
        if checkpoint is None or self.is_snapshot_requested:
            self._begin_snapshot(started[-1], max_lsn)
        elif gap := self._find_gap(checkpoint, started):
            self.allow_gap(gap, _KEEP_CHANGES)
            self._begin_snapshot(started[-1], max_lsn)
        else:
            self._continue_from(checkpoint, started)

    def read(self, max_lsn: MaxLsn) -> Page:
        if self.checkpoint is None or self._instance is None:
            raise Unavailable(
                tr("waiting for the capture job to start on {table}. Check that it is running", table=self.name)
            )
        try:
            page, next_checkpoint = self._read_page(self.checkpoint, max_lsn)
        except LockTimeout:
            self._back_off()
            return Page()
        self._locked_until = None
        # The page is verified after it is read, because cleanup raises no error and only leaves fewer rows.
        start, ddl_lsn = self._catalog.start_and_ddl_lsn(self._instance)
        if start is None:
            raise Unavailable(
                tr("the capture instance {instance} went away while it was being read", instance=self._instance.name)
            )
        may_lack_rows = start > bytes.fromhex(self.checkpoint.lsn)
        has_schema_changed = ddl_lsn != self._pages.layout.ddl_lsn
        if may_lack_rows or has_schema_changed:
            # The page is dropped and the checkpoint stays. The next round reads it again, or reports the gap.
            self._open_instance(self._instance)
            return Page()
        if self.checkpoint.snapshot and not next_checkpoint.snapshot:
            self._log.info("snapshot complete")  # verbatim
        self.checkpoint = self._with_max_lsn(next_checkpoint, max_lsn)
        return page

    def read_again(self, keys: list[bytes]) -> tuple[Page, int]:
        """Returns a row or a delete for the first of these keys, and their number. It is 0 if they must wait.

        Like a snapshot's rows, they may be newer than changes that are still to be read, which end with the same rows.
        """
        is_locked = self._locked_until is not None and time.monotonic() < self._locked_until
        if self.checkpoint is None or self.checkpoint.snapshot or self._instance is None or is_locked:
            return Page(), 0
        events, position = self._pages.snapshot_events, snapshot_position(self.checkpoint)
        try:
            found, count = self._pages.read_keys(keys, events.headers(Op.SNAPSHOT, position))
        except LockTimeout:
            self._back_off()
            return Page(), 0
        if self._catalog.start_and_ddl_lsn(self._instance)[1] != self._pages.layout.ddl_lsn:
            self._open_instance(self._instance)
            return Page(), 0
        return with_deletes(found, keys[:count], events, position), count

    def _back_off(self) -> None:
        if self._locked_until is None:
            self.warnings.append(
                tr(
                    "{table} was locked by a transaction. It is read when that ends, and the other tables continue",
                    table=self.name,
                )
            )
        self._locked_until = time.monotonic() + _LOCK_BACKOFF_SECONDS

    def _read_page(self, checkpoint: Checkpoint, max_lsn: MaxLsn) -> tuple[Page, Checkpoint]:
        if checkpoint.snapshot and not checkpoint.snapshot.scanned:
            return self._pages.read_snapshot(checkpoint, checkpoint.snapshot)
        if checkpoint.snapshot:
            return self._delete_stale_keys(checkpoint, checkpoint.snapshot)
        assert max_lsn.lsn is not None
        until = max_lsn.lsn
        if self._next_instance_start:
            # The older instance is read up to just before the newer one's start, or to the end of the current commit.
            last_of_instance = max(add_to_lsn(self._next_instance_start, -1), bytes.fromhex(checkpoint.lsn))
            until = min(last_of_instance, until)
        return self._pages.read_changes(checkpoint, until, max_lsn.zone)

    def _with_max_lsn(self, checkpoint: Checkpoint, max_lsn: MaxLsn) -> Checkpoint:
        """Adds the commit that later shows whether the database was restored. A snapshot's checkpoints need it too."""
        if max_lsn.lsn is None:
            return checkpoint
        return replace(checkpoint, max_lsn=max_lsn.lsn.hex(), max_lsn_time=self._catalog.commit_time(max_lsn.lsn))

    def _delete_stale_keys(self, checkpoint: Checkpoint, snapshot: Snapshot) -> tuple[Page, Checkpoint]:
        """Runs one step of a snapshot's second phase, which deletes the keys that the scan did not find."""
        page = self.delete_stale_keys(self._pages.snapshot_events, snapshot_position(checkpoint), snapshot.end_offsets)
        return (Page(), replace(checkpoint, snapshot=None)) if page is None else (page, checkpoint)

    def _find_gap(self, checkpoint: Checkpoint, instances: list[CaptureInstance]) -> str | None:
        """Returns why the changes from the checkpoint on cannot all be read, or None if they can."""
        if checkpoint.source != self._source:
            return tr("it is no longer the table that was being read")
        oldest_lsn = min(instance.start for instance in instances if instance.start)
        if oldest_lsn > bytes.fromhex(checkpoint.lsn):
            if any(instance.identity == checkpoint.instance for instance in instances):
                cause = tr("cleanup removed them before they were read")
            else:
                cause = tr("their capture instance was dropped before they were read")
            return tr(
                "{cause} (LSN {next_lsn} is next, and the oldest left is {oldest_lsn})",
                cause=cause,
                next_lsn=checkpoint.lsn,
                oldest_lsn=oldest_lsn.hex(),
            )
        known_lsn = bytes.fromhex(checkpoint.max_lsn or "")
        # A restore ends the connection, so it is enough to look for one after connecting.
        has_just_connected = self._instance is None
        # A commit that is older than every change may be missing only because of cleanup.
        must_be_retained = known_lsn >= oldest_lsn
        if has_just_connected and must_be_retained:
            commit_time = self._catalog.commit_time(known_lsn)
            is_missing = commit_time is None
            is_another_commit = checkpoint.max_lsn_time not in (None, commit_time)
            if is_missing or is_another_commit:
                return tr(
                    "the database lacks the commit {lsn}, which it once had, as after a restore or a failover",
                    lsn=checkpoint.max_lsn,
                )
        return None

    def _begin_snapshot(self, instance: CaptureInstance, max_lsn: MaxLsn) -> None:
        """Begins a snapshot, after which changes are read from before its scan began.

        That is just after `max_lsn`, or from the instance's start if the instance is so new that it starts later.
        """
        assert instance.start is not None
        self._next_instance_start = None
        self._open_instance(instance)
        key = key_of(self._pages.layout.key)
        checkpoint = Checkpoint(
            topic_id=self.topic_id,
            snapshot_number=self.entry.snapshot,
            source=self._source,
            instance=instance.identity,
            key=key.signature,
            lsn=max(instance.start, add_to_lsn(max_lsn.lsn or bytes(10), 1)).hex(),
            snapshot=self.new_snapshot(key),
        )
        self.checkpoint = self._with_max_lsn(checkpoint, max_lsn)

    def _continue_from(self, checkpoint: Checkpoint, instances: list[CaptureInstance]) -> None:
        """Chooses the newest instance that has every change from the checkpoint on.

        A transaction that has been read in part is finished in the same instance, if that one still has it.
        """
        lsn = bytes.fromhex(checkpoint.lsn)
        complete = [instance for instance in instances if instance.start and instance.start <= lsn]
        current = [instance for instance in complete if instance.identity == checkpoint.instance]
        is_inside_transaction = checkpoint.last_row is not None
        instance = current[0] if current and is_inside_transaction else complete[-1]
        self._next_instance_start = None if instance is instances[-1] else instances[-1].start
        opened = self._instance
        # A table that was renamed keeps its instance, but needs new queries.
        if opened is None or opened.identity != instance.identity or opened.table != instance.table:
            self._open_instance(instance)
        if instance.identity != checkpoint.instance:
            # A position inside a transaction means nothing in another instance, so that transaction is read again.
            self.checkpoint = replace(checkpoint, instance=instance.identity, last_row=None)
            self._log.info("switched capture instance", instance=instance.name)  # verbatim

    def _open_instance(self, instance: CaptureInstance) -> None:
        self.close()
        layout = TableLayout(self._catalog, instance, self.entry.exclude)
        self._instance = instance
        self._pages = PageReader(self._catalog.session, layout, self.route, self._config.page_rows)
        if self.checkpoint:
            require_same_key(self.name, self.checkpoint.key, key_of(layout.key).signature)
        if columns := layout.columns_with_other_collation(self._catalog.collation):
            self.warnings.append(
                tr(
                    "text in {columns} of {table} may be captured wrongly outside ASCII: its collation is not "
                    "the database's. Use nvarchar, or the database's collation",
                    columns=", ".join(columns),
                    table=self.name,
                )
            )
