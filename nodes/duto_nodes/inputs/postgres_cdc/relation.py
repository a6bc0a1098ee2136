"""Turns the log's rows of one table into events."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter

from duto_nodes.connections.kafka import TIMESTAMP_HEADER
from duto_nodes.formats.changes import POSITION_HEADER, Op
from duto_nodes.inputs.cdc.events import EventBuilder, Page
from duto_nodes.inputs.postgres_cdc.layout import TableLayout
from duto_nodes.inputs.postgres_cdc.pgoutput import UNCHANGED, Row, Transaction
from duto_nodes.inputs.postgres_cdc.values import RowEncoder, ValueType

Change = tuple["Relation", Op, Row, Transaction, int]
"""One event to send. The number counts the transaction's messages from 1."""

_DELETE_STEP, _ROW_STEP, AFTER_EVENTS_STEP = range(3)
_op_and_transaction = itemgetter(1, 3)


def position_template(lsn: int, step: int) -> bytes:
    """Returns `duto-position`, to be filled in with a message's number. `step` orders the events of one message."""
    return b"%016x:%%012d:%d" % (lsn, step)


class Relation:
    """A table's columns as they were when a change was made. The catalog may have moved on since."""

    def __init__(self, logged: Mapping[str, ValueType], layout: TableLayout) -> None:
        """Takes the columns that the log has, which must include the layout's key."""
        self.oid = layout.oid
        self.width = len(logged)
        # Before PostgreSQL 18 the log has no generated columns, so they are read by key, like unchanged values.
        generated = [column.name for column in layout.columns if column.generated and column.name not in logged]
        self.unlogged: Row = [UNCHANGED] * len(generated)
        self.types = {**logged, **{name: layout.value_types[name] for name in generated}}
        self.names = list(self.types)
        self.key = [self.names.index(name) for name in layout.key.types]
        self.key_of = itemgetter(*self.key)

        unknown = logged.keys() - layout.types.keys() - set(layout.excluded)
        # A column that the catalog no longer has may be an excluded one, under its earlier name.
        withheld = {*layout.excluded, *(unknown if layout.entry.exclude else ())}
        self.withheld = [index for index, name in enumerate(self.names) if name in withheld]
        """The indexes of the columns that events leave out."""
        sent = {name: type_ for name, type_ in self.types.items() if name not in withheld}
        self.may_be_renamed = bool(unknown and layout.types.keys() - sent.keys())
        """Whether a column that events have may since have been renamed, without the node having seen its old name."""

        self._sent = [self.names.index(name) for name in sent]
        self._encoder = RowEncoder(sent, list(layout.key.types))
        source_types = {name: type_.source_type for name, type_ in sent.items()}
        self.events = EventBuilder(layout.entry.route, layout.name, source_types, layout.key)

    def add_events(self, page: Page, changes: Sequence[Change]) -> None:
        """Adds events for whole rows. Of a delete's row, only the key is used."""
        _, ops, rows, _, _ = zip(*changes, strict=True)
        all_columns = list(zip(*rows, strict=True))
        columns = [all_columns[index] for index in self._sent]
        keys, values = self._encoder.encode(columns)
        headers, delete = [], Op.DELETE
        for (op, transaction), run in groupby(changes, _op_and_transaction):
            shared = self.events.headers(op, [(TIMESTAMP_HEADER, b"%d" % transaction.millis)])
            position = position_template(transaction.lsn, _DELETE_STEP if op is delete else _ROW_STEP)
            headers += [[*shared, (POSITION_HEADER, position % change[4])] for change in run]
        rows_or_deletes = [None if op is delete else value for op, value in zip(ops, values, strict=True)]
        self.events.add_json(page, keys, rows_or_deletes, headers, self._encoder.json_nulls(columns))


def by_relation(changes: Sequence[Change]) -> dict[Relation, list[Change]]:
    """Groups changes. A table's relations follow each other in time, so each table's changes keep their order."""
    groups: dict[Relation, list[Change]] = defaultdict(list)
    for change in changes:
        groups[change[0]].append(change)
    return groups
