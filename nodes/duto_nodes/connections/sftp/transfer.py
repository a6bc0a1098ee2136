"""Uploads and downloads files with pipelined requests, in bounded memory, and checks every reply.

It uses the request layer below paramiko's file objects. Those drop the errors of pipelined writes and of closing. And
when replies outrun their read-ahead, they ask for the same parts again and keep the spare replies.
"""

from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import paramiko
from paramiko import sftp

from duto_i18n import tr

REQUEST_BYTES = 32 * 1024
"""The largest request that every server must accept."""
MAX_IN_FLIGHT = 64
_NEW_FILE = sftp.SFTP_FLAG_WRITE | sftp.SFTP_FLAG_CREATE | sftp.SFTP_FLAG_TRUNC
_FSYNC = b"fsync@openssh.com"


class SftpClient(paramiko.SFTPClient):
    """Records whether the server's greeting offers a way to flush a file, which paramiko does not expose."""

    can_flush = False

    def open_handle(self, path: bytes, flags: int) -> bytes:
        attributes = paramiko.SFTPAttributes()
        packet_type, reply = self._request(sftp.CMD_OPEN, path, flags, attributes)  # type: ignore[attr-defined]
        if packet_type != sftp.CMD_HANDLE:
            raise paramiko.SFTPError(tr("the server did not open the file"))
        return bytes(reply.get_binary())

    def list_folder(self, path: bytes) -> Iterator[tuple[str, paramiko.SFTPAttributes]]:
        """Yields each name with its attributes. paramiko's own listing fails if one name is not UTF-8."""
        request = self._request  # type: ignore[attr-defined]
        handle = request(sftp.CMD_OPENDIR, path)[1].get_binary()
        while True:
            try:
                reply = request(sftp.CMD_READDIR, handle)[1]
            except EOFError:  # The folder has ended. If it was the connection, closing the handle fails too.
                break
            for _ in range(reply.get_int()):
                name, _long_name = reply.get_binary().decode(errors="surrogateescape"), reply.get_binary()
                attributes = paramiko.SFTPAttributes._from_msg(reply)  # type: ignore[attr-defined]
                if name not in (".", ".."):
                    yield name, attributes
        request(sftp.CMD_CLOSE, handle)

    def _read_packet(self) -> tuple[int, bytes]:
        packet_type, data = super()._read_packet()  # type: ignore[misc]
        if packet_type == sftp.CMD_VERSION:
            self.can_flush = _FSYNC in data
        return packet_type, data


class Upload:
    def __init__(self, client: SftpClient, on_progress: Callable[[], None]) -> None:
        self._client: Any = client
        self._on_progress = on_progress
        self._in_flight = 0
        self._error: Exception | None = None

    def send(self, source: BinaryIO, path: bytes) -> None:
        handle, offset = self._client.open_handle(path, _NEW_FILE), 0
        while not self._error and (data := source.read(REQUEST_BYTES)):
            self._send_request(sftp.CMD_WRITE, handle, sftp.int64(offset), data)
            offset += len(data)
            self._await_replies(max_in_flight=MAX_IN_FLIGHT - 1)
        self._await_replies(max_in_flight=0)
        if self._client.can_flush and not self._error:
            self._send_request(sftp.CMD_EXTENDED, _FSYNC, handle)
            self._await_replies(max_in_flight=0)
        self._send_request(sftp.CMD_CLOSE, handle)
        self._await_replies(max_in_flight=0)
        if self._error:
            raise self._error

    def _send_request(self, *request: object) -> None:
        self._client._async_request(self, *request)
        self._in_flight += 1

    def _await_replies(self, max_in_flight: int) -> None:
        while self._in_flight > max_in_flight:
            self._client._read_response()
            self._on_progress()

    def _async_response(self, packet_type: int, reply: paramiko.Message, _number: int) -> None:
        """Handles a reply. paramiko calls this for each one, in whatever order they come."""
        self._in_flight -= 1
        try:
            if packet_type != sftp.CMD_STATUS:
                raise paramiko.SFTPError(tr("the server did not confirm a write"))
            self._client._convert_status(reply)
        except (OSError, EOFError, paramiko.SFTPError) as error:
            self._error = self._error or error


class Download:
    def __init__(self, client: SftpClient, on_progress: Callable[[], None], target: BinaryIO) -> None:
        self._client: Any = client
        self._on_progress = on_progress
        self._target = target
        self._handle = b""
        self._in_flight: dict[int, range] = {}
        self._error: Exception | None = None

    def fetch(self, path: bytes, size: int) -> None:
        self._handle = self._client.open_handle(path, sftp.SFTP_FLAG_READ)
        for offset in range(0, size, REQUEST_BYTES):
            self._send_request(range(offset, min(offset + REQUEST_BYTES, size)))
            self._await_replies(max_in_flight=MAX_IN_FLIGHT - 1)
            if self._error:
                break
        self._await_replies(max_in_flight=0)
        self._client._request(sftp.CMD_CLOSE, self._handle)
        if self._error:
            raise self._error

    def _send_request(self, byte_range: range) -> None:
        number = self._client._async_request(
            self, sftp.CMD_READ, self._handle, sftp.int64(byte_range.start), len(byte_range)
        )
        self._in_flight[number] = byte_range

    def _await_replies(self, max_in_flight: int) -> None:
        while len(self._in_flight) > max_in_flight:
            self._client._read_response()
            self._on_progress()

    def _async_response(self, packet_type: int, reply: paramiko.Message, number: int) -> None:
        """Handles a reply, which may hold less than was asked for. paramiko calls this for each, in any order."""
        byte_range = self._in_flight.pop(number)
        try:
            if packet_type == sftp.CMD_STATUS:
                self._client._convert_status(reply)
            if packet_type != sftp.CMD_DATA or not (data := reply.get_binary()):
                raise paramiko.SFTPError(tr("the server sent no data"))
            self._target.seek(byte_range.start)
            self._target.write(data)
        except EOFError:
            pass  # The file has become shorter, and so the copy is.
        except (OSError, paramiko.SFTPError) as error:
            self._error = self._error or error
        else:
            if rest := byte_range[len(data) :]:
                self._send_request(rest)
