"""Declares the settings that name a folder on an SFTP server, and parses the server's public keys."""

import re
from base64 import b64decode, b64encode
from hashlib import sha256
from typing import Annotated, Self

from pydantic import model_validator

from duto_i18n import join, tr
from duto_nodes.connections.host import Host
from duto_runtime import Duration, Settings, setting
from duto_runtime.sdk.placeholders import NO_FIELDS_IN_FOLDER
from duto_runtime.sdk.settings import checked_by

HOW_TO_GET_HOST_KEY = tr(
    "Ask the server's administrator, who gets it with `ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub`, "
    "or run `ssh-keyscan -p PORT HOST` on a network that you trust"
)

_FINGERPRINT = re.compile(r"(?:^|\s)(SHA256:[A-Za-z0-9+/]{43})=?(?:\s|$)")
_PUBLIC_KEY = re.compile(
    r"(?:^|\s)(ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp(?:256|384|521))\s+"
    r"(AAAA(?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)(?:\s|$)"
)


def trusted_keys(text: str) -> dict[str, str | None]:
    """Returns the SHA256 fingerprint of each line's key, with the key's type if the line gives the key itself."""
    lines = (line.strip() for line in text.removeprefix("\ufeff").splitlines())
    keys = dict(_parse_host_key(line) for line in lines if line and not line.startswith("#"))
    if not keys:
        raise ValueError(join(". ", [tr("it holds no key"), HOW_TO_GET_HOST_KEY]))
    return keys


def _parse_host_key(line: str) -> tuple[str, str | None]:
    if line.startswith("@"):
        raise ValueError(tr("@cert-authority and @revoked lines are not supported. Give the server's own key"))
    if key := _PUBLIC_KEY.search(line):
        return "SHA256:" + b64encode(sha256(b64decode(key[2])).digest()).decode().rstrip("="), key[1]
    if fingerprint := _FINGERPRINT.search(line):
        return fingerprint[1], None
    raise ValueError(
        tr(
            "each line must be an Ed25519, ECDSA or RSA public key (ssh-ed25519 AAAA…), a known_hosts line, "
            "or a whole SHA256:… fingerprint. {fix}",
            fix=HOW_TO_GET_HOST_KEY,
        )
    )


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
    username: str = setting(description=tr("The user who signs in."), example="duto")
    password: str | None = setting(
        None,
        description=tr("The user's password. Give this or `private_key`, or both if the server asks for both."),
        secret=True,
    )
    private_key: str | None = setting(
        None, description=tr("The text of an Ed25519, ECDSA or RSA key, in OpenSSH or PEM format."), secret=True
    )
    passphrase: str | None = setting(None, description=tr("The passphrase of an encrypted `private_key`."), secret=True)
    folder: Annotated[str, NO_FIELDS_IN_FOLDER] = setting(
        ".",
        description=tr("The base folder, which must exist. It is absolute, or relative to the user's login folder."),
        example="/upload",
    )
    timeout: Duration = setting(
        "30s", description=tr("How long the server may stay silent before it counts as unavailable.")
    )

    @model_validator(mode="after")
    def _check_sftp_credentials(self) -> Self:
        if not (self.password or self.private_key):
            raise ValueError(tr("give password or private_key"))
        if self.passphrase and not self.private_key:
            raise ValueError(tr("passphrase unlocks a private_key, and there is none. Did you mean password?"))
        return self
