"""One connection to SQL Server, and what its errors mean."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import mssql_python
from mssql_python.exceptions import Error, OperationalError, ProgrammingError

from duto_i18n import tr
from duto_nodes.connections.sqlserver.settings import SqlServerSettings
from duto_runtime.sdk.duration import seconds
from duto_runtime.sdk.errors import Failure, Misconfigured, Unavailable

Row = Sequence[Any]

_LOGIN_SECONDS = 10
_OPTIONS = (
    "LANGUAGE us_english",  # Errors are known by their words.
    "DEADLOCK_PRIORITY LOW",  # In a deadlock with the application, Duto gives way.
    "LOCK_TIMEOUT 1000",
)
_LOCK_TIMEOUT = tr("Lock request time out period exceeded")
_PASSING = {
    *(921, 922, 927, 6005, 18401),  # The server or the database is starting, stopping, upgrading or being restored.
    *(976, 983),  # An availability group is failing over.
    *(701, 802, 1204, 8645, 8651),  # It is short of memory.
    *(10928, 10929, 40197, 40501, 40613, 49918),  # Azure is busy, or is moving the database.
}
"""The numbers of errors that pass by themselves, though their SQLSTATE blames the query or the login."""


class Locked(Unavailable):
    """A query gave up waiting for a lock. The session can still be used."""

    def __init__(self) -> None:
        super().__init__(tr("waiting for a transaction in SQL Server to release its locks"))


class Session:
    """Each query is a transaction of its own, so that none holds locks or sees a stale replica."""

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
            for option in _OPTIONS:
                # Unprepared, or it would end with the statement.
                cursor.execute(f"SET {option}", use_prepare=False)

    def close(self) -> None:
        self._connection.close()

    def stream(self, query: str, parameters: Sequence[Any], at_once: int) -> Generator[Row]:
        """Holds `at_once` rows in memory. Close it before the next query."""
        with self._cursor() as cursor:
            cursor.execute(query, *parameters)
            yield from _fetched(cursor, at_once)

    def rows(self, query: str, *parameters: Any) -> list[Row]:
        return list(self.stream(query, parameters, 1000))

    def rows_if_allowed(self, query: str) -> list[Row]:
        """No rows from a view that this login may not read, or that this edition lacks."""
        try:
            return self.rows(query)
        except ProgrammingError:
            return []

    def records(self, query: str) -> list[dict[str, Any]]:
        """Rows by column name, for a procedure whose columns differ between versions."""
        with self._cursor() as cursor:
            cursor.execute(query)
            while not cursor.description and cursor.nextset():  # Row counts may come before the rows.
                pass
            names = [column[0] for column in cursor.description or ()]
            return [dict(zip(names, row, strict=True)) for row in _fetched(cursor, 100)]

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        try:
            with closing(self._connection.cursor()) as cursor:
                yield cursor
        except Error as error:
            if _LOCK_TIMEOUT in said(error):
                raise Locked from error
            raise
        except RuntimeError as error:  # The driver's own, when the link is cut inside a large value.
            raise Unavailable(tr("SQL Server broke off a query: {error}", error=error)) from error


def _fetched(cursor: Any, at_once: int) -> Iterator[Row]:
    """ODBC may report an error among a fetch's rows as a mere warning, and the driver then just ends the rows."""
    while True:
        rows = cursor.fetchmany(at_once)
        # Each is like ("[40001] (1205)", text). Class 01 is for warnings, but 01S01 means "error in row".
        errors = [text for state, text in cursor.messages if not state.startswith("[01") or state.startswith("[01S01")]
        cursor.messages.clear()
        if errors:
            words = " ".join(text.rpartition("[SQL Server]")[2] for text in errors[:3])
            raise (
                Locked
                if _LOCK_TIMEOUT in words
                else Unavailable(tr("SQL Server broke off a query: {words}", words=words))
            )
        if not rows:
            return
        yield from map(tuple, rows)


def said(error: Exception) -> str:
    """The server's words."""
    if not isinstance(error, Error):
        return ""
    return (error.ddbc_error or error.driver_error).removeprefix("[Microsoft]").removeprefix("[SQL Server]").rstrip(".")


def failure(error: Exception, settings: SqlServerSettings) -> Failure | None:
    if not isinstance(error, Error):
        return None
    words, place = said(error), tr("SQL Server at {host}:{port}", host=settings.host, port=settings.port)
    if "Failed to load the driver" in words:
        return Misconfigured(
            tr(
                "SQL Server's driver needs system libraries. On Debian or Ubuntu: apt-get install libltdl7 "
                "libkrb5-3 libgssapi-krb5-2"
            )
        )
    if "certificate" in words.lower() and isinstance(error, OperationalError):
        return Misconfigured(
            tr(
                "the certificate of {place} was refused: {words}. Add its authority to the system's, or set tls: trust",
                place=place,
                words=words,
            )
        )
    if getattr(error, "native_error", None) in _PASSING:
        return Unavailable(tr("waiting for {place}: {words}", place=place, words=words))
    if error.driver_error == "Invalid authorization specification" or "Cannot open database" in words:
        return Misconfigured(
            tr("{place} refused the login: {words}. Check username, password and database", place=place, words=words)
        )
    if isinstance(error, OperationalError):
        return Unavailable(tr("waiting for {place}: {words}", place=place, words=words))
    return Misconfigured(tr("{place} refused a query: {words}", place=place, words=words))
