"""Defines the settings of a connection to SQL Server."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator

from duto_i18n import tr
from duto_nodes.connections.host import Host
from duto_runtime.sdk.duration import Duration
from duto_runtime.sdk.settings import Settings, setting

Tls = Literal["verify", "trust", "optional"]


def _require_no_port(host: str) -> str:
    if "," in host:
        raise ValueError(tr("give the port in a setting of its own: for erp,1433 write host: erp and port: 1433"))
    return host


def _tls_from_bool(tls: object) -> object:
    if isinstance(tls, bool):
        return "verify" if tls else "optional"
    return tls


class SqlServerSettings(Settings):
    host: Annotated[Host, AfterValidator(_require_no_port)] = setting(
        description=tr("The server's host name or address. For a named instance, set `port` to that instance's port."),
        example="erp.example.com",
    )
    port: int = setting(1433, description=tr("The server's TCP port."), ge=1, le=65535)
    database: str = setting(description=tr("The name of the database."), example="vendas")
    username: str = setting(description=tr("The name of a SQL Server login."), example="duto")
    password: str = setting(description=tr("The login's password."), example="…", secret=True)
    tls: Annotated[Tls, BeforeValidator(_tls_from_bool, json_schema_input_type=Tls | bool)] = setting(
        "verify",
        description=tr(
            "`verify` encrypts, and checks the server's certificate against the system's authorities. `trust` "
            "encrypts with any certificate. `optional` is like `trust`, but encrypts data only if the server "
            "insists. `true` means `verify`, and `false` means `optional`."
        ),
    )
    timeout: Duration = setting("30s", description=tr("The time allowed for one query."))
