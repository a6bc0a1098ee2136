"""Connects to the fake server, and fails with the real driver's errors."""

import json
import pickle
import socket
from itertools import islice

from mssql_python.exceptions import sqlstate_to_exception

_DRIVER = "[Microsoft][ODBC Driver 18 for SQL Server]"


def driver_error(state, text, number=0):
    error = sqlstate_to_exception(state, _DRIVER + text)
    error.native_error = number
    return error


class Connection:
    def __init__(self, *, server, uid, pwd, database, autocommit=False, timeout=0, **_tls):
        host, port = server.removeprefix("tcp:").split(",")
        self.autocommit, self.timeout = autocommit, 0
        try:
            self._socket = socket.create_connection((host, int(port)), timeout or None)
        except OSError:
            raise driver_error("08001", "TCP Provider: Error code 0x2749") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies = self._socket.makefile("rb")
        self.busy = None
        try:
            self.ask("login", uid, pwd, database)
        except Exception:
            self.close()
            raise

    def ask(self, *request):
        try:
            self._socket.settimeout(self.timeout or None)
            self._socket.sendall(json.dumps(request, default=lambda data: {"hex": data.hex()}).encode() + b"\n")
            state, reply = pickle.load(self._replies)
        except TimeoutError:
            raise driver_error("HYT00", "Query timeout expired") from None
        except (OSError, EOFError, pickle.UnpicklingError):
            raise driver_error("08S01", "Communication link failure") from None
        if isinstance(state, Exception):
            raise state
        if state:
            raise driver_error(state, f"[SQL Server]{reply}")
        return reply

    def cursor(self):
        return Cursor(self)

    def commit(self):
        self.ask("end", "COMMIT")

    def rollback(self):
        self.ask("end", "ROLLBACK")

    def close(self):
        self._replies.close()
        self._socket.close()


class Cursor:
    def __init__(self, connection):
        self._connection = connection

    def execute(self, operation, *parameters, use_prepare=True):
        connection = self._connection
        if connection.busy not in (None, self):
            raise driver_error("HY000", "Connection is busy with results for another command")
        names, rows = connection.ask("execute", operation, parameters, connection.autocommit)
        # Without NOCOUNT, a procedure's own statements send their row counts before its rows.
        self._results = [None] * operation.startswith("EXEC sys.sp_cdc_help") + [[(name,) for name in names] or None]
        self.description = self._results.pop(0)
        self._rows, self._diagnostics, self.messages = iter(rows), [], []
        connection.busy = self if rows else None
        return self

    def nextset(self):
        more = bool(self._results)
        self.description = self._results.pop(0) if more else None
        return more

    def cut_link(self):
        """Breaks the connection as inside a `(max)` value, where the driver raises no DB-API error."""

        def rows():
            yield from ()
            raise RuntimeError("Error fetching LOB for column 2, cType=-2, loop=3, SQLGetData return=-1")

        self._rows = rows()

    def interrupt(self, after, state, number, text):
        """Ends the rows as ODBC may when an error follows some of them: the fetch succeeds, and leaves a message."""
        self._rows = islice(self._rows, after)
        self._diagnostics = [(f"[{state}] ({number})", f"{_DRIVER}[SQL Server]{text}")]

    def fetchmany(self, size):
        if self.description is None:
            raise driver_error("24000", "Invalid cursor state")
        rows = list(islice(self._rows, size))
        if len(rows) < size:
            self.messages += self._diagnostics
            self._diagnostics = []
        if not rows:
            self.close()
        return rows

    def fetchall(self):
        self.close()
        return list(self._rows)

    def close(self):
        if self._connection.busy is self:
            self._connection.busy = None


connect = Connection
