"""Runs queries on one connection to MySQL or MariaDB, and classifies the driver's errors.

PyMySQL signs in and runs small queries. It has no interface for the binary log, and it parses rows too slowly for a
snapshot, so for those two this module reads the protocol's packets from its socket.
"""

import select
import socket
import ssl
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pymysql
from pymysql.constants import COMMAND, CR, ER
from pymysql.err import raise_mysql_exception

from duto_i18n import join, tr
from duto_nodes.connections.tls import default_tls
from duto_nodes.inputs.mysql_cdc.config import MySqlSettings
from duto_runtime.sdk.errors import Failure, Misconfigured, Unavailable

TIMEOUT_SECONDS = 60
LOCK_WAIT_SECONDS = 20
EOF = 0xFE
"""The first byte of the short packet that ends a result."""

_ERROR = 0xFF
_MAX_PACKET_BYTES = 0xFFFFFF
_RECEIVE_BYTES = 256 * 1024
_LENGTH_BYTES = {0xFC: 2, 0xFD: 3, 0xFE: 8}
# Text arrives in its column's character set, as it does in the log.
_SESSION_OPTIONS = (
    "SET SESSION character_set_results = NULL, time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES', "
    "sql_select_limit = 18446744073709551615, sql_auto_is_null = 0, sql_quote_show_create = 1, max_sort_length = 16384,"
    f" lock_wait_timeout = {LOCK_WAIT_SECONDS}, net_write_timeout = 3600, wait_timeout = 86400"
)
_REFUSED_LOGIN = (ER.ACCESS_DENIED_ERROR, ER.DBACCESS_DENIED_ERROR, ER.HOST_NOT_PRIVILEGED, 1698)
_TRANSIENT_ERRORS = {
    *(ER.CON_COUNT_ERROR, ER.TOO_MANY_USER_CONNECTIONS, ER.USER_LIMIT_REACHED, ER.OUT_OF_RESOURCES),
    *(ER.SERVER_SHUTDOWN, ER.QUERY_INTERRUPTED, ER.LOCK_WAIT_TIMEOUT, ER.LOCK_DEADLOCK),
    *range(ER.ABORTING_CONNECTION, ER.NET_WRITE_INTERRUPTED + 1),
    *(1927, 4031),  # The server has closed the connection.
    *(1969, 3024),  # The query took longer than the server allows.
    ER.MASTER_FATAL_ERROR_READING_BINLOG,  # The next attempt finds out whether it is a gap.
}


class Session:
    """A connection in autocommit mode, so that no query keeps its locks or sees old rows."""

    def __init__(self, settings: MySqlSettings) -> None:
        self._connection = pymysql.connect(
            host=settings.host,
            port=settings.port,
            user=settings.username,
            password=settings.password.encode(),
            ssl=_tls_context(settings),
            charset="utf8mb4",
            autocommit=True,
            init_command=_SESSION_OPTIONS,
            read_timeout=TIMEOUT_SECONDS,
            write_timeout=TIMEOUT_SECONDS,
            program_name="duto",
        )
        self._socket: socket.socket = self._connection._sock  # type: ignore[attr-defined]
        self._buffer = bytearray()
        self._parts: list[bytes] = []
        """The start of a payload that takes several packets."""

    def close(self) -> None:
        with suppress(pymysql.Error):
            self._connection.close()

    def rows(self, query: str, *parameters: Any) -> list[tuple[Any, ...]]:
        with self._connection.cursor() as cursor:
            cursor.execute(query, parameters or None)
            return list(cursor.fetchall())

    def value(self, query: str, *parameters: Any) -> Any:
        return self.rows(query, *parameters)[0][0]

    def raw_rows(self, query: str) -> Iterator[bytes]:
        """Yields each row of a query as its packet. Read them all before the next query."""
        self.send(COMMAND.COM_QUERY, query.encode())
        are_rows = False  # The columns' definitions come first.
        while True:
            for payload in self.receive():
                if payload[0] < EOF:
                    if are_rows:
                        yield payload
                elif not is_end(payload):
                    yield payload
                elif are_rows:
                    return
                else:
                    are_rows = True

    def send(self, command: int, body: bytes) -> None:
        data = bytes([command]) + body
        for number, start in enumerate(range(0, len(data) + 1, _MAX_PACKET_BYTES)):
            part = data[start : start + _MAX_PACKET_BYTES]
            self._socket.sendall(len(part).to_bytes(3, "little") + bytes([number]) + part)

    def is_readable(self, wait: float) -> bool:
        if isinstance(self._socket, ssl.SSLSocket) and self._socket.pending():
            return True
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(wait * 1000))

    def receive(self) -> list[bytes]:
        """Waits for more bytes, and returns the payloads that they complete, which may be none."""
        if not (received := self._socket.recv(_RECEIVE_BYTES)):
            raise pymysql.OperationalError(CR.CR_SERVER_LOST, tr("it closed the connection"))
        buffer = self._buffer
        buffer += received
        if len(buffer) < 4 + int.from_bytes(buffer[:3], "little"):
            return []
        data, start, size = bytes(buffer), 4, len(buffer)
        payloads: list[bytes] = []
        while start <= size:
            length = data[start - 4] | data[start - 3] << 8 | data[start - 2] << 16
            if (end := start + length) > size:
                break
            if length == _MAX_PACKET_BYTES:
                self._parts.append(data[start:end])
            elif self._parts:
                payloads.append(b"".join([*self._parts, data[start:end]]))
                self._parts.clear()
            else:
                payloads.append(data[start:end])
            start = end + 4
        del buffer[: start - 4]
        return payloads


