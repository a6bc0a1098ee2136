"""The forms in which a user may give a server's public key."""

import re
from base64 import b64decode, b64encode
from hashlib import sha256

from duto_i18n import tr

HOW_TO_GET = tr(
    "Ask the server's administrator, who gets it with `ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub`, "
    "or run `ssh-keyscan -p PORT HOST` on a network that you trust"
)

_FINGERPRINT = re.compile(r"(?:^|\s)(SHA256:[A-Za-z0-9+/]{43})=?(?:\s|$)")
_PUBLIC_KEY = re.compile(
    r"(?:^|\s)(ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp(?:256|384|521))\s+"
    r"(AAAA(?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)(?:\s|$)"
)


def trusted_keys(text: str) -> dict[str, str | None]:
    """The SHA256 fingerprint of each line's key, with the key's type where the line gives the key itself."""
    lines = (line.strip() for line in text.removeprefix("\ufeff").splitlines())
    keys = dict(_read(line) for line in lines if line and not line.startswith("#"))
    if not keys:
        raise ValueError(tr("it holds no key. {how_to_get}", how_to_get=HOW_TO_GET))
    return keys


def _read(line: str) -> tuple[str, str | None]:
    if line.startswith("@"):
        raise ValueError(tr("@cert-authority and @revoked lines are not supported. Give the server's own key"))
    if key := _PUBLIC_KEY.search(line):
        return "SHA256:" + b64encode(sha256(b64decode(key[2])).digest()).decode().rstrip("="), key[1]
    if fingerprint := _FINGERPRINT.search(line):
        return fingerprint[1], None
    raise ValueError(
        tr(
            "each line must be an Ed25519, ECDSA or RSA public key (ssh-ed25519 AAAA…), a known_hosts line, "
            "or a whole SHA256:… fingerprint. {how_to_get}",
            how_to_get=HOW_TO_GET,
        )
    )
