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

_PLAIN = re.compile(r"[a-z0-9][a-z0-9_]*-[a-z0-9_]+")


def _checked(text: str) -> str:
    TableName.parse(text)
    return text


class TableSettings(Settings):
    name: Annotated[str, AfterValidator(_checked)] = setting(
        description="`schema.table`.", example="dbo.pedidos", plain=True
    )
    topic: Suffix | None = setting(None, description=tr("The suffix of its topic."), example="pedidos", plain=True)
    exclude: list[str] = setting([], description=tr("Columns that are never read."), example=["cpf"])
    snapshot: int = setting(1, description=tr("Change this number to snapshot the table again."))

    @property
    def table(self) -> TableName:
        return TableName.parse(self.name)

    @property
    def route(self) -> str:
        """Depends on no other table, so that adding one never renames a topic."""
        if self.topic:
            return self.topic
        plain = "-".join(self.table).lower()
        if _PLAIN.fullmatch(plain) and len(plain) <= 100:
            return plain
        unaccented = unicodedata.normalize("NFKD", plain).encode("ascii", "ignore").decode()
        digest = hashlib.sha256(self.table.sql.lower().encode()).hexdigest()[:8]
        return "-".join([*re.findall(r"[a-z0-9]+", unaccented[:80]), digest])


def _expanded(entries: list[str | TableSettings]) -> list[TableSettings]:
    return [TableSettings(name=_checked(entry)) if isinstance(entry, str) else entry for entry in entries]


def _distinct(entries: list[str | TableSettings]) -> list[str | TableSettings]:
    taken: dict[str, TableSettings] = {}
    for entry in _expanded(entries):
        if (other := taken.setdefault(entry.route, entry)) is not entry:
            raise ValueError(
                f"{other.table} and {entry.table} would share the topic {entry.route}. "
                "Remove one, or write it as {name: ..., topic: ...}"
            )
    return entries


class CdcConfig(NodeConfig, SqlServerSettings):
    """Mirrors SQL Server tables as change events: a snapshot of each, and then its changes in commit order.

    Each table has a compacted topic, like `vendas-n1-dbo-pedidos`, so a reader with a new group suffix gets a complete
    load. A table that is added, or whose topic is made anew, is snapshotted while the others go on. Positions are
    stored in the Kafka transaction of their messages, so a restart neither loses nor repeats. It runs as one copy.

    [SQL Server](../sqlserver.md) has the setup, permissions and types, and covers cleanup and schema changes.

    It has been tested against a stand-in that executes its T-SQL, and not against SQL Server itself.
    """

    tables: Annotated[list[str | TableSettings], AfterValidator(_distinct)] = setting(
        description=tr(
            "Each is `schema.table`, with brackets around a name that holds a dot; the default schema is "
            "`dbo`. Or it is a mapping of that `name` and any of: `topic`, the suffix of its topic; "
            "`exclude`, columns that are never read; and `snapshot`, a number that you change to snapshot the "
            "table again."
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
            "as failing. `snapshot` reads that table again, and sends deletes for the keys that have "
            "vanished."
        ),
    )
    poll: Duration = setting("1s", description=tr("How often to look for changes, once all have been read."))
    page_rows: int = setting(
        10_000, description=tr("The most rows to ask for at once. A page also ends at 8 MB."), ge=1, le=100_000
    )
    capture_timeout: Duration = setting(
        "15m",
        description=tr(
            "The node is failing when the capture job has shown no sign of life for this long. In an idle "
            "database the job leaves one about every 5 minutes."
        ),
    )

    @property
    def entries(self) -> list[TableSettings]:
        return _expanded(self.tables)

    def traits(self) -> Traits:
        entries = self.entries
        routes, tables = tuple(entry.route for entry in entries), tuple(entry.table for entry in entries)
        return Traits(single_copy=True, routes=routes, tables=tables, main_topic=False, compact=True, changes=True)
