"""Resolves the columns and key of one capture instance, and builds the queries that read its table and its changes."""

from duto_i18n import tr
from duto_nodes.inputs.cdc.names import TableName
from duto_nodes.inputs.sqlserver_cdc.catalog import CaptureInstance, Catalog
from duto_nodes.inputs.sqlserver_cdc.columns import Column
from duto_nodes.inputs.sqlserver_cdc.keyset import KeysetQuery, SortColumn
from duto_nodes.inputs.sqlserver_cdc.names import quote_table
from duto_runtime.sdk.errors import Misconfigured, Unavailable

LSN = "t.[__$start_lsn]"
_COMMAND_ID = "__$command_id"


class TableLayout:
    """The columns, key and queries of a capture instance. They are valid until its `ddl_lsn` changes."""

    def __init__(self, catalog: Catalog, instance: CaptureInstance, exclude: tuple[str, ...]) -> None:
        self.instance = instance
        _, self.ddl_lsn = catalog.start_and_ddl_lsn(instance)
        captured = catalog.captured_columns(instance)
        source_columns = {column.id: column for column in catalog.columns(instance.source_id)}
        stored_columns = {column.name: column for column in catalog.columns(instance.object_id)}
        if not captured or not captured.keys() <= stored_columns.keys():
            raise Unavailable(
                tr("waiting for the capture instance {instance}, which is being changed", instance=instance.name)
            )
        excluded = _check_excluded(
            instance.table, exclude, [*captured, *(column.name for column in source_columns.values())]
        )
        ids = {name: id for name, id in captured.items() if name not in excluded}

        self.change_columns = [stored_columns[name] for name in ids]
        """The captured columns, with the types that the change table has."""
        self.table_columns = [source_columns.get(id, stored_columns[name]) for name, id in ids.items()]
        """The same columns, with the types that the source table has. An `ALTER` changes these first."""
        self.dropped = {name for name, id in ids.items() if id not in source_columns}
        """Those of them that the source table no longer has."""
        _require_supported(instance.table, [*self.change_columns, *self.table_columns])
        index = catalog.key_columns(instance)
        _require_key(instance.table, [source_columns[id].name for id in index], list(ids))
        self.key = [source_columns[id] for id in index]

        self.snapshot_query = KeysetQuery(
            [source_columns[id].select_expression() if id in source_columns else "NULL" for id in ids.values()],
            f"{quote_table(instance.table)} AS t",
            [SortColumn(column.sql, column.placeholder(), index[column.id]) for column in self.key],
            self.table_columns,
        )
        self.has_command_id = _COMMAND_ID in stored_columns
        """Servers from before 2017 may lack that column."""
        position = [LSN, f"t.[{_COMMAND_ID}]" if self.has_command_id else "NULL", "t.[__$seqval]", "t.[__$operation]"]
        self.changes_query = KeysetQuery(
            [*(column.select_expression() for column in self.change_columns), *position, "m.tran_end_time"],
            f"{quote_table(instance.change_table)} AS t LEFT JOIN cdc.lsn_time_mapping AS m ON m.start_lsn = {LSN}",
            [SortColumn(column) for column in position if column != "NULL"],
            self.change_columns,
        )

    def columns_with_other_collation(self, collation: str) -> list[str]:
        """Returns the columns whose collation is not the database's. Their non-ASCII text may be captured wrongly."""
        return [
            column.name
            for column in self.table_columns
            if column.type in ("char", "varchar") and column.collation != collation
        ]


def _check_excluded(table: TableName, exclude: tuple[str, ...], names: list[str]) -> set[str]:
    if unknown := [name for name in exclude if name not in names]:
        raise Misconfigured(
            tr(
                "`exclude` names {column}, and {table} has no column of exactly that name",
                column=unknown[0],
                table=table,
            )
        )
    return set(exclude)


def _require_supported(table: TableName, columns: list[Column]) -> None:
    for column in columns:
        if not column.is_supported:
            raise Misconfigured(
                tr(
                    "the column {column} of {table} is a {type}, which cannot be read without loss. Name it "
                    "in that table's `exclude`",
                    column=column.name,
                    table=table,
                    type=column.type,
                )
            )


def _require_key(table: TableName, key: list[str], selected: list[str]) -> None:
    if not key:
        raise Misconfigured(
            tr(
                "{table} has no key. Give it a primary key, or enable its capture with @index_name set to a "
                "unique index",
                table=table,
            )
        )
    if missing := [name for name in key if name not in selected]:
        raise Misconfigured(
            tr(
                "the key of {table} needs the column {column}, which is excluded, computed or not captured. Take it "
                "out of `exclude`, or make a capture instance that has it, or one with another @index_name",
                table=table,
                column=missing[0],
            )
        )
