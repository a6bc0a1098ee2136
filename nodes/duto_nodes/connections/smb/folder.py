"""A folder in an SMB share."""

import re
import socket
import stat
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any, BinaryIO

import smbclient
from smbprotocol.connection import Connection
from smbprotocol.exceptions import (
    SMBAuthenticationError,
    SMBConnectionClosed,
    SMBException,
    SMBOSError,
    SMBResponseException,
)

from duto_i18n import tr
from duto_nodes.connections.fileserver import BASE, FileServer
from duto_nodes.connections.filesystem import Entry
from duto_nodes.connections.smb.settings import SmbSettings
from duto_runtime import Failure, Misconfigured, Unavailable, seconds

_REQUEST_BYTES = 2**20


class SmbFolder(FileServer):
    """It has a connection cache of its own: the process-wide one would let it borrow another's sign-in."""

    def __init__(self, settings: SmbSettings, *, reading: bool = False) -> None:
        self._base = PureWindowsPath(rf"\\{settings.host}\{settings.share}", settings.folder)
        super().__init__(str(self._base).rstrip("\\"), seconds(settings.timeout), reading=reading)
        self._settings = settings
        self._username = rf"{settings.domain}\{settings.username}" if settings.domain else settings.username
        self._cache: dict[str, Any] = {}
        self._cache_key = f"{settings.host.lower()}:{settings.port}"
        self._encrypted = False

    def close(self) -> None:
        """Without logging off, which would wait for the server. It frees all that a closed connection held."""
        self._cut()
        while self._cache:
            if (connection := self._cache.popitem()[1]).transport:
                with suppress(OSError):
                    connection.disconnect(close=False)

    @property
    def _options(self) -> dict[str, Any]:
        """For every call. Left to itself, smbclient would reconnect in the middle of an operation."""
        connection = self._cache.get(self._cache_key)
        if not (connection and connection.transport.connected):
            raise SMBConnectionClosed(tr("closed by the server"))
        return {
            "username": self._username,
            "password": self._settings.password,
            "port": self._settings.port,
            "encrypt": self._settings.encrypt or None,  # False would refuse a server that insists on it
            "require_signing": True,
            "connection_timeout": self._watchdog.seconds,
            "connection_cache": self._cache,
        }

    def _connect(self) -> None:
        host, port = self._settings.host, self._settings.port
        # Cached before it connects, so that a handshake that hangs or fails can be cut and closed.
        connection = self._cache[self._cache_key] = Connection(uuid.uuid4(), host, port, require_signing=True)
        try:
            connection.connect(timeout=self._watchdog.seconds)
        except ValueError as error:
            raise Unavailable(f"no connection to port {port} ({error.__cause__ or error})") from error
        if self._settings.encrypt and not connection.supports_encryption:
            raise Misconfigured(tr("the server cannot encrypt. Enable SMB 3 encryption on it, or set `encrypt: false`"))
        self._watchdog.feed()
        self._encrypted = smbclient.register_session(host, **self._options).encrypt_data

    def _cut(self) -> None:
        for connection in list(self._cache.values()):
            # The transport's own `close` waits for a send that is stuck.
            if connection.transport and connection.transport._sock:
                with suppress(OSError):
                    connection.transport._sock.shutdown(socket.SHUT_RDWR)

    def _describe(self) -> str:
        return f"signed in as {self._username}, {'encrypted' if self._encrypted else 'signed but not encrypted'}"

    def _sort(self, error: Exception) -> Failure | None:
        return sort(error, self._username, self._rights)

    def _stat(self, path: PurePosixPath) -> Entry | None:
        try:
            found = smbclient.stat(self._remote(path), **self._options)
        except OSError as error:
            if is_absence(error) and not (path == BASE and is_unknown_share(error)):
                return None
            raise
        return Entry(found.st_size, stat.S_ISDIR(found.st_mode), found.st_mtime)

    def _entries(self, folder: PurePosixPath) -> Iterator[tuple[str, Entry]]:
        for found in smbclient.scandir(self._remote(folder), **self._options):
            info = found.smb_info
            is_folder = bool(info.file_attributes & stat.FILE_ATTRIBUTE_DIRECTORY)
            is_link = bool(info.file_attributes & stat.FILE_ATTRIBUTE_REPARSE_POINT)
            yield found.name, Entry(info.end_of_file, is_folder, info.last_write_time.timestamp(), is_link=is_link)

    def _list(self, folder: PurePosixPath) -> Iterator[tuple[str, float]]:
        for found in smbclient.scandir(self._remote(folder), ".duto-*", **self._options):
            yield found.name, found.smb_info.last_write_time.timestamp()

    def _upload(self, source: BinaryIO, path: PurePosixPath) -> None:
        # Sharing deletion lets a later attempt remove it while the server still holds a dead writer's handle.
        with smbclient.open_file(self._remote(path), "xb", buffering=0, share_access="d", **self._options) as target:
            while data := source.read(_REQUEST_BYTES):
                while data:
                    written = target.write(data)
                    if not written:
                        raise Misconfigured(tr("the server takes no more bytes. Check its free space and quota"))
                    data = data[written:]
                    self._watchdog.feed()
            target.flush()

    def _download(self, path: PurePosixPath, target: BinaryIO, size: int) -> None:
        with smbclient.open_file(self._remote(path), "rb", buffering=0, share_access="rwd", **self._options) as source:
            while data := source.read(_REQUEST_BYTES):
                target.write(data)
                self._watchdog.feed()

    def _rename(self, old: PurePosixPath, new: PurePosixPath) -> None:
        smbclient.rename(self._remote(old), self._remote(new), **self._options)

    def _remove(self, path: PurePosixPath) -> None:
        smbclient.remove(self._remote(path), **self._options)

    def _make_folder(self, path: PurePosixPath) -> None:
        smbclient.mkdir(self._remote(path), **self._options)

    def _remote(self, path: PurePosixPath) -> str:
        if any(FORBIDDEN_IN_NAMES.search(part) for part in path.parts):
            raise Misconfigured(BAD_NAME)
        return "\\".join([self.address, *path.parts])


