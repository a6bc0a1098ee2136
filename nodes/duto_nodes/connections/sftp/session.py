"""An SSH connection: verifying the server, then signing in. No agent and nothing in `~/.ssh` is used."""

import logging
import socket
from contextlib import suppress
from io import StringIO

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from paramiko.ssh_exception import IncompatiblePeer

from duto_i18n import tr
from duto_nodes.connections.sftp.settings import HOW_TO_GET, SftpSettings, trusted_keys
from duto_runtime import Misconfigured, Unavailable, seconds

# Its thread logs a traceback, a record for each line, for every error that it also raises to the caller.
logging.getLogger("paramiko.transport").setLevel(logging.CRITICAL)


class Session:
    def __init__(self, settings: SftpSettings) -> None:
        self.server_key = ""
        """The fingerprint that was verified."""
        self._settings = settings
        self._timeout = seconds(settings.timeout)
        self._socket: socket.socket | None = None
        self._transport: paramiko.Transport | None = None

    def open(self) -> paramiko.Transport:
        key = _private_key(self._settings.private_key, self._settings.passphrase)
        transport = self._verified()
        self._sign_in(transport, key)
        return transport

    def cut(self) -> None:
        if connected := self._socket:
            with suppress(OSError):
                connected.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.cut()
        if self._transport:
            self._transport.close()
        if self._socket:
            self._socket.close()
        self._socket = self._transport = None

    def _verified(self) -> paramiko.Transport:
        """A server has a key of each type and shows one. A fingerprint does not tell which, so each may be tried."""
        trusted = trusted_keys(self._settings.host_key)
        offered: dict[str, str] = {}
        while transport := self._handshake(set(trusted.values()), set(offered)):
            key = transport.get_remote_server_key()
            if key.fingerprint in trusted:
                self.server_key = key.fingerprint
                return transport
            self.close()
            again = key.get_name() in offered
            offered[key.get_name()] = key.fingerprint
            if again or None not in trusted.values():
                break
        shown = ", ".join(f"{fingerprint} ({kind})" for kind, fingerprint in offered.items())
        raise Misconfigured(
            tr(
                "the server offered {shown}, which is not in host_key, so no credentials were sent. Confirm "
                "the right key before you change the setting. {how_to_get}",
                shown=shown,
                how_to_get=HOW_TO_GET,
            )
        )

    def _handshake(self, wanted: set[str | None], seen: set[str]) -> paramiko.Transport | None:
        """None when the server has no type of key beyond those `seen`."""
        try:
            self._socket = socket.create_connection((self._settings.host, self._settings.port), self._timeout)
        except OSError as error:
            raise Unavailable(tr("no connection ({error})", error=error)) from error
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        transport = self._transport = paramiko.Transport(self._socket)
        # Later than the caller's watchdog, which tells silence from refusal.
        transport.banner_timeout = transport.handshake_timeout = transport.auth_timeout = 2 * self._timeout
        options = transport.get_security_options()
        options.ciphers = sorted(options.ciphers, key=lambda name: "gcm" not in name)
        unseen = [name for name in options.key_types if _key_type(name) not in seen]
        options.key_types = sorted(unseen, key=lambda name: _key_type(name) not in wanted)
        transport.disabled_algorithms = {"keys": [f"{name}-cert-v01@openssh.com" for name in unseen]}
        try:
            transport.start_client()
        except (paramiko.SSHException, EOFError, OSError) as error:
            if seen and isinstance(error, IncompatiblePeer):
                return None
            raise
        return transport

    def _sign_in(self, transport: paramiko.Transport, key: paramiko.PKey | None) -> None:
        username, password = self._settings.username, self._settings.password
        try:
            wanted = transport.auth_publickey(username, key) if key else []
            if password and not transport.is_authenticated():
                wanted = transport.auth_password(username, password)
        except paramiko.BadAuthenticationType as error:
            wanted = error.allowed_types
        except paramiko.AuthenticationException as error:
            if not transport.is_active():
                raise Unavailable(tr("the server closed the connection during sign-in")) from error
            given = " and ".join(name for name, on in {"private_key": key, "password": password}.items() if on)
            raise Misconfigured(
                tr(
                    "the server refused the sign-in of {username}. Check username and {given}",
                    username=username,
                    given=given,
                )
            ) from error
        if not transport.is_authenticated():
            raise Misconfigured(f"the server wants {username} to sign in by {' or '.join(wanted)}")


def _key_type(algorithm: str) -> str:
    return "ssh-rsa" if algorithm.startswith("rsa-") else algorithm


def _private_key(text: str | None, passphrase: str | None) -> paramiko.PKey | None:
    """Read by `cryptography`, which knows more formats than paramiko and needs no file."""
    if not text:
        return None
    load = serialization.load_ssh_private_key if "BEGIN OPENSSH" in text else serialization.load_pem_private_key
    try:
        key = load(text.encode("utf-8"), passphrase.encode() if passphrase else None)
    except TypeError:
        fix = tr("is not encrypted. Remove passphrase") if passphrase else tr("is encrypted. Give its passphrase")
        raise Misconfigured(f"private_key {fix}") from None
    except (ValueError, UnsupportedAlgorithm):
        raise Misconfigured(
            f"private_key cannot be read{', or passphrase is wrong' if passphrase else ''}. Give the whole text of the "
            "key, from its -----BEGIN line. Convert a PuTTY key with `puttygen KEY.ppk -O private-openssh -o KEY`"
        ) from None
    kind: type[paramiko.PKey]
    match key:
        case ed25519.Ed25519PrivateKey():
            kind = paramiko.Ed25519Key
        case ec.EllipticCurvePrivateKey():
            kind = paramiko.ECDSAKey
        case rsa.RSAPrivateKey():
            return paramiko.RSAKey(key=key)
        case _:
            raise Misconfigured(tr("private_key must be an Ed25519, ECDSA or RSA key"))
    plain = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    return kind.from_private_key(StringIO(plain.decode()))
