"""Reads and writes the files of a folder in an SMB share, and classifies smbprotocol's errors."""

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

from duto_i18n import join, tr
from duto_nodes.connections.fileserver import BASE, FileServer
from duto_nodes.connections.filesystem import Entry
from duto_nodes.connections.smb.settings import SmbSettings
from duto_runtime import Failure, Misconfigured, Unavailable, seconds

_REQUEST_BYTES = 2**20

# A backslash would start a folder, and a colon a hidden stream of another file.
_FORBIDDEN_IN_NAMES = re.compile(r'[<>:"\\|?*\x00-\x1f]|[. ]$')
_BAD_NAME = tr('a name is too long, has one of <>:"\\|?*, or ends in a dot or a space. Change the setting `path`')

_NOT_FOUND = 0xC0000225
_TRANSIENT_STATUSES = {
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
# These mean: no such file, no such name, no such path, not found, and being deleted.
_ABSENT_STATUSES = {0xC000000F, 0xC0000034, 0xC000003A, _NOT_FOUND, 0xC0000056}


class SmbFolder(FileServer):
    """Has a connection cache of its own, since the process-wide one would let it borrow another's sign-in."""

    def __init__(self, settings: SmbSettings, *, reading: bool = False) -> None:
        self._base = PureWindowsPath(rf"\\{settings.host}\{settings.share}", settings.folder)
        super().__init__(str(self._base).rstrip("\\"), seconds(settings.timeout), reading=reading)
        self._settings = settings
        self._username = rf"{settings.domain}\{settings.username}" if settings.domain else settings.username
        self._cache: dict[str, Any] = {}
        self._cache_key = f"{settings.host.lower()}:{settings.port}"
        self._encrypted = False

    def close(self) -> None:
        """Disconnects without logging off, which would wait for the server. The server frees all that it held."""
        self._abort()
        while self._cache:
            if (connection := self._cache.popitem()[1]).transport:
                with suppress(OSError):
                    connection.disconnect(close=False)

    @property
    def _options(self) -> dict[str, Any]:
        """Returns the options of every call. It raises if disconnected, or smbclient would reconnect mid-operation."""
        connection = self._cache.get(self._cache_key)
        if not (connection and connection.transport.connected):
            raise SMBConnectionClosed(tr("closed by the server"))
        return {
            "username": self._username,
            "password": self._settings.password,
            "port": self._settings.port,
            "encrypt": self._settings.encrypt or None,  # False would refuse a server that requires encryption.
            "require_signing": True,
            "connection_timeout": self._watchdog.seconds,
            "connection_cache": self._cache,
        }

    def _connect(self) -> None:
        host, port = self._settings.host, self._settings.port
        # It is cached before it connects, so that a handshake that hangs or fails can be aborted and closed.
        connection = self._cache[self._cache_key] = Connection(uuid.uuid4(), host, port, require_signing=True)
        try:
            connection.connect(timeout=self._watchdog.seconds)
        except ValueError as error:
            raise Unavailable(
                tr("no connection to port {port} ({error})", port=port, error=error.__cause__ or error)
            ) from error
        if self._settings.encrypt and not connection.supports_encryption:
            raise Misconfigured(tr("the server cannot encrypt. Enable SMB 3 encryption on it, or set `encrypt: false`"))
        self._watchdog.feed()
        self._encrypted = smbclient.register_session(host, **self._options).encrypt_data

    def _abort(self) -> None:
        for connection in list(self._cache.values()):
            # The transport's own `close` waits for a send that is stuck.
            if connection.transport and connection.transport._sock:
                with suppress(OSError):
                    connection.transport._sock.shutdown(socket.SHUT_RDWR)

    def _describe_session(self) -> str:
        if self._encrypted:
            return tr("signed in as {user}, encrypted", user=self._username)
        return tr("signed in as {user}, signed but not encrypted", user=self._username)

    def _classify_driver_error(self, error: Exception) -> Failure | None:
        return _classify_error(error, self._username, self._reading)

    def _stat(self, path: PurePosixPath) -> Entry | None:
        try:
            status = smbclient.stat(self._remote_path(path), **self._options)
        except OSError as error:
            if _is_absent(error) and not (path == BASE and _is_unknown_share(error)):
                return None
            raise
        return Entry(status.st_size, stat.S_ISDIR(status.st_mode), status.st_mtime)

    def _entries(self, folder: PurePosixPath) -> Iterator[tuple[str, Entry]]:
        for entry in smbclient.scandir(self._remote_path(folder), **self._options):
            info = entry.smb_info
            is_folder = bool(info.file_attributes & stat.FILE_ATTRIBUTE_DIRECTORY)
            is_link = bool(info.file_attributes & stat.FILE_ATTRIBUTE_REPARSE_POINT)
            yield entry.name, Entry(info.end_of_file, is_folder, info.last_write_time.timestamp(), is_link=is_link)

    def _list_temporaries(self, folder: PurePosixPath) -> Iterator[tuple[str, float]]:
        for entry in smbclient.scandir(self._remote_path(folder), ".duto-*", **self._options):
            yield entry.name, entry.smb_info.last_write_time.timestamp()

    def _upload(self, source: BinaryIO, path: PurePosixPath) -> None:
        # Sharing deletion lets a later attempt remove it while the server still holds a dead writer's handle.
        with smbclient.open_file(
            self._remote_path(path), "xb", buffering=0, share_access="d", **self._options
        ) as target:
            while data := source.read(_REQUEST_BYTES):
                while data:
                    written = target.write(data)
                    if not written:
                        raise Misconfigured(tr("the server takes no more bytes. Check its free space and quota"))
                    data = data[written:]
                    self._watchdog.feed()
            target.flush()

    def _download(self, path: PurePosixPath, target: BinaryIO, size: int) -> None:
        with smbclient.open_file(
            self._remote_path(path), "rb", buffering=0, share_access="rwd", **self._options
        ) as source:
            while size and (data := source.read(min(size, _REQUEST_BYTES))):
                size -= target.write(data)
                self._watchdog.feed()

    def _rename(self, old: PurePosixPath, new: PurePosixPath) -> None:
        smbclient.rename(self._remote_path(old), self._remote_path(new), **self._options)

    def _remove(self, path: PurePosixPath) -> None:
        smbclient.remove(self._remote_path(path), **self._options)

    def _make_folder(self, path: PurePosixPath) -> None:
        smbclient.mkdir(self._remote_path(path), **self._options)

    def _remote_path(self, path: PurePosixPath) -> str:
        if any(_FORBIDDEN_IN_NAMES.search(part) for part in path.parts):
            raise Misconfigured(_BAD_NAME)
        return "\\".join([self.address, *path.parts])


def _is_absent(error: Exception) -> bool:
    return _status_of(error) in _ABSENT_STATUSES


def _is_unknown_share(error: Exception) -> bool:
    """Recognises a missing share. smbclient asks whether it is a DFS root, and raises the answer to that."""
    return _status_of(error) == _NOT_FOUND


def _classify_error(error: Exception, user: str, reading: bool) -> Failure | None:
    status = _status_of(error)
    if status in _TRANSIENT_STATUSES:
        return Unavailable(_TRANSIENT_STATUSES[status])
    if status is not None:
        return Misconfigured(
            _misconfiguration(status, user, reading) or tr("the server answered: {error}", error=error)
        )
    if isinstance(error, SMBAuthenticationError):
        return Misconfigured(join("", [_sign_in_refused(user), " (", error, ")"]))
    if isinstance(error, SMBException) and re.search("guest|signature", str(error)):
        return Misconfigured(
            tr(
                "the server took {user} for a guest, or its signature is wrong. Check username, password and domain",
                user=user,
            )
        )
    if isinstance(error, SMBException | OSError):
        return Unavailable(tr("the connection was lost ({error})", error=error))
    return None


def _misconfiguration(status: int, user: str, reading: bool) -> str | None:
    """Explains a known status that a person must fix."""
    if reading:
        denied = tr(
            "access denied. Let {user} list and read files, in the share's permissions and the folder's", user=user
        )
    else:
        denied = tr(
            "access denied. Let {user} create, rename and remove files, in the share's permissions and the folder's",
            user=user,
        )
    no_share = tr("the server has no such share. Check the setting `share`")
    return {
        **dict.fromkeys((0xC0000022, 0xC0000061), denied),
        **dict.fromkeys((0xC0000064, 0xC000006A, 0xC000006D), _sign_in_refused(user)),
        **dict.fromkeys((0xC00000CC, _NOT_FOUND), no_share),
        **dict.fromkeys((0xC000007F, 0xC0000044), tr("the disk is full, or the quota is used up")),
        0xC00000A2: tr("the share is read-only"),
        0xC000006E: tr("the account {user} is restricted", user=user),
        0xC000006F: tr("{user} may not sign in at this hour", user=user),
        0xC0000070: tr("{user} may not sign in from this machine", user=user),
        0xC0000071: tr("the password of {user} has expired", user=user),
        0xC0000072: tr("the account {user} is disabled", user=user),
        0xC0000193: tr("the account {user} has expired", user=user),
        0xC0000224: tr("the password of {user} must be changed", user=user),
        0xC0000234: tr("the account {user} is locked out", user=user),
        0xC0000033: _BAD_NAME,
        0xC000003A: tr("a folder in the path is missing, or is a file"),
    }.get(status)


def _sign_in_refused(user: str) -> str:
    return tr("the server refused the sign-in of {user}. Check username, password and domain", user=user)


def _status_of(error: Exception) -> int | None:
    if isinstance(error, SMBOSError):
        return int(error.ntstatus)
    return int(error.status) if isinstance(error, SMBResponseException) else None
