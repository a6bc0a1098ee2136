"""Declares the settings that name a folder in an SMB share."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from duto_i18n import tr
from duto_nodes.connections.host import Host
from duto_runtime import Duration, Settings, setting
from duto_runtime.sdk.placeholders import NO_FIELDS_IN_FOLDER


def _check_share(text: str) -> str:
    if re.search(r"[\\/]", text):
        raise ValueError(
            tr("give one name, without slashes: \\\\files\\dados\\erp is host files, share dados, folder erp")
        )
    return text


def _check_folder(text: str) -> str:
    if ".." in re.split(r"[\\/]", text) or re.match(r"[\\/]{2}", text) or ":" in text:
        raise ValueError(tr("give a path inside the share, like erp\\pedidos, with no server, drive letter or .."))
    return text


class SmbSettings(Settings):
    """A folder in a Windows or Samba share."""

    host: Host = setting(description=tr("The server's name or address."), example="files.example.com")
    port: int = setting(445, description=tr("The server's port."), ge=1, le=65535)
    share: Annotated[str, AfterValidator(_check_share)] = setting(description=tr("The share's name."), example="dados")
    folder: Annotated[str, AfterValidator(_check_folder), NO_FIELDS_IN_FOLDER] = setting(
        "",
        description=tr("The base folder inside the share, which must exist. By default, the top of the share."),
        example="erp/pedidos",
    )
    username: str = setting(description=tr("The user who signs in."), example="duto")
    password: str = setting(description=tr("That user's password."), secret=True)
    domain: str | None = setting(
        None, description=tr("The user's domain, unless `username` includes it."), example="ACME"
    )
    encrypt: bool = setting(
        True,
        description=tr("Requires encryption, which needs SMB 3. If this is off, traffic is still signed."),
    )
    timeout: Duration = setting(
        "30s", description=tr("How long the server may stay silent before it counts as unavailable.")
    )

    @model_validator(mode="after")
    def _check_domain(self) -> Self:
        if self.domain and "\\" in self.username:
            raise ValueError(tr("username already includes a domain. Remove it there, or remove the setting domain"))
        return self
