"""Defines the `tls` setting of a connection to a database, and checks a `ca_certificate`."""

import ssl
from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated, Literal

from pydantic import BeforeValidator

from duto_i18n import tr

TlsMode = Literal["verify", "trust", "optional"]


def _from_bool(tls: object) -> object:
    if isinstance(tls, bool):
        return "verify" if tls else "optional"
    return tls


Tls = Annotated[TlsMode, BeforeValidator(_from_bool, json_schema_input_type=TlsMode | bool)]


def default_tls(host: str) -> TlsMode:
    """Returns `verify`, unless the host is on this machine, where no network carries the traffic."""
    with suppress(ValueError):
        if ip_address(host).is_loopback:
            return "optional"
    is_unix_socket = not host or host.startswith(("/", "@"))
    return "optional" if is_unix_socket or host == "localhost" else "verify"


def check_certificates(text: str) -> str:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except (ssl.SSLError, ValueError, TypeError):
        raise ValueError(tr("give the certificate itself as PEM, starting at -----BEGIN CERTIFICATE-----")) from None
    return text
