"""Reads and writes the files of a folder on an SFTP server."""

import errno
import stat
import time
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import BinaryIO

import paramiko
from paramiko.ssh_exception import IncompatiblePeer

from duto_i18n import tr
from duto_nodes.connections.fileserver import FileServer
from duto_nodes.connections.filesystem import Entry
from duto_nodes.connections.sftp.session import Session
from duto_nodes.connections.sftp.settings import SftpSettings
from duto_nodes.connections.sftp.transfer import Download, SftpClient, Upload
from duto_runtime import Failure, Misconfigured, Unavailable, seconds


class SftpFolder(FileServer):
    def __init__(self, settings: SftpSettings, *, reading: bool = False) -> None:
        address = tr('"{folder}" on {host}:{port}', folder=settings.folder, host=settings.host, port=settings.port)
        super().__init__(address, seconds(settings.timeout), reading=reading)
        self._settings = settings
        self._session = Session(settings)
        self._connected: SftpClient | None = None

    def close(self) -> None:
        self._connected = None
        self._session.close()

    @property
    def _client(self) -> SftpClient:
        if not self._connected:
            raise EOFError
        return self._connected

    def _connect(self) -> None:
        transport = self._session.open()
        self._watchdog.feed()
        try:
            self._connected = SftpClient.from_transport(transport)
        except (paramiko.SSHException, paramiko.SFTPError) as error:
            if not transport.is_active():
                raise
            raise Misconfigured(
                tr("the sign-in worked, but the server gives this user no SFTP ({error})", error=error)
            ) from error

    def _abort(self) -> None:
        self._session.abort()

    def _describe_session(self) -> str:
        return tr(
            "signed in as {username} to the server with the key {server_key}",
            username=self._settings.username,
            server_key=self._session.server_key,
        )

    def _classify_driver_error(self, error: Exception) -> Failure | None:
        if isinstance(error, IncompatiblePeer):
            return Misconfigured(
                tr("the server offers no algorithm that is still considered safe ({error})", error=error)
            )
        if (
            isinstance(error, paramiko.SSHException | EOFError | ConnectionError | TimeoutError)
            or self._is_disconnected()
        ):
            cause = str(error).strip(": ") or tr("closed by the server")
            return Unavailable(tr("the connection was lost ({error})", error=cause))
        if isinstance(error, OSError) and error.errno == errno.EACCES:
            user = self._settings.username
            if self._reading:
                return Misconfigured(tr("permission denied. Let {user} list and read files", user=user))
            return Misconfigured(tr("permission denied. Let {user} create, rename and remove files", user=user))
        if isinstance(error, OSError) and error.errno == errno.ENOENT:
            return Misconfigured(tr("a folder in the path is missing, or is a file"))
        if isinstance(error, OSError | paramiko.SFTPError):
            return Misconfigured(
                tr('the server answered "{error}". Check its free space and quota, and the file\'s name', error=error)
            )
        return None

    def _is_disconnected(self) -> bool:
        """Checks the channel, since a closed one raises the same bare `OSError` as a server that refuses."""
        channel = self._connected and self._connected.get_channel()
        return bool(channel and (channel.closed or not channel.get_transport().is_active()))

    def _stat(self, path: PurePosixPath) -> Entry | None:
        try:
            attributes = self._client.stat(self._remote_path(path))
        except FileNotFoundError:
            return None
        return _entry(attributes)

    def _entries(self, folder: PurePosixPath) -> Iterator[tuple[str, Entry]]:
        for name, attributes in self._client.list_folder(self._remote_path(folder)):
            if not stat.S_ISLNK(attributes.st_mode or 0):
                yield name, _entry(attributes)
            elif target := self._stat(folder / name):
                yield name, target._replace(is_link=True)

    def _list_temporaries(self, folder: PurePosixPath) -> Iterator[tuple[str, float]]:
        for name, attributes in self._client.list_folder(self._remote_path(folder)):
            yield name, attributes.st_mtime or time.time()

    def _upload(self, source: BinaryIO, path: PurePosixPath) -> None:
        Upload(self._client, self._watchdog.feed).send(source, self._remote_path(path))

    def _download(self, path: PurePosixPath, target: BinaryIO, size: int) -> None:
        Download(self._client, self._watchdog.feed, target).fetch(self._remote_path(path), size)

    def _rename(self, old: PurePosixPath, new: PurePosixPath) -> None:
        self._client.rename(self._remote_path(old), self._remote_path(new))

    def _remove(self, path: PurePosixPath) -> None:
        self._client.remove(self._remote_path(path))

    def _make_folder(self, path: PurePosixPath) -> None:
        self._client.mkdir(self._remote_path(path))

    def _remote_path(self, path: PurePosixPath) -> bytes:
        return str(self._settings.folder / path).encode(errors="surrogateescape")


def _entry(attributes: paramiko.SFTPAttributes) -> Entry:
    return Entry(attributes.st_size or 0, stat.S_ISDIR(attributes.st_mode or 0), float(attributes.st_mtime or 0))
