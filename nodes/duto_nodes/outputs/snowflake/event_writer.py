"""Moves the staged rows of upserts with `version` or `children` into their tables.

A message takes several statements here, and Snowflake has no savepoints. So when one of them fails, the whole
transaction is rolled back, and the messages before the failure are loaded again.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

from snowflake.connector import errors

from duto_i18n import tr
from duto_nodes.connections.snowflake.session import Session, is_row_error
from duto_nodes.outputs.snowflake.catalog import STAGING_TABLE, Table
from duto_nodes.outputs.snowflake.events import EventLoad
from duto_nodes.outputs.snowflake.offset_store import OffsetStore
from duto_nodes.outputs.snowflake.staging import Spool
from duto_nodes.outputs.snowflake.statements import (
    delete_statement,
    insert_items_statement,
    load_statements,
    record_deletes_statement,
    versions_query,
)
from duto_nodes.outputs.tables.batches import load_or_reject
from duto_nodes.outputs.tables.versions import Event, Verdicts, judge_events
from duto_runtime.sdk.errors import Unavailable

# The versions of a range of messages are compared in memory, and their column may hold whole documents.
_RANGE_MESSAGES = 50_000
_RANGE_BYTES = 32 * 1024 * 1024
_LIST_ITEMS = 2000
"""The most values that one statement lists, which keeps its text within Snowflake's limit."""


class EventWriter:
    """Writes one flush, inside the offset store's transaction."""

    def __init__(
        self,
        session: Session,
        offset_store: OffsetStore,
        spool: Spool,
        attempt: Callable[[Table, Callable[[], None]], None],
    ) -> None:
        """`attempt` runs the statements for a table, and raises `Rejected` if a row makes one fail."""
        self._session = session
        self._offset_store = offset_store
        self._attempt = attempt
        self._count = spool.count
        self._range_size = max(min(_RANGE_MESSAGES, spool.count * _RANGE_BYTES // max(spool.size, 1)), 1)
        self._loaded_until: dict[EventLoad, int] = {}
        self._reasons: dict[int, str] = {}

    def write(self, load: EventLoad) -> dict[int, str]:
        """Loads a parent table and its related tables. Returns the flush's rejections so far, by message number."""
        load_or_reject(self._count, partial(self._try_range, load), self._reasons.__setitem__, self._range_size)
        return self._reasons

    def _try_range(self, load: EventLoad, start: int, stop: int) -> None:
        def load_or_undo() -> None:
            try:
                self._load_range(load, start, stop)
            except errors.DatabaseError as error:
                if is_row_error(error):
                    self._start_again()
                raise

        self._attempt(load.planned, load_or_undo)
        self._loaded_until[load] = stop

    def _start_again(self) -> None:
        self._offset_store.restart()
        self._unstage(self._reasons)
        try:
            for load, end in self._loaded_until.items():
                for start in range(0, end, self._range_size):
                    self._load_range(load, start, min(start + self._range_size, end))
        except errors.DatabaseError as error:
            if not is_row_error(error):
                raise
            raise Unavailable(tr("a table was changed by another session; loading its rows again")) from None

    def _load_range(self, load: EventLoad, start: int, stop: int) -> None:
        verdicts = Verdicts()
        if load.deleted:
            verdicts = self._judge(load, start, stop)
            self._unstage([*verdicts.stale, *verdicts.refused])
            for deletes in _in_lists(verdicts.deleted.items()):
                self._session.run(record_deletes_statement(load, deletes))
        children = [child for child in load.children.values() if child.deletes]
        # Items that a later message replaces go in before the delete, so that the table still refuses a bad one.
        statements = [insert_items_statement(each, start, stop, replaced=True) for each in children if each.appends]
        statements += [delete_statement(each, start, stop) for each in children]
        statements += load_statements(load, start, stop)
        statements += [insert_items_statement(each, start, stop, replaced=False) for each in children if each.appends]
        for statement in statements:
            self._session.run(statement)
        self._reasons |= verdicts.refused

    def _judge(self, load: EventLoad, start: int, stop: int) -> Verdicts:
        field = load.version_field()
        if field.column not in load.planned.columns:
            return Verdicts()  # All the rows are deletes, and no stored row has a version.
        _, rows = self._session.fetch_with_columns(versions_query(load, field.column, start, stop))
        events = (
            Event(int(number), int(key), field.read_stored(sent), None if stored is None else str(stored), deleted)
            for number, key, sent, stored, deleted in rows
        )
        return judge_events(events, field, load.reread if self._offset_store.tables.is_kept(load.stored.name) else ())

    def _unstage(self, numbers: Collection[int]) -> None:
        """Removes these messages' rows, and their items, from the staging table."""
        for part in _in_lists(numbers):
            self._session.run(f"DELETE FROM {STAGING_TABLE} WHERE N IN ({', '.join(map(str, part))})")


def _in_lists(values: Collection[Any]) -> Iterator[Sequence[Any]]:
    items = list(values)
    return (items[start : start + _LIST_ITEMS] for start in range(0, len(items), _LIST_ITEMS))
