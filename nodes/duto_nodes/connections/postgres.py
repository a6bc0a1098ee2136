"""Connects to PostgreSQL, and classifies its errors."""

import re
from collections.abc import Mapping
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from duto_i18n import tr
from duto_runtime.sdk.errors import Failure, Misconfigured, Unavailable

Connection = psycopg.Connection[tuple[Any, ...]]

_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
    "fallback_application_name": "duto",
}
_MALFORMED_DSN = tr(
    "the dsn is malformed. Write it as postgresql://user:password@host:5432/database, with special "
    "characters in the password percent-encoded (@ as %40, / as %2F, % as %25), or as host=... user=... "
    "password='...' dbname=..."
)
# libpq gives no SQLSTATE for a failed connection. An error that is not known to be transient needs a person.
_TRANSIENT_CONNECT_ERROR = re.compile(
    r"refused|timeout|timed out|unreachable|no route|resolve|translate host|no such file|reset by peer|closed the conn"
    r"|eof detected|database system is|too many|slots are reserved|no more connections|not currently accepting"
    r"|terminating connection|temporarily|login has been failing",
    re.IGNORECASE,
)
# This takes priority, because one address of a host may be closed while another refuses the sign-in.
_SIGN_IN_ERROR = re.compile(r"authentication failed|no password supplied|pg_hba|does not exist|permission denied for")
# These are the classes for connections, rollbacks, resources, operator intervention and I/O, and then the codes for a
# lock that is not available, an object in use, and a transaction that timed out.
_TRANSIENT_SQLSTATES = ("08", "40", "53", "57", "58", "55P03", "55006", "25P03", "25P04")


def connect(dsn: str, overrides: Mapping[str, str] = {}) -> Connection:
    """Opens an autocommit connection with `$1` placeholders, which leave a `%` in a name alone.

    It notices a peer that dies silently, and prepares no statements, so it works through a transaction pooler.
    """
    parameters = parse_dsn(dsn)
    settings: dict[str, Any] = _DEFAULTS | parameters | dict(overrides) | {"client_encoding": "utf8"}
    try:
        return psycopg.connect(autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor, **settings)
    except (psycopg.Error, UnicodeError) as error:
        text = " ".join(str(error).split())
    is_transient = _TRANSIENT_CONNECT_ERROR.search(text) and not _SIGN_IN_ERROR.search(text)
    failure = Unavailable if is_transient else Misconfigured
    if password := parameters.get("password"):
        text = text.replace(password, "***")
    raise failure(tr("cannot connect to PostgreSQL: {error}", error=text))


def parse_dsn(dsn: str) -> dict[str, str]:
    """Parses a dsn, and refuses a malformed one without showing any part of it, since it may have a password.

    libpq's own error quotes what it cannot parse.
    """
    try:
        parameters = {name: str(value) for name, value in conninfo_to_dict(dsn).items()}
    except (psycopg.Error, UnicodeError):
        raise Misconfigured(_MALFORMED_DSN) from None
    # libpq reads parts of an unescaped password as the host, database or port, and would show them in its errors.
    password_in_host = "@" in parameters.get("host", "")[1:]
    password_in_database = re.match(r"postgres(ql)?://[^/]*/[^?]*@", dsn)
    password_in_port = not re.fullmatch(r"[0-9,]*", parameters.get("port", ""))
    if password_in_host or password_in_database or password_in_port:
        raise Misconfigured(_MALFORMED_DSN)
    return parameters


def classify(error: Exception) -> Failure | None:
    """Returns a driver's error as `Unavailable` or `Misconfigured`, or None for any other error."""
    if not isinstance(error, psycopg.Error):
        return None
    if error.sqlstate is None:
        if isinstance(error, psycopg.OperationalError):
            return Unavailable(tr("lost the connection to PostgreSQL: {error}", error=describe_error(error)))
        return None
    failure = Unavailable if error.sqlstate.startswith(_TRANSIENT_SQLSTATES) else Misconfigured
    return failure(tr("PostgreSQL: {error}", error=describe_error(error)))


def describe_error(error: psycopg.Error) -> str:
    """Returns the server's message, detail and hint on one line. Each is truncated, since it may quote a whole row."""
    parts = (error.diag.message_primary or str(error), error.diag.message_detail, error.diag.message_hint)
    return ". ".join(" ".join(part[:500].split()).rstrip(".") for part in parts if part)
