"""Pipelined writes whose every reply is checked.

paramiko's own files drop the errors of pipelined writes and of closing, so this uses the request layer below them.
"""

from collections.abc import Callable
from typing import Any, BinaryIO

import paramiko
from paramiko import sftp

from duto_i18n import tr

REQUEST_BYTES = 32 * 1024
"""The most that every server must take."""
IN_FLIGHT = 64
_NEW_FILE = sftp.SFTP_FLAG_WRITE | sftp.SFTP_FLAG_CREATE | sftp.SFTP_FLAG_TRUNC
_FSYNC = b"fsync@openssh.com"


class Client(paramiko.SFTPClient):
    """Notes whether the server's greeting offers a way to flush a file, which paramiko would not tell."""

    can_flush = False

    def open_handle(self, path: str, flags: int) -> bytes:
        attributes = paramiko.SFTPAttributes()
        kind, reply = self._request(sftp.CMD_OPEN, path.encode(), flags, attributes)  # type: ignore[attr-defined]
        if kind != sftp.CMD_HANDLE:
            raise paramiko.SFTPError(tr("the server did not open the file"))
        return bytes(reply.get_binary())

    def _read_packet(self) -> tuple[int, bytes]:
        kind, data = super()._read_packet()  # type: ignore[misc]
        if kind == sftp.CMD_VERSION:
            self.can_flush = _FSYNC in data
        return kind, data


class Upload:
    def __init__(self, client: Client, progress: Callable[[], None]) -> None:
        self._client: Any = client
        self._progress = progress
        self._unanswered = 0
        self._error: Exception | None = None

    def send(self, source: BinaryIO, path: str) -> None:
        handle, offset = self._client.open_handle(path, _NEW_FILE), 0
        while not self._error and (data := source.read(REQUEST_BYTES)):
            self._ask(sftp.CMD_WRITE, handle, sftp.int64(offset), data)
            offset += len(data)
            self._await_replies(leaving=IN_FLIGHT - 1)
        self._await_replies(leaving=0)
        if self._client.can_flush and not self._error:
            self._ask(sftp.CMD_EXTENDED, _FSYNC, handle)
            self._await_replies(leaving=0)
        self._ask(sftp.CMD_CLOSE, handle)
        self._await_replies(leaving=0)
        if self._error:
            raise self._error

    def _ask(self, *request: object) -> None:
        self._client._async_request(self, *request)
        self._unanswered += 1

    def _await_replies(self, leaving: int) -> None:
        while self._unanswered > leaving:
            self._client._read_response()
            self._progress()

    def _async_response(self, kind: int, reply: paramiko.Message, _number: int) -> None:
        """paramiko calls this with each reply, in whatever order they come."""
        self._unanswered -= 1
        try:
            if kind != sftp.CMD_STATUS:
                raise paramiko.SFTPError(tr("the server did not confirm a write"))
            self._client._convert_status(reply)
        except (OSError, EOFError, paramiko.SFTPError) as error:
            self._error = self._error or error


class Download:
    def __init__(self, client: Client, progress: Callable[[], None], target: BinaryIO) -> None:
        self._client: Any = client
        self._progress = progress
        self._target = target
        self._handle = b""
        self._unanswered: dict[int, range] = {}
        self._error: Exception | None = None

    def fetch(self, path: str, size: int) -> None:
        self._handle = self._client.open_handle(path, sftp.SFTP_FLAG_READ)
        for offset in range(0, size, REQUEST_BYTES):
            self._ask(range(offset, min(offset + REQUEST_BYTES, size)))
            self._await_replies(leaving=IN_FLIGHT - 1)
            if self._error:
                break
        self._await_replies(leaving=0)
        self._client._request(sftp.CMD_CLOSE, self._handle)
        if self._error:
            raise self._error

    def _ask(self, part: range) -> None:
        number = self._client._async_request(self, sftp.CMD_READ, self._handle, sftp.int64(part.start), len(part))
        self._unanswered[number] = part

    def _await_replies(self, leaving: int) -> None:
        while len(self._unanswered) > leaving:
            self._client._read_response()
            self._progress()

    def _async_response(self, kind: int, reply: paramiko.Message, number: int) -> None:
        """paramiko calls this with each reply, in whatever order they come. One may hold less than was asked for."""
        part = self._unanswered.pop(number)
        try:
            if kind == sftp.CMD_STATUS:
                self._client._convert_status(reply)
            if kind != sftp.CMD_DATA or not (data := reply.get_binary()):
                raise paramiko.SFTPError(tr("the server sent no data"))
            self._target.seek(part.start)
            self._target.write(data)
        except EOFError:
            pass  # The file has become shorter, and so the copy is.
        except (OSError, paramiko.SFTPError) as error:
            self._error = self._error or error
        else:
            if rest := part[len(data) :]:
                self._ask(rest)
