"""A folder in an SMB share."""

import socket
import stat
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any, BinaryIO

import smbclient
from smbprotocol.connection import Connection
from smbprotocol.exceptions import SMBConnectionClosed

from duto_i18n import tr
from duto_nodes.connections.fileserver import BASE, FileServer
from duto_nodes.connections.filesystem import Entry
from duto_nodes.connections.smb import errors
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
        return errors.sort(error, self._username, self._rights)

    def _stat(self, path: PurePosixPath) -> Entry | None:
        try:
            found = smbclient.stat(self._remote(path), **self._options)
        except OSError as error:
            if errors.is_absence(error) and not (path == BASE and errors.is_unknown_share(error)):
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
        if any(errors.FORBIDDEN_IN_NAMES.search(part) for part in path.parts):
            raise Misconfigured(errors.BAD_NAME)
        return "\\".join([self.address, *path.parts])
