"""Runs queries on one connection to SQL Server, and classifies the driver's errors."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import mssql_python
from mssql_python.exceptions import Error, OperationalError, ProgrammingError

from duto_i18n import join, tr
from duto_nodes.connections.sqlserver.settings import SqlServerSettings
from duto_runtime.sdk.duration import seconds
from duto_runtime.sdk.errors import Failure, Misconfigured, Unavailable

Row = Sequence[Any]

_LOGIN_SECONDS = 10
_SESSION_OPTIONS = (
    "LANGUAGE us_english",  # verbatim: errors are recognized by their English text.
    "DEADLOCK_PRIORITY LOW",  # In a deadlock with the application, Duto is the victim.
    "LOCK_TIMEOUT 1000",
)
_LOCK_TIMEOUT_MESSAGE = "Lock request time out period exceeded"  # verbatim
_TRANSIENT_ERRORS = {
    *(921, 922, 927, 6005, 18401),  # The server or the database is starting, stopping, upgrading or being restored.
    *(976, 983),  # An availability group is failing over.
    *(701, 802, 1204, 8645, 8651),  # It is short of memory.
    *(10928, 10929, 40197, 40501, 40613, 49918),  # Azure is busy, or is moving the database.
}
"""The numbers of errors that are temporary, although their SQLSTATE blames the query or the login."""


class LockTimeout(Unavailable):
    """A query gave up waiting for a lock. The session can still be used."""

    def __init__(self) -> None:
        super().__init__(tr("waiting for a transaction in SQL Server to release its locks"))


class Session:
    """A connection in autocommit mode, so that no query keeps its locks or sees a stale snapshot of a replica."""

    def __init__(self, settings: SqlServerSettings) -> None:
        # A pool would hand a broken connection to the next attempt.
        mssql_python.pooling(enabled=False)
        self._connection = mssql_python.connect(
            autocommit=True,
            timeout=_LOGIN_SECONDS,
            server=f"tcp:{settings.host},{settings.port}",
            database=settings.database,
            uid=settings.username,
            pwd=settings.password,
            encrypt="no" if settings.tls == "optional" else "yes",
            trustservercertificate="no" if settings.tls == "verify" else "yes",
            # A silent reconnection could reach a database that has been restored meanwhile.
            connectretrycount=0,
        )
        self._connection.timeout = math.ceil(seconds(settings.timeout))
        with self._cursor() as cursor:
            for option in _SESSION_OPTIONS:
                # An option that is set in a prepared statement would end with that statement.
                cursor.execute(f"SET {option}", use_prepare=False)

    def close(self) -> None:
        self._connection.close()

    def stream(self, query: str, parameters: Sequence[Any], fetch_size: int) -> Generator[Row]:
        """Yields the query's rows, with `fetch_size` of them in memory. Close the generator before the next query."""
        with self._cursor() as cursor:
            cursor.execute(query, *parameters)
            yield from _fetch_rows(cursor, fetch_size)

    def rows(self, query: str, *parameters: Any) -> list[Row]:
        return list(self.stream(query, parameters, 1000))

    def rows_if_allowed(self, query: str) -> list[Row]:
        """Returns the rows, or none if this login may not read the view or this edition lacks it."""
        try:
            return self.rows(query)
        except ProgrammingError:
            return []

    def records(self, query: str) -> list[dict[str, Any]]:
        """Returns each row by column name, for a procedure whose columns differ between versions."""
        with self._cursor() as cursor:
            cursor.execute(query)
            while not cursor.description and cursor.nextset():  # Row counts may come before the rows.
                pass
            names = [column[0] for column in cursor.description or ()]
            return [dict(zip(names, row, strict=True)) for row in _fetch_rows(cursor, 100)]

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        try:
            with closing(self._connection.cursor()) as cursor:
                yield cursor
        except Error as error:
            if _LOCK_TIMEOUT_MESSAGE in server_message(error):
                raise LockTimeout from error
            raise
        except RuntimeError as error:  # The driver raises it when the connection breaks inside a large value.
            raise Unavailable(tr("SQL Server broke off a query: {error}", error=error)) from error


def _fetch_rows(cursor: Any, fetch_size: int) -> Iterator[Row]:
    """Yields a cursor's rows, and raises if an error ended them early.

    ODBC may report an error in the middle of a fetch as a warning. The driver then ends the rows without raising.
    """
    while True:
        rows = cursor.fetchmany(fetch_size)
        # Each is like ("[40001] (1205)", text). Class 01 is for warnings, but 01S01 means "error in row".
        errors = [text for state, text in cursor.messages if not state.startswith("[01") or state.startswith("[01S01")]
        cursor.messages.clear()
        if errors:
            message = " ".join(text.rpartition("[SQL Server]")[2] for text in errors[:3])  # verbatim
            if _LOCK_TIMEOUT_MESSAGE in message:
                raise LockTimeout
            raise Unavailable(tr("SQL Server broke off a query: {error}", error=message))
        if not rows:
            return
        yield from map(tuple, rows)


def server_message(error: Exception) -> str:
    """Returns the server's text of a driver's error, without its prefixes. It is empty for any other exception."""
    if not isinstance(error, Error):
        return ""
    return (error.ddbc_error or error.driver_error).removeprefix("[Microsoft]").removeprefix("[SQL Server]").rstrip(".")


def classify_error(error: Exception, settings: SqlServerSettings) -> Failure | None:
    """Returns `Unavailable` for a driver's error that may pass, and `Misconfigured` for one that a person must fix."""
    if not isinstance(error, Error):
        return None
    message = server_message(error)
    server = tr("SQL Server at {host}:{port}", host=settings.host, port=settings.port)
    if "Failed to load the driver" in message:
        return Misconfigured(
            tr(
                "SQL Server's driver needs system libraries. On Debian or Ubuntu: apt-get install libltdl7 "
                "libkrb5-3 libgssapi-krb5-2"
            )
        )
    if "certificate" in message.lower() and isinstance(error, OperationalError):
        cause = tr("the certificate of {server} was refused: {error}", server=server, error=message)
        return Misconfigured(join(". ", [cause, tr("Add its authority to the system's, or set tls: trust")]))
    unavailable = Unavailable(tr("waiting for {server}: {error}", server=server, error=message))
    if getattr(error, "native_error", None) in _TRANSIENT_ERRORS:
        return unavailable
    if error.driver_error == "Invalid authorization specification" or "Cannot open database" in message:
        return Misconfigured(
            tr(
                "{server} refused the login: {error}. Check username, password and database",
                server=server,
                error=message,
            )
        )
    if isinstance(error, OperationalError):
        return unavailable
    return Misconfigured(tr("{server} refused a query: {error}", server=server, error=message))
