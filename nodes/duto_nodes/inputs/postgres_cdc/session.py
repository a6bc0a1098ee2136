"""Opens the node's connections, and reads what the server sends in COPY mode."""

import select
import ssl

from psycopg import Error, OperationalError, errors
from psycopg.pq import ExecStatus

from duto_i18n import join, tr
from duto_nodes.connections import postgres
from duto_nodes.connections.postgres import Connection
from duto_nodes.connections.tls import default_tls
from duto_nodes.inputs.postgres_cdc.config import PostgresCdcConfig
from duto_runtime.sdk.errors import Misconfigured

_SETTINGS = {
    # These fix the text of values, whatever the role and the database have set.
    "DateStyle": "ISO",
    "IntervalStyle": "iso_8601",
    "TimeZone": "UTC",
    "bytea_output": "hex",
    "extra_float_digits": "3",
    "search_path": "pg_catalog",
    # A policy that hides rows is then an error.
    "row_security": "off",
    "default_transaction_read_only": "off",
    "default_transaction_isolation": r"read\ committed",  # verbatim
    "synchronous_commit": "local",
    "statement_timeout": "0",
    "lock_timeout": "2s",  # Autovacuum gives way after 1 s.
    "idle_session_timeout": "0",
    "wal_sender_timeout": "2min",
    "jit": "off",
}
_SSL_MODES = {"verify": "verify-full", "trust": "require", "optional": "prefer"}
_NOT_DIRECT = tr(
    "the dsn must reach PostgreSQL itself, since a pooler such as PgBouncer cannot carry replication. "
    "Give it the server's own host and port"
)
_TLS_ADVICE = tr("Set `tls: trust` to accept any certificate, or `tls: optional` for a server without TLS")


def connect(config: PostgresCdcConfig, *, replication: bool = False) -> Connection:
    """Opens a connection. Its settings are given at the start, because a pooler would keep a `SET` for others."""
    given = postgres.parse_dsn(config.dsn)
    options = [given.get("options", ""), *(f"-c {name}={value}" for name, value in _SETTINGS.items())]
    parameters = _tls_parameters(config, given) | {"options": " ".join(options)}
    try:
        connection = postgres.connect(config.dsn, parameters | ({"replication": "database"} if replication else {}))
    except Misconfigured as error:
        raise Misconfigured(_with_advice(str(error))) from None
    if connection.info.parameter_status("IntervalStyle") != _SETTINGS["IntervalStyle"]:
        connection.close()
        raise Misconfigured(_NOT_DIRECT)
    return connection


def _tls_parameters(config: PostgresCdcConfig, given: dict[str, str]) -> dict[str, str]:
    if config.tls is None and "sslmode" in given:
        return {}
    hosts = (given.get("hostaddr") or given.get("host", "")).split(",")
    tls = config.tls or ("verify" if "verify" in map(default_tls, hosts) else "optional")
    # The driver's own OpenSSL does not know where this system keeps its authorities.
    authorities = given.get("sslrootcert") or ssl.get_default_verify_paths().cafile or "system"
    return {"sslmode": _SSL_MODES[tls]} | ({"sslrootcert": authorities} if tls == "verify" else {})


def _with_advice(error: str) -> str:
    if "startup parameter" in error:
        return _NOT_DIRECT
    if "idle_session_timeout" in error:
        return tr("the server is older than PostgreSQL 14, which this node needs")
    return join(". ", [error, _TLS_ADVICE]) if "certificate" in error or "support SSL" in error else error


def start_copy(connection: Connection, statement: bytes) -> None:
    """Runs a statement that starts COPY mode. libpq is used directly, which takes a fifth of the time for a row."""
    result = connection.pgconn.exec_(statement)
    if result.status not in (ExecStatus.COPY_OUT, ExecStatus.COPY_BOTH):
        raise _as_failure(errors.error_from_result(result))


def receive(connection: Connection, seconds: float) -> bool:
    """Takes in what the server has sent, for `get_copy_data` to return. Says whether anything came in time."""
    readable = select.poll()
    readable.register(connection.pgconn.socket, select.POLLIN)
    if has_data := bool(readable.poll(seconds * 1000)):
        connection.pgconn.consume_input()
    return has_data


def end_copy(connection: Connection) -> None:
    """Raises the error with which the server has ended COPY mode, if there is one."""
    failure = None
    while (result := connection.pgconn.get_result()) and result.status != ExecStatus.COPY_IN:
        if result.status == ExecStatus.FATAL_ERROR:
            failure = failure or _as_failure(errors.error_from_result(result))
    if failure:
        raise failure


def _as_failure(error: Error) -> Error:
    """An error with no SQLSTATE is libpq's own, and means that the connection is lost."""
    return error if error.sqlstate else OperationalError(str(error))
