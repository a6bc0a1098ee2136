from typing import Annotated, Self

from pydantic import model_validator

from duto_i18n import tr
from duto_nodes.connections.host import Host
from duto_nodes.connections.sftp.host_keys import trusted_keys
from duto_runtime import Duration, Settings, setting
from duto_runtime.sdk.placeholders import NO_FIELDS_IN_FOLDER
from duto_runtime.sdk.settings import checked_by


class SftpSettings(Settings):
    """A folder on an SFTP server."""

    host: Host = setting(description=tr("The server's name or address."), example="sftp.example.com")
    port: int = setting(22, description=tr("The server's port."), ge=1, le=65535)
    host_key: Annotated[str, checked_by(trusted_keys)] = setting(
        description=tr(
            "The server's public key (`ssh-ed25519 AAAA…`), its `known_hosts` line, or its `SHA256:…` "
            "fingerprint. Give several, one on each line, while the server changes its key."
        ),
        example="SHA256:Zm9yIGV4YW1wbGUgb25seSwgbm90IGEgcmVhbCBrZXk",
    )
    username: str = setting(description=tr("Who signs in."), example="duto")
    password: str | None = setting(
        None, description=tr("Give this, `private_key`, or both for a server that asks for both."), secret=True
    )
    private_key: str | None = setting(
        None, description=tr("The text of an Ed25519, ECDSA or RSA key, in OpenSSH or PEM format."), secret=True
    )
    passphrase: str | None = setting(None, description=tr("Unlocks an encrypted `private_key`."), secret=True)
    folder: Annotated[str, NO_FIELDS_IN_FOLDER] = setting(
        ".",
        description=tr("The base folder, which must exist: absolute, or relative to where the user lands."),
        example="/upload",
    )
    timeout: Duration = setting("30s", description=tr("How long the server may stay silent before it counts as away."))

    @model_validator(mode="after")
    def _has_credentials(self) -> Self:
        if not (self.password or self.private_key):
            raise ValueError(tr("give password or private_key"))
        if self.passphrase and not self.private_key:
            raise ValueError(tr("passphrase unlocks a private_key, and there is none. Did you mean password?"))
        return self
