"""Defines the settings of `input.sqlserver_cdc`."""

from collections.abc import Mapping
from typing import Any

from duto_i18n import tr
from duto_nodes.connections.sqlserver.settings import SqlServerSettings
from duto_nodes.inputs.cdc.config import CdcConfig, TableSettings, tables_setting
from duto_nodes.inputs.cdc.names import SelectedName
from duto_nodes.inputs.sqlserver_cdc.names import parse_table
from duto_runtime.sdk.duration import Duration
from duto_runtime.sdk.settings import setting


class SqlServerCdcConfig(CdcConfig, SqlServerSettings):
    """Mirrors SQL Server tables as change events: a snapshot of each, and then its changes in commit order.

    Each table has a compacted topic, like `vendas-n1-dbo-pedidos`, so a reader with a new group suffix gets a complete
    load. A table that is added, or whose topic is recreated, is snapshotted while the others continue. Positions are
    stored in the Kafka transaction of their messages, so a restart neither loses nor repeats. It runs as one copy.

    [SQL Server](../sqlserver.md) has the setup, permissions and types, and covers cleanup and schema changes.

    It has been tested against a fake server that executes its T-SQL, and not against SQL Server itself.
    """

    tables: list[str | TableSettings] = tables_setting(
        tr(
            "The tables to mirror. Write each as `schema.table`, with brackets around a name that has a dot. The "
            "default schema is `dbo`. For more options, write a mapping with that `name` and any of: `topic`, the "
            "suffix of its topic; `exclude`, the columns that are never read; and `snapshot`, a number that you "
            "change to snapshot the table again."
        ),
        ["dbo.pedidos", "dbo.clientes"],
    )
    poll: Duration = setting("1s", description=tr("How often to poll for new changes, once all have been read."))
    capture_timeout: Duration = setting(
        "15m",
        description=tr(
            "The node is failing when SQL Server's capture job has shown no activity for this long. In an idle "
            "database, the job shows activity about every 5 minutes."
        ),
    )

    @classmethod
    def parse_name(cls, text: str, settings: Mapping[str, Any]) -> SelectedName:
        return SelectedName(parse_table(text))
