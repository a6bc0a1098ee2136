"""Defines the settings of `input.sqlserver_cdc`."""

import hashlib
import re
import unicodedata
from typing import Annotated, Literal

from pydantic import AfterValidator

from duto_i18n import tr
from duto_nodes.connections.sqlserver.names import TableName
from duto_nodes.connections.sqlserver.settings import SqlServerSettings
from duto_runtime.sdk.duration import Duration
from duto_runtime.sdk.settings import NodeConfig, Settings, Suffix, Traits, setting

_VALID_ROUTE = re.compile(r"[a-z0-9][a-z0-9_]*-[a-z0-9_]+")


def _check_table_name(text: str) -> str:
    TableName.parse(text)
    return text


class TableSettings(Settings):
    """One table to mirror."""

    name: Annotated[str, AfterValidator(_check_table_name)] = setting(
        description=tr("The table, as `schema.table`."), example="dbo.pedidos", plain=True
    )
    topic: Suffix | None = setting(
        None,
        description=tr("The suffix of the table's topic. The default is made from the table's name."),
        example="pedidos",
        plain=True,
    )
    exclude: list[str] = setting([], description=tr("The columns to leave out. They are never read."), example=["cpf"])
    snapshot: int = setting(1, description=tr("Change this number to snapshot the table again."))

    @property
    def table(self) -> TableName:
        return TableName.parse(self.name)

    @property
    def route(self) -> str:
        """Returns the suffix of the table's topic.

        It depends on no other table, so adding one never renames a topic.
        """
        if self.topic:
            return self.topic
        simple = "-".join(self.table).lower()
        if _VALID_ROUTE.fullmatch(simple) and len(simple) <= 100:
            return simple
        unaccented = unicodedata.normalize("NFKD", simple).encode("ascii", "ignore").decode()
        digest = hashlib.sha256(self.table.sql.lower().encode()).hexdigest()[:8]
        return "-".join([*re.findall(r"[a-z0-9]+", unaccented[:80]), digest])


def _to_table_settings(entries: list[str | TableSettings]) -> list[TableSettings]:
    return [TableSettings(name=_check_table_name(entry)) if isinstance(entry, str) else entry for entry in entries]


def _check_distinct_routes(entries: list[str | TableSettings]) -> list[str | TableSettings]:
    by_route: dict[str, TableSettings] = {}
    for entry in _to_table_settings(entries):
        if (other := by_route.setdefault(entry.route, entry)) is not entry:
            raise ValueError(
                tr(
                    "{other_table} and {table} would share the topic {topic}. Remove one, or write it as "
                    "{{name: ..., topic: ...}}",
                    other_table=other.table,
                    table=entry.table,
                    topic=entry.route,
                )
            )
    return entries


class CdcConfig(NodeConfig, SqlServerSettings):
    """Mirrors SQL Server tables as change events: a snapshot of each, and then its changes in commit order.

    Each table has a compacted topic, like `vendas-n1-dbo-pedidos`, so a reader with a new group suffix gets a complete
    load. A table that is added, or whose topic is recreated, is snapshotted while the others continue. Positions are
    stored in the Kafka transaction of their messages, so a restart neither loses nor repeats. It runs as one copy.

    [SQL Server](../sqlserver.md) has the setup, permissions and types, and covers cleanup and schema changes.

    It has been tested against a fake server that executes its T-SQL, and not against SQL Server itself.
    """

    tables: Annotated[list[str | TableSettings], AfterValidator(_check_distinct_routes)] = setting(
        description=tr(
            "The tables to mirror. Write each as `schema.table`, with brackets around a name that has a dot. The "
            "default schema is `dbo`. For more options, write a mapping with that `name` and any of: `topic`, the "
            "suffix of its topic; `exclude`, the columns that are never read; and `snapshot`, a number that you "
            "change to snapshot the table again."
        ),
        example=["dbo.pedidos", "dbo.clientes"],
        plain=True,
        min_length=1,
        max_length=1000,
    )
    on_gap: Literal["stop", "snapshot"] = setting(
        "stop",
        description=tr(
            "What to do when changes are gone before they were read, as after cleanup. `stop` shows the node "
            "as failing. `snapshot` reads that table again, and sends deletes for the keys that no longer "
            "exist."
        ),
    )
    poll: Duration = setting("1s", description=tr("How often to poll for new changes, once all have been read."))
    page_rows: int = setting(
        10_000,
        description=tr("The most rows to read in one query. A page of rows also ends at 8 MB."),
        ge=1,
        le=100_000,
    )
    capture_timeout: Duration = setting(
        "15m",
        description=tr(
            "The node is failing when SQL Server's capture job has shown no activity for this long. In an idle "
            "database, the job shows activity about every 5 minutes."
        ),
    )

    @property
    def entries(self) -> list[TableSettings]:
        return _to_table_settings(self.tables)

    def traits(self) -> Traits:
        entries = self.entries
        routes, tables = tuple(entry.route for entry in entries), tuple(entry.table for entry in entries)
        return Traits(single_copy=True, routes=routes, tables=tables, main_topic=False, compact=True, changes=True)
