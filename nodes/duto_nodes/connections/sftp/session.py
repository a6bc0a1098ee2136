"""Opens an SSH connection: verifies the server, and then signs in. No agent and nothing in `~/.ssh` is used."""

import logging
import socket
from contextlib import suppress
from io import StringIO

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from paramiko.ssh_exception import IncompatiblePeer

from duto_i18n import join, tr
from duto_nodes.connections.sftp.settings import HOW_TO_GET_HOST_KEY, SftpSettings, trusted_keys
from duto_runtime import Misconfigured, Unavailable, seconds

# paramiko's thread logs a traceback, with a record for each line, for every error that it also raises to the caller.
logging.getLogger("paramiko.transport").setLevel(logging.CRITICAL)


class Session:
    def __init__(self, settings: SftpSettings) -> None:
        self.server_key = ""
        """The fingerprint of the server's key, once it is verified."""
        self._settings = settings
        self._timeout = seconds(settings.timeout)
        self._socket: socket.socket | None = None
        self._transport: paramiko.Transport | None = None

    def open(self) -> paramiko.Transport:
        key = _load_private_key(self._settings.private_key, self._settings.passphrase)
        transport = self._connect_verified()
        self._sign_in(transport, key)
        return transport

    def abort(self) -> None:
        if connected := self._socket:
            with suppress(OSError):
                connected.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.abort()
        if self._transport:
            self._transport.close()
        if self._socket:
            self._socket.close()
        self._socket = self._transport = None

    def _connect_verified(self) -> paramiko.Transport:
        """Connects, and verifies the server's key.

        A server has a key of each type and shows one. A fingerprint does not tell its type, so each may be tried.
        """
        trusted = trusted_keys(self._settings.host_key)
        offered: dict[str, str] = {}
        while transport := self._handshake(set(trusted.values()), set(offered)):
            key = transport.get_remote_server_key()
            if key.fingerprint in trusted:
                self.server_key = key.fingerprint
                return transport
            self.close()
            offered_before = key.get_name() in offered
            offered[key.get_name()] = key.fingerprint
            trusts_key_of_unknown_type = None in trusted.values()
            if offered_before or not trusts_key_of_unknown_type:
                break
        shown = ", ".join(f"{fingerprint} ({key_type})" for key_type, fingerprint in offered.items())
        raise Misconfigured(
            tr(
                "the server offered {keys}, which is not in host_key, so no credentials were sent. Confirm "
                "the right key before you change the setting. {fix}",
                keys=shown,
                fix=HOW_TO_GET_HOST_KEY,
            )
        )

    def _handshake(self, preferred_types: set[str | None], tried_types: set[str]) -> paramiko.Transport | None:
        """Returns None if the server has no type of key beyond `tried_types`."""
        try:
            self._socket = socket.create_connection((self._settings.host, self._settings.port), self._timeout)
        except OSError as error:
            raise Unavailable(tr("no connection ({error})", error=error)) from error
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        transport = self._transport = paramiko.Transport(self._socket)
        # These expire after the caller's watchdog, which can tell silence from a refusal.
        transport.banner_timeout = transport.handshake_timeout = transport.auth_timeout = 2 * self._timeout
        options = transport.get_security_options()
        options.ciphers = sorted(options.ciphers, key=lambda name: "gcm" not in name)
        untried = [name for name in options.key_types if _key_type(name) not in tried_types]
        options.key_types = sorted(untried, key=lambda name: _key_type(name) not in preferred_types)
        transport.disabled_algorithms = {"keys": [f"{name}-cert-v01@openssh.com" for name in untried]}
        try:
            transport.start_client()
        except (paramiko.SSHException, EOFError, OSError) as error:
            if tried_types and isinstance(error, IncompatiblePeer):
                return None
            raise
        return transport

    def _sign_in(self, transport: paramiko.Transport, key: paramiko.PKey | None) -> None:
        username, password = self._settings.username, self._settings.password
        try:
            further_methods = transport.auth_publickey(username, key) if key else []
            if password and not transport.is_authenticated():
                further_methods = transport.auth_password(username, password)
        except paramiko.BadAuthenticationType as error:
            further_methods = error.allowed_types
        except paramiko.AuthenticationException as error:
            if not transport.is_active():
                raise Unavailable(tr("the server closed the connection during sign-in")) from error
            cause = tr("the server refused the sign-in of {username}", username=username)
            raise Misconfigured(join(". ", [cause, _sign_in_fix(bool(key), bool(password))])) from error
        if not transport.is_authenticated():
            methods = ", ".join(further_methods)
            raise Misconfigured(
                tr("the server wants {username} to sign in by one of: {methods}", username=username, methods=methods)
            )


def _sign_in_fix(has_key: bool, has_password: bool) -> str:
    if has_key and has_password:
        return tr("Check username, private_key and password")
    return tr("Check username and private_key") if has_key else tr("Check username and password")


def _key_type(algorithm: str) -> str:
    return "ssh-rsa" if algorithm.startswith("rsa-") else algorithm


def _load_private_key(text: str | None, passphrase: str | None) -> paramiko.PKey | None:
    """Reads the key with `cryptography`, which knows more formats than paramiko and needs no file."""
    if not text:
        return None
    load = serialization.load_ssh_private_key if "BEGIN OPENSSH" in text else serialization.load_pem_private_key
    try:
        key = load(text.encode("utf-8"), passphrase.encode() if passphrase else None)
    except TypeError:
        if passphrase:
            raise Misconfigured(tr("private_key is not encrypted. Remove passphrase")) from None
        raise Misconfigured(tr("private_key is encrypted. Give its passphrase")) from None
    except (ValueError, UnsupportedAlgorithm):
        cause = (
            tr("private_key cannot be read, or passphrase is wrong") if passphrase else tr("private_key cannot be read")
        )
        fix = tr(
            "Give the whole text of the key, from its -----BEGIN line. "
            "Convert a PuTTY key with `puttygen KEY.ppk -O private-openssh -o KEY`"
        )
        raise Misconfigured(join(". ", [cause, fix])) from None
    key_class: type[paramiko.PKey]
    match key:
        case ed25519.Ed25519PrivateKey():
            key_class = paramiko.Ed25519Key
        case ec.EllipticCurvePrivateKey():
            key_class = paramiko.ECDSAKey
        case rsa.RSAPrivateKey():
            return paramiko.RSAKey(key=key)
        case _:
            raise Misconfigured(tr("private_key must be an Ed25519, ECDSA or RSA key"))
    unencrypted = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    return key_class.from_private_key(StringIO(unencrypted.decode()))
