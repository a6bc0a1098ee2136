"""Turns the log's rows of one table into events."""

from collections.abc import Sequence
from operator import itemgetter

from duto_nodes.connections.kafka import TIMESTAMP_HEADER
from duto_nodes.formats.changes import POSITION_HEADER, Op
from duto_nodes.inputs.cdc.events import EventBuilder, Page
from duto_nodes.inputs.cdc.keys import Key
from duto_nodes.inputs.postgres_cdc.layout import TableLayout
from duto_nodes.inputs.postgres_cdc.pgoutput import UNCHANGED, RelationColumn, Row, Transaction
from duto_nodes.inputs.postgres_cdc.types import Types
from duto_nodes.inputs.postgres_cdc.values import RowEncoder

Change = tuple["Relation", Op, Row, Transaction, int]
"""One event to send. The number counts the transaction's messages from 1."""

POSITION = b"%016x:%016x:%d"
"""Holds a commit's LSN, the number of a message in its transaction, and the order among that message's events."""
_DELETE_STEP, _ROW_STEP, AFTER_EVENTS_STEP = range(3)


class Relation:
    """A table's columns as they were when a change was made. The catalog may have moved on since."""

    def __init__(self, columns: Sequence[RelationColumn], layout: TableLayout, types: Types) -> None:
        self.layout = layout
        self.width = len(columns)
        logged = {column.name: types.get(column.type_oid, column.modifier) for column in columns}
        # Before PostgreSQL 18 the log has no generated columns, so they are read by key, like unchanged values.
        generated = [column.name for column in layout.columns if column.generated and column.name not in logged]
        self.unlogged: Row = [UNCHANGED] * len(generated)
        self.types = logged | {name: layout.value_types[name] for name in generated}
        self.names = list(self.types)

        unknown = logged.keys() - layout.types.keys() - set(layout.excluded)
        # A column that the catalog no longer has may be an excluded one, under its earlier name.
        withheld = {*layout.excluded, *(unknown if layout.entry.exclude else ())}
        sent = {name: type_ for name, type_ in self.types.items() if name not in withheld}
        self.sent = [self.names.index(name) for name in sent]
        """The indexes of the columns that events have."""
        self._withheld = [index for index, name in enumerate(self.names) if name in withheld]
        self.may_be_renamed = bool(unknown and layout.types.keys() - sent.keys())
        """Whether a column that events have may since have been renamed, without the node having seen its old name."""

        identity = {column.name for column in columns if column.is_identity}
        key = Key.of({name: sent[name].source_type for name in layout.key.types if name in identity and name in sent})
        self.has_key = key.signature == layout.key.signature
        if self.has_key:
            self.key = [self.names.index(name) for name in key.types]
            self.key_of = itemgetter(*self.key)
            source_types = {name: type_.source_type for name, type_ in sent.items()}
            self.events = EventBuilder(layout.entry.route, layout.name, source_types, key)
            self._encoder = RowEncoder(sent, list(key.types))

    def is_partial(self, row: Row) -> bool:
        """Says whether the row lacks a value that its event needs. It clears the columns that the event leaves out."""
        for index in self._withheld:
            row[index] = None
        return UNCHANGED in row

    def add_events(self, page: Page, changes: Sequence[Change]) -> None:
        """Adds events for whole rows. Of a delete's row, only the key is used."""
        _, ops, rows, transactions, numbers = zip(*changes, strict=True)
        columns = list(zip(*rows, strict=True))
        columns = [columns[index] for index in self.sent]
        keys, values = self._encoder.encode(columns)
        common = {op: self.events.headers(op, []) for op in set(ops)}
        times = {each: (TIMESTAMP_HEADER, b"%d" % each.millis) for each in set(transactions)}
        delete = Op.DELETE
        headers = [
            [
                *common[op],
                (POSITION_HEADER, POSITION % (transaction[0], number, _DELETE_STEP if op is delete else _ROW_STEP)),
                times[transaction],
            ]
            for op, transaction, number in zip(ops, transactions, numbers, strict=True)
        ]
        rows_or_deletes = [None if op is delete else value for op, value in zip(ops, values, strict=True)]
        self.events.add_json(page, keys, rows_or_deletes, headers, self._encoder.json_nulls(columns))