def is_end(payload: bytes) -> bool:
    """Says whether a payload ends a result. If it holds the server's error, that is raised."""
    if payload[0] == _ERROR:
        raise_mysql_exception(payload)
    return payload[0] == EOF and len(payload) < 9


def read_length(data: bytes, at: int) -> tuple[int, int]:
    """Returns the protocol's length-encoded integer at this offset, and the offset after it."""
    if (size := _LENGTH_BYTES.get(data[at])) is None:
        return data[at], at + 1
    return int.from_bytes(data[at + 1 : at + 1 + size], "little"), at + 1 + size


def quote_name(*parts: str) -> str:
    return ".".join(f"`{part.replace('`', '``')}`" for part in parts)


def error_code(error: Exception) -> int | None:
    is_coded = isinstance(error, pymysql.Error) and error.args and isinstance(error.args[0], int)
    return error.args[0] if is_coded else None


def classify_error(error: Exception, settings: MySqlSettings) -> Failure | None:
    """Returns `Unavailable` for a driver's error that may pass, and `Misconfigured` for one that a person must fix."""
    if not isinstance(error, pymysql.Error | ConnectionError | TimeoutError | ssl.SSLError):
        return None
    code = error_code(error)
    message = error.args[-1] if code else str(error)
    server = tr("MySQL at {host}:{port}", host=settings.host, port=settings.port)
    if isinstance(getattr(error, "original_exception", None), ssl.SSLCertVerificationError):
        cause = tr("the certificate of {server} was refused: {error}", server=server, error=message)
        return Misconfigured(join(". ", [cause, tr("Add its authority to the system's, or set tls: trust")]))
    if code == CR.CR_SSL_CONNECTION_ERROR:
        return Misconfigured(tr("{server} does not offer TLS. Turn it on there, or set tls: optional", server=server))
    if code in _REFUSED_LOGIN:
        return Misconfigured(
            tr("{server} refused the login: {error}. Check username and password", server=server, error=message)
        )
    is_network_error = not code or CR.CR_ERROR_FIRST <= code <= CR.CR_SERVER_LOST
    if is_network_error or code in _TRANSIENT_ERRORS:
        return Unavailable(tr("waiting for {server}: {error}", server=server, error=message))
    return Misconfigured(tr("{server} refused a query: {error}", server=server, error=message))


def _tls_context(settings: MySqlSettings) -> ssl.SSLContext | None:
    """Returns None for `optional`, which is what the driver does by itself."""
    mode = settings.tls or default_tls(settings.host)
    if mode == "optional":
        return None
    context = ssl.create_default_context()
    if mode == "trust":
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
