"""Fakes change data capture as Microsoft documents it. Each `sp_…` method is that procedure, and no job runs."""

from dataclasses import dataclass, replace
from datetime import datetime
from itertools import count

from tests.support.sqlserver.database import Column, Table, now
from tests.support.sqlserver.translation import quote
from tests.support.sqlserver.values import OLD_LOBS, ServerError, Type

_SYSTEM_TABLES = {
    "cdc.change_tables": "object_id int; source_object_id int; capture_instance nvarchar(128); role_name nvarchar(128)",
    "cdc.captured_columns": "object_id int; column_name nvarchar(128); column_id int; column_ordinal int; "
    "is_computed bit",
    "cdc.lsn_time_mapping": "start_lsn binary(10); tran_end_time datetime; tran_id varbinary(10)",
    "cdc.ddl_history": "source_object_id int; object_id int; ddl_command nvarchar(max); ddl_lsn binary(10)",
}
_LEADING = (
    "[__$start_lsn] binary(10); [__$end_lsn] binary(10); [__$seqval] binary(10); [__$operation] int; "
    "[__$update_mask] varbinary(128)"
)
_HELP = (
    "source_schema source_table capture_instance object_id source_object_id start_lsn role_name index_name create_date"
)


def _columns(text):
    return [Column.parse(part, id) for id, part in enumerate(text.split(";"), 1)]


@dataclass
class Instance:
    name: str
    source: Table
    changes: Table
    captured: list[Column]
    enabled: bytes
    start: bytes
    role: str | None
    index: str | None
    created: datetime


