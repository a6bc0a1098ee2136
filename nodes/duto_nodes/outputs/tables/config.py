"""Declares the settings of every Output that loads tables."""

import json
from abc import abstractmethod
from typing import Annotated, Literal, Self

from pydantic import StringConstraints, model_validator

from duto_i18n import tr
from duto_nodes.outputs.tables.names import TableTemplate
from duto_runtime.sdk.settings import NodeConfig, Traits, Unresolved, checked_by, setting


class TableConfig(NodeConfig):
    table: Annotated[str, checked_by(TableTemplate)] = setting(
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
    key: list[Annotated[str, StringConstraints(min_length=1)]] = setting(
        [],
        description=tr(
            "The fields that identify a row in an upsert. Without them, the message's key is used, and must "
            "be a JSON object. A delete reads them from the message's key: a JSON object, or the bare text of "
            "one field."
        ),
        example=["pedido_id"],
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
            truncates=self.on_reload != "keep",
            swaps=self.on_reload == "swap",
            destination=json.dumps(self.destination_parts()),
        )
