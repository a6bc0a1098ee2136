"""Pipelined reads, in bounded memory.

When replies outrun paramiko's own read-ahead, it asks for the same parts again and keeps the spare replies.
"""

from collections.abc import Callable
from typing import Any, BinaryIO

import paramiko
from paramiko import sftp

from duto_i18n import tr
from duto_nodes.connections.sftp.transfer import IN_FLIGHT, REQUEST_BYTES, Client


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
