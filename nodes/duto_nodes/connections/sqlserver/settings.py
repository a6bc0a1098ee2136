"""Defines the settings of a connection to SQL Server."""

from typing import Annotated

from pydantic import AfterValidator

from duto_i18n import tr
from duto_nodes.connections.host import Host
from duto_nodes.connections.tls import Tls
from duto_runtime.sdk.duration import Duration
from duto_runtime.sdk.settings import Settings, setting


def _require_no_port(host: str) -> str:
    if "," in host:
        raise ValueError(tr("give the port in a setting of its own: for erp,1433 write host: erp and port: 1433"))
    return host


class SqlServerSettings(Settings):
    host: Annotated[Host, AfterValidator(_require_no_port)] = setting(
        description=tr("The server's host name or address. For a named instance, set `port` to that instance's port."),
        example="erp.example.com",
    )
    port: int = setting(1433, description=tr("The server's TCP port."), ge=1, le=65535)
    database: str = setting(description=tr("The name of the database."), example="vendas")
    username: str = setting(description=tr("The name of a SQL Server login."), example="duto")
    password: str = setting(description=tr("The login's password."), example="…", secret=True)
    tls: Tls = setting(
        "verify",
        description=tr(
            "`verify` encrypts, and checks the server's certificate against the system's authorities. `trust` "
            "encrypts with any certificate. `optional` is like `trust`, but encrypts data only if the server "
            "insists. `true` means `verify`, and `false` means `optional`."
        ),
    )
    timeout: Duration = setting("30s", description=tr("The time allowed for one query."))