class Capture:
    def __init__(self, database):
        self.database = database
        self.instances = {}
        self.newest = None
        database.sqlite.create_function("fn_cdc_get_max_lsn", 0, lambda: self.newest)
        database.sqlite.create_function("fn_cdc_get_min_lsn", 1, self._min_lsn)

    def of(self, table):
        return [instance for instance in self.instances.values() if instance.source is table]

    def sp_cdc_enable_db(self):
        for name, columns in _SYSTEM_TABLES.items():
            self.database.create(name, _columns(columns), {"": "start_lsn"} if "mapping" in name else None)
        self.database.sqlite.execute('UPDATE "sys.databases" SET is_cdc_enabled = 1')

    def sp_cdc_enable_table(
        self, source_schema, source_name, role_name, capture_instance=None, index_name=None, captured_column_list=None
    ):
        database = self.database
        source = database.table(f"{source_schema}.{source_name}")
        name = capture_instance or f"{source_schema}_{source_name}"
        if name in self.instances or len(self.of(source)) == 2:
            raise ServerError("42000", f"Could not create the capture instance '{name}'.")
        listed = captured_column_list and [part.strip() for part in captured_column_list.split(",")]
        captured = [replace(column) for column in source.columns if not listed or column.name in listed]
        stored_columns = [
            replace(column, formula=None, type=Type("binary", 8) if column.type.name == "timestamp" else column.type)
            for column in captured
        ]
        columns = [*_columns(_LEADING), *stored_columns, *_columns("[__$command_id] int")]
        changes = database.create(
            f"cdc.{name}_CT",
            [replace(column, id=id) for id, column in enumerate(columns, 1)],
            {"clustered": "[__$start_lsn], [__$command_id], [__$seqval], [__$operation]"},
        )
        # Its start is in the log, and so beyond the maximum LSN until the next scan.
        database.log.append((lsn := database.next_lsn(), now(), []))
        created = datetime.fromisoformat(now())
        self.instances[name] = Instance(name, source, changes, captured, lsn, lsn, role_name, index_name, created)
        database.insert("cdc.change_tables", changes.id, source.id, name, role_name)
        for ordinal, column in enumerate(captured, 1):
            database.insert("cdc.captured_columns", changes.id, column.name, column.id, ordinal, bool(column.formula))
        self._track(source)

    def sp_cdc_disable_table(self, source_schema, source_name, capture_instance):
        instance = self.instances.pop(capture_instance)
        self.database.drop(instance.changes)
        for table in ("cdc.change_tables", "cdc.captured_columns", "cdc.ddl_history"):
            self.database.sqlite.execute(f"DELETE FROM {quote(table)} WHERE object_id = ?", [instance.changes.id])
        self._track(instance.source)

    def sp_cdc_help_change_data_capture(self):
        return _HELP.split(), [
            (*i.source.name.split(".", 1), i.name, i.changes.id, i.source.id, i.start, i.role, i.index, i.created)
            for i in sorted(self.instances.values(), key=lambda instance: instance.name)
            if self._readable(i)
        ]

    def sp_cdc_scan(self):
        """Captures the log's commits. An idle database gets a dummy entry in the LSN mapping."""
        database = self.database
        for lsn, time, statements in database.log or [(database.next_lsn(), now(), [])]:
            database.insert("cdc.lsn_time_mapping", lsn, time, lsn if statements else b"\0")
            self.newest = lsn
            self._capture(lsn, statements)
        database.log = []

    def sp_cdc_cleanup_change_table(self, capture_instance, low_water_mark):
        instance, execute = self.instances[capture_instance], self.database.sqlite.execute
        instance.start = max(instance.start, low_water_mark)
        execute(f'DELETE FROM {quote(instance.changes.name)} WHERE "__$start_lsn" < ?', [instance.start])
        lowest = min(each.start for each in self.instances.values())
        execute('DELETE FROM "cdc.lsn_time_mapping" WHERE start_lsn < ?', [lowest])

    def altered(self, table, statement, retyped=None):
        """Records an `ALTER TABLE`. The change table takes a new type, but gains no column and loses none."""
        self.database.log.append((lsn := self.database.next_lsn(), now(), []))
        for instance in self.of(table):
            self.database.insert("cdc.ddl_history", table.id, instance.changes.id, statement, lsn)
            for column in instance.changes.columns:
                if retyped and column.name == retyped.name:
                    column.type = retyped.type
            self.database.describe(instance.changes)

    def _capture(self, lsn, statements):
        sequences, commands, rows = count(1), count(1), {}
        for deferred, changes in statements:
            # Where a statement changes keys, all its deletes come first: sequence values then go backwards.
            first, last = [], []
            for table, old, new in changes:
                place = table, next(sequences).to_bytes(10)
                if old and new and not deferred and self._key(table, old) == self._key(table, new):
                    first.append((*place, [(3, old, new), (4, new, old)]))
                    continue
                first += [(*place, [(1, old, None)])] if old else []
                last += [(*place, [(2, new, None)])] if new else []
            for (table, sequence, images), command in zip(first + last, commands, strict=False):
                for instance in self.of(table):
                    rows.setdefault(instance.changes.name, []).extend(
                        (lsn, None, sequence, operation, *_image(instance, operation, row, other), command)
                        for operation, row, other in images
                        if lsn > instance.enabled
                    )
        for name, change_rows in rows.items():
            placeholders = ", ".join("?" * len(self.database.table(name).columns))
            self.database.sqlite.executemany(f"INSERT INTO {quote(name)} VALUES ({placeholders})", change_rows)

    @staticmethod
    def _key(table, row):
        """Returns the row's key as the server compares it."""
        key = [row.get(column.id) for column in table.columns if column.name in table.indexes.get("", ())]
        return [part.rstrip(" ").casefold() if isinstance(part, str) else part for part in key]

    def _track(self, table):
        tracked = bool(self.of(table))
        self.database.sqlite.execute(
            'UPDATE "sys.tables" SET is_tracked_by_cdc = ? WHERE object_id = ?', [tracked, table.id]
        )

    def _readable(self, instance):
        database = self.database
        admitted = not instance.role or database.user == "dbo" or (instance.role, database.user) in database.members
        return admitted and database.may_read(instance.source.name)

    def _min_lsn(self, name):
        instance = self.instances.get(name)
        return instance.start if instance and self._readable(instance) else bytes(10)


def _image(instance, operation, row, other):
    """Returns the update mask and the values of the captured columns."""
    mask, fields = 0, []
    for bit, column in enumerate(instance.captured):
        value = row.get(column.id)
        changed = other is None or value != other.get(column.id)
        mask |= changed << bit
        withheld = (operation in (1, 3) and column.type.name in OLD_LOBS) or (
            operation == 3 and column.type.size == -1 and not changed
        )
        fields.append(None if column.formula or withheld else value)
    return mask.to_bytes((len(fields) + 7) // 8), *fields
