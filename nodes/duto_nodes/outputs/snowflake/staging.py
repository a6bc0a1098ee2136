"""What is on its way to one table."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, partial

import pyarrow as pa

from duto_i18n import tr
from duto_nodes.connections.snowflake.session import quoted
from duto_nodes.outputs.snowflake.catalog import Table
from duto_nodes.outputs.snowflake.schema import Schema, plan
from duto_nodes.outputs.snowflake.values import fit
from duto_nodes.outputs.tables.batches import Messages
from duto_nodes.outputs.tables.columns import by_column, match_name, reject_stray_key
from duto_nodes.outputs.tables.config import TableConfig
from duto_nodes.outputs.tables.rows import ABSENT, RowReader, Rows
from duto_runtime.sdk.errors import Misconfigured, Rejected


class Load:
    """Turns messages into rows of the staging table, which all of a flush's tables share.

    There a row has its table's number `T`, its message's number `N`, `KEYED` unless it is appended, and `GONE` if it is
    a delete. The column in slot 3 has its text in `V3` and, where some rows lack it, its presence in `H3`.
    """

    def __init__(self, number: int, table: Table, config: TableConfig, schema: Schema) -> None:
        self.number = number
        self.stored = self.planned = table
        self.slots: dict[str, int] = {}
        self.key: tuple[str, ...] = ()
        self.appends = self.puts = self.deletes = 0
        self._present: Counter[str] = Counter()
        self._config = config
        self._reader = RowReader(config)
        self._stored_digits = cache(partial(schema.stored_digits, table))
        self._obstacle = cache(partial(schema.obstacle, table))

    def is_partial(self, column: str) -> bool:
        return self._present[column] < self.appends + self.puts

    def lacking(self) -> list[str]:
        """The columns that a new row must have, and that some message leaves out."""
        needed = (each for each in self.planned.columns.values() if each.required and not each.generated)
        return [each.name for each in needed if not each.default and self.is_partial(each.name)]

    def stage(self, chunk: Messages, numbers: Sequence[int]) -> pa.RecordBatch | None:
        """Take all of the messages, or none and raise `Rejected`."""
        rows = self._reader.read(chunk)
        if not self.planned.columns and not (rows := rows.from_first_put()).count:
            return None
        rows = by_column(rows, self.planned.columns, self.planned.column_name)
        if rows.key and self.planned.columns:
            self._check_key(rows.key)
        planned = plan(self.planned, rows, self._stored_digits, self._obstacle)
        columns = [column for column in planned.columns.values() if not column.generated]
        for column in columns:
            lacking = column.name not in rows.fields or rows.fields[column.name].partial
            if lacking and column.required and not column.default and not rows.key:
                raise Rejected(tr('column "{column}" is NOT NULL, and its field is missing', column=column.name))
        given = (each for each in columns if each.name in rows.fields)
        texts = {each.name: fit(rows.fields[each.name], each, key=each.name in rows.key) for each in given}
        self.planned = planned
        return self._accept(rows, texts, numbers[-rows.count :])

    def _accept(self, rows: Rows, texts: dict[str, pa.Array], numbers: Sequence[int]) -> pa.RecordBatch:
        arrays = {"T": pa.repeat(self.number, rows.count), "N": pa.array(numbers, pa.int64())}
        arrays["KEYED"] = pa.repeat(bool(rows.key), rows.count)
        if deletes := set(rows.deletes):
            arrays["GONE"] = pa.array([index in deletes for index in range(rows.count)])
        for name, array in texts.items():
            slot = self.slots.setdefault(name, len(self.slots))
            arrays[f"V{slot}"] = array
            present = rows.count - len(deletes)
            if rows.fields[name].partial:
                arrays[f"H{slot}"] = pa.array([value is not ABSENT for value in rows.fields[name].values])
                present = arrays[f"H{slot}"].true_count
            self._present[name] += present
        if rows.key:
            self.key = rows.key
            self.puts += rows.count - len(deletes)
            self.deletes += len(deletes)
        else:
            self.appends += rows.count
        return pa.record_batch(arrays)

    def _check_key(self, key: Sequence[str]) -> None:
        table = self.planned
        if self._config.key:
            require_key_columns(table, key)
            return
        reject_stray_key(key, table.name, table.columns, [set(table.key)] if table.key else [])
        if set(key) != set(table.key):
            raise Misconfigured(
                tr(
                    "the message's key ({key}) is not the primary key of table {table}. Name it in `key`, or "
                    "run: ALTER TABLE {sql} ADD PRIMARY KEY ({names})",
                    key=", ".join(key),
                    table=table.name,
                    sql=table.sql,
                    names=", ".join(map(quoted, key)),
                )
            )


def require_key_columns(table: Table, key: Sequence[str]) -> None:
    for field in key:
        name = match_name(table.column_name(field), table.columns)
        if name is None or table.columns[name].generated:
            raise Misconfigured(
                tr(
                    'table {table} has no writable column "{field}" for the key ({key})',
                    table=table.name,
                    field=field,
                    key=", ".join(key),
                )
            )