# A backslash would start a folder, and a colon a hidden stream of another file.
FORBIDDEN_IN_NAMES = re.compile(r'[<>:"\\|?*\x00-\x1f]|[. ]$')
BAD_NAME = tr('a name is too long, has one of <>:"\\|?*, or ends in a dot or a space. Change the setting `path`')

_DENIED = tr("access denied. Let {{user}} {{rights}}, in the share's permissions and the folder's")
_REFUSED = tr("the server refused the sign-in of {{user}}. Check username, password and domain")
_FULL = tr("the disk is full, or the quota is used up")
_NO_SHARE = tr("the server has no such share. Check the setting `share`")
_NOT_FOUND = 0xC0000225
_NEEDS_A_PERSON = {
    0xC0000022: _DENIED,
    0xC0000061: _DENIED,
    0xC00000A2: tr("the share is read-only"),
    0xC0000064: _REFUSED,
    0xC000006A: _REFUSED,
    0xC000006D: _REFUSED,
    0xC000006E: tr("the account {{user}} is restricted"),
    0xC000006F: tr("{{user}} may not sign in at this hour"),
    0xC0000070: tr("{{user}} may not sign in from this machine"),
    0xC0000071: tr("the password of {{user}} has expired"),
    0xC0000072: tr("the account {{user}} is disabled"),
    0xC0000193: tr("the account {{user}} has expired"),
    0xC0000224: tr("the password of {{user}} must be changed"),
    0xC0000234: tr("the account {{user}} is locked out"),
    0xC00000CC: _NO_SHARE,
    _NOT_FOUND: _NO_SHARE,
    0xC000007F: _FULL,
    0xC0000044: _FULL,
    0xC0000033: BAD_NAME,
    0xC000003A: tr("a folder on the way is missing, or is a file"),
}
_PASSING = {
    0xC0000043: tr("another program holds the file open"),
    0xC000005E: tr("no domain controller is available"),
    0xC000009A: tr("the server is short of resources"),
    0xC0000205: tr("the server is short of resources"),
    0xC00000D0: tr("the server takes no more connections"),
    0xC00000B5: tr("the server's storage timed out"),
    0xC00000C9: tr("the server disconnected the share"),
    0xC0000128: tr("the server closed the file"),
    0xC0000203: tr("the server ended the session"),
    0xC000035C: tr("the session expired"),
    0xC0000466: tr("the server is unavailable"),
    0xC0000467: tr("the share is unavailable"),
}
# No such file, name or path; not found; being deleted.
_ABSENT = {0xC000000F, 0xC0000034, 0xC000003A, _NOT_FOUND, 0xC0000056}


def is_absence(error: Exception) -> bool:
    return _status(error) in _ABSENT


def is_unknown_share(error: Exception) -> bool:
    """smbclient asks whether a missing share is a DFS root, and raises the answer to that."""
    return _status(error) == _NOT_FOUND


def sort(error: Exception, user: str, rights: str = "create, rename and remove files") -> Failure | None:
    status = _status(error)
    if status in _PASSING:
        return Unavailable(_PASSING[status])
    if status in _NEEDS_A_PERSON:
        return Misconfigured(_NEEDS_A_PERSON[status].format(user=user, rights=rights))
    if status is not None:
        return Misconfigured(tr("the server answered: {error}", error=error))
    if isinstance(error, SMBAuthenticationError):
        return Misconfigured(f"{_REFUSED.format(user=user)} ({error})")
    if isinstance(error, SMBException) and re.search("guest|signature", str(error)):
        guest = tr(
            "the server took {user} for a guest, or its signature is wrong. Check username, password and domain",
            user=user,
        )
        return Misconfigured(guest)
    if isinstance(error, SMBException | OSError):
        return Unavailable(tr("the connection was lost ({error})", error=error))
    return None


def _status(error: Exception) -> int | None:
    if isinstance(error, SMBOSError):
        return int(error.ntstatus)
    return int(error.status) if isinstance(error, SMBResponseException) else None
