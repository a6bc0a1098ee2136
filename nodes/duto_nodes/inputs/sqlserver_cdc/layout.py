"""The columns and key of one capture instance, and the queries that read its table and its changes."""

from duto_i18n import tr
from duto_nodes.connections.sqlserver.names import TableName
from duto_nodes.inputs.sqlserver_cdc.catalog import Catalog, Instance
from duto_nodes.inputs.sqlserver_cdc.columns import Column
from duto_nodes.inputs.sqlserver_cdc.keyset import Keyset, Sort
from duto_runtime.sdk.errors import Misconfigured, Unavailable

LSN = "t.[__$start_lsn]"
_COMMAND = "__$command_id"


class Layout:
    """True until the instance's schema is altered again."""

    def __init__(self, catalog: Catalog, instance: Instance, exclude: list[str]) -> None:
        self.instance = instance
        _, self.altered = catalog.bounds(instance)
        captured = catalog.captured(instance)
        source = {column.id: column for column in catalog.columns(instance.source_id)}
        held = {column.name: column for column in catalog.columns(instance.object_id)}
        if not captured or not captured.keys() <= held.keys():
            raise Unavailable(
                tr("waiting for the capture instance {instance}, which is being changed", instance=instance.name)
            )
        excluded = _excluded(instance.table, exclude, [*captured, *(column.name for column in source.values())])
        ids = {name: id for name, id in captured.items() if name not in excluded}

        self.changed = [held[name] for name in ids]
        """As the change table has them."""
        self.current = [source.get(id, held[name]) for name, id in ids.items()]
        """As the table has them, whose types change before the change table's do."""
        _require_supported(instance.table, [*self.changed, *self.current])
        index = catalog.key(instance)
        _require_key(instance.table, [source[id].name for id in index], list(ids))
        self.key = [source[id] for id in index]

        self.scan = Keyset(
            [source[id].selected() if id in source else "NULL" for id in ids.values()],
            f"{instance.table.sql} AS t",
            [Sort(column.sql, column.marker(), index[column.id]) for column in self.key],
            self.current,
        )
        self.has_command = _COMMAND in held
        """Servers from before 2017 may lack that column."""
        place = [LSN, f"t.[{_COMMAND}]" if self.has_command else "NULL", "t.[__$seqval]", "t.[__$operation]"]
        self.changes = Keyset(
            [*(column.selected() for column in self.changed), *place, "m.tran_end_time"],
            f"{instance.change_table.sql} AS t LEFT JOIN cdc.lsn_time_mapping AS m ON m.start_lsn = {LSN}",
            [Sort(column) for column in place if column != "NULL"],
            self.changed,
        )

    def miscaptured(self, collation: str) -> list[str]:
        """The columns whose text outside ASCII SQL Server may capture wrongly, in a database of this collation."""
        return [each.name for each in self.current if each.type in ("char", "varchar") and each.collation != collation]


def _excluded(table: TableName, exclude: list[str], names: list[str]) -> set[str]:
    if unknown := [name for name in exclude if name not in names]:
        raise Misconfigured(f"`exclude` names {unknown[0]}, and {table} has no column of exactly that name")
    return set(exclude)


def _require_supported(table: TableName, columns: list[Column]) -> None:
    for column in columns:
        if not column.supported:
            raise Misconfigured(
                tr(
                    "the column {column} of {table} is a {type}, which cannot be read without loss. Name it "
                    "in that table's `exclude`",
                    column=column.name,
                    table=table,
                    type=column.type,
                )
            )


def _require_key(table: TableName, key: list[str], read: list[str]) -> None:
    if not key:
        raise Misconfigured(
            tr(
                "{table} has no key. Give it a primary key, or enable its capture with @index_name set to a "
                "unique index",
                table=table,
            )
        )
    if lacking := [name for name in key if name not in read]:
        raise Misconfigured(
            f"the key of {table} needs the column {lacking[0]}, which is excluded, computed or not captured. "
            "Take it out of `exclude`, or make a capture instance that has it, or one with another @index_name"
        )
