"""Following one table: its snapshot, its changes, its capture instances, and gaps between them."""

import time

import msgspec
from msgspec.structs import replace

from duto_i18n import tr
from duto_nodes.connections.sqlserver.session import Locked
from duto_nodes.inputs.sqlserver_cdc.capture import Horizon
from duto_nodes.inputs.sqlserver_cdc.catalog import Catalog, Instance
from duto_nodes.inputs.sqlserver_cdc.checkpoint import Checkpoint, Snapshot, shifted
from duto_nodes.inputs.sqlserver_cdc.config import CdcConfig, TableSettings
from duto_nodes.inputs.sqlserver_cdc.events import Page
from duto_nodes.inputs.sqlserver_cdc.keys import outline, require_same, spelling
from duto_nodes.inputs.sqlserver_cdc.layout import Layout
from duto_nodes.inputs.sqlserver_cdc.pages import Pages
from duto_nodes.inputs.sqlserver_cdc.topics import Topics, Vanished
from duto_runtime.sdk.errors import Misconfigured, Unavailable
from duto_runtime.sdk.node import Context

_REST_SECONDS = 5


class Table:
    """Each round calls `align` with what the database holds, and then `read` if the table is `due`."""

    _pages: Pages

    def __init__(
        self, settings: TableSettings, config: CdcConfig, context: Context, catalog: Catalog, topics: Topics
    ) -> None:
        self.name, self.route = settings.table, settings.route
        self.object_id = catalog.object_id(self.name)
        self._settings, self._config, self._catalog, self._topics = settings, config, catalog, topics
        self._log = context.log.bind(table=str(self.name))
        self._topic_id = context.topic_ids[self.route]
        self._source = f"{catalog.database}/{self.object_id}"
        self._instance: Instance | None = None
        self._switch: bytes | None = None
        self._vanished: Vanished | None = None
        self._locked_until: float | None = None
        self.warnings: list[str] = []
        stored = msgspec.convert(context.checkpoints.get(self.route), Checkpoint | None)
        self.at: Checkpoint | None = stored if stored and stored.topic_id == self._topic_id else None
        """Covers the pages that `read` has returned."""

    def close(self) -> None:
        if self._vanished:
            self._vanished.close()
            self._vanished = None

    def behind(self, horizon: Horizon) -> bool:
        at = self.at
        return at is None or at.snapshot is not None or (horizon.lsn or b"") >= bytes.fromhex(at.lsn)

    def due(self, horizon: Horizon) -> bool:
        """A table that was locked rests, as every other table waits while it waits for a lock."""
        return self.behind(horizon) and (self._locked_until is None or time.monotonic() >= self._locked_until)

    def align(self, instances: list[Instance], horizon: Horizon) -> None:
        """Choose the instance to read. `instances` must have been listed after the horizon was taken."""
        if not instances:
            raise self._catalog.unreadable(self.name)
        if not (started := [instance for instance in instances if instance.start]):
            return
        at = self.at
        if at is None or at.snapshot_number != self._settings.snapshot:
            self._begin(started[-1], horizon)
        elif gap := self._gap(at, started):
            self._recover(gap, started[-1], horizon)
        else:
            self._follow(at, started)

    def read(self, horizon: Horizon) -> Page:
        if self.at is None or self._instance is None:
            raise Unavailable(
                tr("waiting for the capture job to start on {name}. Check that it is running", name=self.name)
            )
        try:
            page, following = self._page(self.at, horizon)
        except Locked:
            self._rest()
            return Page()
        self._locked_until = None
        # Only now is it known that the page is whole: cleanup raises no error, and just leaves fewer rows.
        start, altered = self._catalog.bounds(self._instance)
        if start is None:
            raise Unavailable(
                tr("the capture instance {instance} went away while it was being read", instance=self._instance.name)
            )
        if start > bytes.fromhex(self.at.lsn) or altered != self._pages.layout.altered:
            self._use(self._instance)
            return Page()
        if self.at.snapshot and not following.snapshot:
            self._log.info(tr("snapshot complete"))
        self.at = self._proven(following, horizon)
        return page

    def _rest(self) -> None:
        if self._locked_until is None:
            self.warnings.append(
                tr(
                    "{name} was locked by a transaction. It is read when that ends, and the other tables go on",
                    name=self.name,
                )
            )
        self._locked_until = time.monotonic() + _REST_SECONDS

    def _page(self, at: Checkpoint, horizon: Horizon) -> tuple[Page, Checkpoint]:
        if at.snapshot and not at.snapshot.scanned:
            return self._pages.scan(at, at.snapshot)
        if at.snapshot:
            return self._sweep(at, at.snapshot)
        assert horizon.lsn is not None
        # The older instance is read strictly below the newer one's start, or to the end of the transaction in hand.
        last = max(shifted(self._switch, -1), bytes.fromhex(at.lsn)) if self._switch else horizon.lsn
        return self._pages.changes(at, min(last, horizon.lsn), horizon.zone)

    def _proven(self, at: Checkpoint, horizon: Horizon) -> Checkpoint:
        """With the commit by which to know this database again. A snapshot's pages need it too."""
        if horizon.lsn is None:
            return at
        return replace(at, seen=horizon.lsn.hex(), seen_time=self._catalog.commit_time(horizon.lsn))

    def _sweep(self, at: Checkpoint, snapshot: Snapshot) -> tuple[Page, Checkpoint]:
        if self._vanished is None:
            if not self._topics.settled(self.route):
                return Page(), at
            self._vanished = Vanished(self._topics, self.route, snapshot.ends)
        if (keys := self._vanished.take(self._config.page_rows)) is not None:
            return self._pages.deletes(at, keys), at
        self.close()
        return Page(), replace(at, snapshot=None)

    def _gap(self, at: Checkpoint, instances: list[Instance]) -> str | None:
        """Why the changes from the checkpoint on cannot all be read."""
        if at.source != self._source:
            return tr("it is no longer the table that was being read")
        start = min(instance.start for instance in instances if instance.start)
        if start > bytes.fromhex(at.lsn):
            kept = any(instance.identity == at.instance for instance in instances)
            cause = tr("cleanup removed them") if kept else tr("their capture instance was dropped")
            return f"{cause} before they were read (LSN {at.lsn} is next, and the oldest left is {start.hex()})"
        # A restore ends the connection, so once after connecting is enough.
        seen = bytes.fromhex(at.seen or "")
        if self._instance is None and seen >= start:
            committed = self._catalog.commit_time(seen)
            if committed is None or at.seen_time not in (None, committed):
                return tr(
                    "the database lacks the commit {seen}, which it once had, as after a restore or a failover",
                    seen=at.seen,
                )
        return None

    def _recover(self, gap: str, newest: Instance, horizon: Horizon) -> None:
        lost = tr("changes to {name} are missing: {gap}.", name=self.name, gap=gap)
        if self._config.on_gap == "stop":
            raise Misconfigured(
                f"{lost} To snapshot it again, set on_gap: snapshot, or give that table "
                f"snapshot: {self._settings.snapshot + 1}. To keep changes for a week: "
                "EXEC sys.sp_cdc_change_job @job_type = N'cleanup', @retention = 10080;"
            )
        self.warnings.append(tr("{lost} A new snapshot was begun", lost=lost))
        self._begin(newest, horizon)

    def _begin(self, instance: Instance, horizon: Horizon) -> None:
        """Changes will be read from before the scan began. A new instance may start beyond the horizon."""
        assert instance.start is not None
        self._switch = None
        self._use(instance)
        key, ends = self._pages.layout.key, self._topics.ends(self.route)
        # Under a new group suffix there is no checkpoint, but the topic is the same.
        if self.at is None and (sent := self._topics.sent_key(self.route, ends)):
            require_same(self.name, outline(sent.types), outline({column.name: column.source_type for column in key}))
            require_same(self.name, sent.spelling or spelling(key), spelling(key))
        at = Checkpoint(
            topic_id=self._topic_id,
            snapshot_number=self._settings.snapshot,
            source=self._source,
            instance=instance.identity,
            key=spelling(key),
            lsn=max(instance.start, shifted(horizon.lsn or bytes(10), 1)).hex(),
            snapshot=Snapshot(ends=ends),
        )
        self.at = self._proven(at, horizon)
        self._log.info(tr("snapshot begun"), instance=instance.name)

    def _follow(self, at: Checkpoint, instances: list[Instance]) -> None:
        whole = [instance for instance in instances if instance.start and instance.start <= bytes.fromhex(at.lsn)]
        same = [instance for instance in whole if instance.identity == at.instance]
        instance = same[0] if same and at.within else whole[-1]
        self._switch = None if instance is instances[-1] else instances[-1].start
        if self._instance is None or (self._instance.identity, self._instance.table) != (
            instance.identity,
            instance.table,
        ):
            self._use(instance)
        if instance.identity != at.instance:
            # A place inside a transaction means nothing in another instance, so that transaction is read again.
            self.at = replace(at, instance=instance.identity, within=None)
            self._log.info(tr("switched capture instance"), instance=instance.name)

    def _use(self, instance: Instance) -> None:
        self.close()
        layout = Layout(self._catalog, instance, self._settings.exclude)
        self._instance = instance
        self._pages = Pages(self._catalog.session, layout, self.route, self._config.page_rows)
        if self.at:
            require_same(self.name, self.at.key, spelling(layout.key))
        if columns := layout.miscaptured(self._catalog.collation):
            self.warnings.append(
                tr(
                    "text in {columns} of {name} may be captured wrongly outside ASCII: its collation is not "
                    "the database's. Use nvarchar, or the database's collation",
                    columns=", ".join(columns),
                    name=self.name,
                )
            )
