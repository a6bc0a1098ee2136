"""Declares the settings of every Output that loads tables."""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Literal, Self

from pydantic import StringConstraints, model_validator

from duto_i18n import tr
from duto_nodes.outputs.tables.names import TableName, TableTemplate
from duto_nodes.outputs.tables.related import DELETED_PREFIX, POSITION, RelatedTables, check_child_tables, child_table
from duto_runtime.sdk.settings import NodeConfig, Traits, Unresolved, checked_by, setting

_FieldName = Annotated[str, StringConstraints(min_length=1)]
_TableSetting = Annotated[str, checked_by(TableTemplate)]


class TableConfig(NodeConfig):
    table: _TableSetting = setting(
        description=tr(
            "The table to load, as `table` or `schema.table`. Put a name that contains a dot in double quotes. "
            "Either part may be a template that each message fills in, like `raw.{{table}}`. A dot in a field's "
            "value is part of the name."
        ),
        example="vendas",
    )
    mode: Literal["append", "upsert"] | None = setting(
        None,
        description=tr(
            "`append` adds a row for each message. `upsert` keeps one row for each key, and a null value "
            "deletes it. Without this setting, change events are upserted and other messages are appended."
        ),
        example="upsert",
    )
    key: list[_FieldName] = setting(
        [],
        description=tr(
            "The fields that identify a row in an upsert. Without them, the message's key is used, and must "
            "be a JSON object. A delete reads them from the message's key: a JSON object, or the bare text of "
            "one field."
        ),
        example=["pedido_id"],
    )
    version: _FieldName | None = setting(
        None,
        description=tr(
            "The field that orders the events of a row in an upsert: a number, or a time in ISO 8601. An event with "
            "a lower value than its row's is skipped, and one without the field is a dead letter. A delete always "
            "applies, and only a higher value brings the row back. A dot leads into an object."
        ),
        example="updated_at",
        plain=True,
    )
    children: dict[_FieldName, _TableSetting] = setting(
        {},
        description=tr(
            "Array fields whose items an upsert loads into tables of their own, with the row's key and their "
            "`position`. An array replaces the row's earlier items, and a message without it keeps them. A table "
            "with no schema is in its parent's."
        ),
        example={"itens": "pedido_itens"},
        plain=True,
    )
    on_reload: Literal["keep", "truncate", "swap"] = setting(
        "keep",
        description=tr(
            "What a replay from the beginning does to the rows already in the table. `keep` leaves them. `truncate` "
            "empties the table first. `swap` loads a second table, and replaces all the rows at once when the replay "
            "has caught up. With a template, `truncate` and `swap` apply to the tables that this node has written "
            "under that template."
        ),
        example="truncate",
    )

    @model_validator(mode="after")
    def _check_key(self) -> Self:
        if self.key and self.mode != "upsert":
            raise ValueError(
                tr("key has no effect in append mode, which is the default. Set mode: upsert, or remove key")
            )
        if len(set(self.key)) < len(self.key):
            raise ValueError(tr("key names a field twice"))
        return self

    @model_validator(mode="after")
    def _check_events(self) -> Self:
        if not self.has_related_tables:
            return self
        if self.mode != "upsert":
            name = "version" if self.version else "children"
            raise ValueError(tr("{setting} needs one row for each key. Set mode: upsert and key", setting=name))
        if nested := next((field for field in self.children if "." in field), None):
            raise ValueError(
                tr("children takes only top-level fields. Move {field} to the top with a Transform", field=nested)
            )
        fields = [field.lower() for field in (*{*map(str.lower, self.key)}, *self.children)]
        if self.version:
            fields += {self.version.lower(), self.version.lower().partition(".")[0]}
        if repeated := next((field for field in fields if fields.count(field) > 1), None):
            raise ValueError(tr("{field} can be in only one of key, version and children, and once", field=repeated))
        if self.children and POSITION in map(str.lower, self.key):
            raise ValueError(tr("children needs the name {field} for itself. Rename that key field", field=POSITION))
        if not isinstance(self.table, Unresolved):
            check_child_tables(self.children, self.table)
        return self

    @property
    def has_related_tables(self) -> bool:
        return bool(self.version or self.children)

    def related_tables(self, parent: TableName) -> RelatedTables:
        """Names the tables that are loaded with `parent`, which is a table's name as the database has it."""
        children = {field: child_table(child, self.table, parent) for field, child in self.children.items()}
        deleted = TableName(parent.schema, DELETED_PREFIX + parent.table) if self.version else None
        return RelatedTables(parent, children, deleted)

    def with_children(
        self, parents: Iterable[TableName], resolve: Callable[[TableName], TableName]
    ) -> Iterator[tuple[TableName, str]]:
        """Yields each table and then its child tables, with the name of their parent. A parent's own is empty."""
        for parent in sorted(parents):
            yield parent, ""
            yield from ((resolve(child), str(parent)) for child in self.related_tables(parent).children.values())

    def is_upsert(self, *, change: bool) -> bool:
        """Says whether a message replaces the row of its key. `change` is true for a change event."""
        return self.mode == "upsert" or (change and self.mode is None)

    @abstractmethod
    def destination_parts(self) -> list[str]:
        """Identifies the table, in the same way for all nodes that load it, and without any credential."""

    def traits(self) -> Traits:
        upsert = self.mode == "upsert"
        return Traits(
            single_copy=True,
            on_repeat="harmless" if upsert else "appends",
            verifiable=True,
            upsert=upsert,
            mirrors=self.is_upsert(change=True),
            partial_updates=True,
            row_key=tuple(self.key),
            row_scope=() if isinstance(self.table, Unresolved) else TableTemplate(self.table).fields,
            row_version=self.version or "",
            child_arrays=tuple(map(str.lower, self.children)),
            truncates=self.on_reload != "keep",
            swaps=self.on_reload == "swap",
            destination=json.dumps(self.destination_parts()),
        )
