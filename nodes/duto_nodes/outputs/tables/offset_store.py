"""What the ledgers of all table Outputs share: whose turn it is, and the evidence that their offsets still hold."""

from collections.abc import Callable, Collection, Iterable

import msgspec
from msgspec.structs import replace

from duto_i18n import tr
from duto_nodes.outputs.tables.names import TableName, TableTemplate
from duto_runtime.sdk.errors import Fenced, Stuck
from duto_runtime.sdk.message import DEAD_LETTERS, Anchor, Anchors, Offsets, Partition
from duto_runtime.sdk.node import Context

Owner = tuple[int, int]
"""The generation and epoch of the copy that last took a ledger."""

_UNKNOWN_ID = 0
_OTHER_ID = -1


class LoadedTable(msgspec.Struct, frozen=True, array_like=True):
    name: TableName
    id: int = _UNKNOWN_ID
    """Changes when the table is dropped and made again."""
    foreign: bool = False
    """It holds rows that the node's topics never had, or have lost."""


class Evidence(msgspec.Struct, frozen=True):
    """A stored format, written with the offsets. Format 1 had none."""

    template: str
    tables: list[LoadedTable] = []
    anchors: list[tuple[Partition, Anchor]] = []
    ledger_id: int = _UNKNOWN_ID

    def is_foreign(self, template: str, table: TableName) -> bool:
        """For a table that has rows. One that the node has not loaded has them from elsewhere."""
        known = (each.foreign for each in self.tables if each.name == table and template == self.template)
        return next(known, True)


def require_newest(owner: Owner, context: Context, database: str, *, running: bool) -> None:
    """A higher owner is a newer copy, unless Kafka knows of none: then it is from before Duto was restored.

    If it has come while this copy was `running`, the Duto that it belongs to is alive.
    """
    if owner <= (context.generation, context.epoch):
        return
    if not context.holds_slot():
        raise Fenced(f"a newer copy (generation {owner[0]}, epoch {owner[1]}) has taken over in {database}")
    if running:
        raise Stuck(
            tr(
                "another Duto, which runs from a copy of this one's home, has taken over in {database}. Stop "
                "one of the two, and then pause and resume the node",
                database=database,
            )
        )


def begins_generation(stored: int | None, context: Context, ledger: str) -> bool:
    """Whether the node's generation starts now, given the one that the ledger has, if any.

    Otherwise the ledger's offsets hold under whichever generation they are: the destination or Duto was restored.
    """
    if stored is None:
        if context.has_delivered():
            context.confirm_loss(
                "offsets", tr("{ledger} no longer has this node's offsets, so its rows may be gone too", ledger=ledger)
            )
        return True
    if stored < context.generation:
        return not context.has_delivered()
    return stored > context.generation and context.reload


class LoadedTables:
    """The tables that hold what the offsets say was delivered. Changes are stored by the ledger's next commit."""

    def __init__(
        self,
        context: Context,
        template: str,
        identify: Callable[[TableName], int | None],
        has_rows: Callable[[TableName], bool],
    ) -> None:
        """`identify` gives a table's id, zero if it has none, and None if there is no such table."""
        self._context = context
        self._template = template
        self._is_fixed = TableTemplate(template).fixed is not None
        self._identify = identify
        self._has_rows = has_rows
        self._tables: dict[TableName, LoadedTable] = {}
        self._ledger_id = _UNKNOWN_ID
        self.anchors: Anchors = {}

    def restore(self, stored: Evidence, ledger_id: int = _UNKNOWN_ID) -> None:
        """A ledger that was made anew, as from a dump, holds only for tables that were made anew with it."""
        self.anchors, self._ledger_id = dict(stored.anchors), ledger_id
        self._tables = {table.name: table for table in stored.tables if stored.template == self._template}
        if stored.ledger_id not in (_UNKNOWN_ID, ledger_id):
            for name, table in self._tables.items():
                same = table.id != _UNKNOWN_ID and table.id == self._identify(name)
                self._tables[name] = replace(table, id=_OTHER_ID if same else _UNKNOWN_ID)

    def adopt(self, names: Iterable[TableName], *, foreign: bool = False) -> None:
        """Remember those of these that exist, as they are now."""
        for name in names:
            if (id := self._identify(name)) is not None:
                self._tables[name] = LoadedTable(name, id, foreign)

    def evidence(self, offsets: Offsets, stored: Offsets) -> Evidence:
        """To store with these offsets, which are added to those that are `stored`."""
        kept = (stored.keys() - offsets.keys()) | {DEAD_LETTERS}
        anchors = {at: anchor for at, anchor in self.anchors.items() if at in kept}
        self.anchors = anchors | self._context.anchors(offsets)
        return Evidence(self._template, list(self._tables.values()), sorted(self.anchors.items()), self._ledger_id)

    def verify(self) -> None:
        """A template's tables are checked only when a message is for them, since old ones may be dropped for good."""
        for name in list(self._tables) if self._is_fixed else ():
            self._require(name, self._identify(name))

    def before_loading(self, name: TableName, id: int | None) -> None:
        """Raises if the table is no longer the one that was loaded. `id` is as `identify` gives it."""
        if name in self._tables:
            self._require(name, id)
        else:
            # A table is found under several spellings of its name, and one that is gone under none.
            folded = str(name).casefold()
            for known in [each for each in self._tables if self._is_fixed or str(each).casefold() == folded]:
                self._require(known, self._identify(known))
        if id is not None and name not in self._tables:
            self._tables[name] = LoadedTable(name, id, foreign=self._has_rows(name))

    def after_loading(self, names: Iterable[TableName]) -> None:
        """Of those that the load may have created."""
        self.adopt(name for name in names if name not in self._tables)

    def reloading(self, except_for: Collection[TableName]) -> None:
        """A replay fills the tables again, so one that is gone or is another no longer stops the node."""
        for name in self._tables.keys() - except_for:
            if self._problem(name, self._identify(name)):
                del self._tables[name]

    def mark_foreign(self) -> None:
        self._tables = {name: replace(table, foreign=True) for name, table in self._tables.items()}

    def _require(self, name: TableName, id: int | None) -> None:
        if problem := self._problem(name, id):
            self._context.confirm_loss(
                str(name), tr("table {name}, which this node has loaded, {problem}", name=name, problem=problem)
            )
            del self._tables[name]

    def _problem(self, name: TableName, id: int | None) -> str | None:
        known = self._tables[name]
        if id is None:
            return tr("is gone")
        if known.id == _UNKNOWN_ID:
            self._tables[name] = replace(known, id=id)
        return None if known.id in (_UNKNOWN_ID, id) else tr("and its offsets were not made or restored together")
