"""Defines the settings of `input.mysql_cdc`, without importing the driver."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from duto_i18n import tr
from duto_nodes.connections.host import Host
from duto_nodes.connections.tls import Tls
from duto_nodes.inputs.cdc.config import CdcConfig, Entry, TableSettings, tables_setting
from duto_nodes.inputs.cdc.names import SelectedName, TableName, parse_name
from duto_nodes.inputs.mysql_cdc.scratch_tables import migrated_table
from duto_runtime.sdk.settings import Settings, Traits, setting


class MySqlSettings(Settings):
    host: Host = setting(description=tr("The server's host name or address."), example="loja.example.com")
    port: int = setting(3306, description=tr("The server's TCP port."), ge=1, le=65535)
    database: str = setting(description=tr("The name of the database."), example="loja", plain=True)
    username: str = setting(description=tr("The user to sign in as."), example="duto")
    password: str = setting("", description=tr("The user's password."), example="…", secret=True)
    tls: Tls | None = setting(
        None,
        description=tr(
            "`verify` encrypts, and checks the server's certificate. `trust` encrypts with any certificate. "
            "`optional` encrypts only if the server can. Without this setting, it is `verify`, or `optional` for a "
            "server on this machine."
        ),
        example="verify",
    )


class MySqlCdcConfig(CdcConfig, MySqlSettings):
    """Mirrors MySQL or MariaDB tables as change events: a snapshot of each, and its changes in commit order."""

    tables: list[str | TableSettings] = tables_setting(
        tr(
            "The tables to mirror. Write each as `table` or `database.table`, with backticks around a name that has a "
            "dot. A `*` matches any text, also in tables that are created later. For more options, write a mapping "
            "with that `name` and any of: `topic`, the suffix of its topic; `exclude`, the columns to leave out; and "
            "`snapshot`, a number that you change to snapshot the table again."
        ),
        ["pedidos", "clientes"],
    )

    @classmethod
    def parse_name(cls, text: str, settings: Mapping[str, Any]) -> SelectedName:
        return parse_name(text, settings.get("database", ""))

    def matches(self, tables: Iterable[TableName]) -> list[Entry]:
        return super().matches(table for table in tables if not migrated_table(table))

    def traits(self) -> Traits:
        return replace(super().traits(), surveyed=True)
