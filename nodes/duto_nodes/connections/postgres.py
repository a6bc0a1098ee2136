"""Reaching PostgreSQL, and sorting its errors."""

import re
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
_MALFORMED = tr(
    "the dsn is malformed. Write it as postgresql://user:password@host:5432/database, with special "
    "characters in the password percent-encoded (@ as %40, / as %2F, % as %25), or as host=... user=... "
    "password='...' dbname=..."
)
# libpq gives no SQLSTATE for a failed connection. What is not known to pass by itself needs a person.
_PASSING = re.compile(
    r"refused|timeout|timed out|unreachable|no route|resolve|translate host|no such file|reset by peer|closed the conn"
    r"|eof detected|database system is|too many|slots are reserved|no more connections|not currently accepting"
    r"|terminating connection|temporarily",
    re.IGNORECASE,
)
# Of a host's addresses, one may be closed and another refuse the sign-in.
_SIGN_IN = re.compile(r"authentication failed|no password supplied|pg_hba|does not exist|permission denied for")
# Connection, rollback, resources, operator intervention, I/O; a lock not got; an idle transaction ended.
_PASSING_STATES = ("08", "40", "53", "57", "58", "55P03", "55006", "25P03", "25P04")


def connect(dsn: str) -> Connection:
    """An autocommit connection with `$1` placeholders, which leave a `%` in a name alone.

    It notices a peer that dies silently, and prepares no statements, so it works through a transaction pooler.
    """
    given = _parse(dsn)
    settings: dict[str, Any] = _DEFAULTS | given | {"client_encoding": "utf8"}
    try:
        return psycopg.connect(autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor, **settings)
    except (psycopg.Error, UnicodeError) as error:
        text = " ".join(str(error).split())
    failure = Unavailable if _PASSING.search(text) and not _SIGN_IN.search(text) else Misconfigured
    if password := given.get("password"):
        text = text.replace(password, "***")
    raise failure(tr("cannot connect to PostgreSQL: {text}", text=text))


def _parse(dsn: str) -> dict[str, str]:
    """libpq quotes what it cannot parse, and reads parts of an unescaped password as the host, port or database."""
    try:
        given = {name: str(value) for name, value in conninfo_to_dict(dsn).items()}
    except (psycopg.Error, UnicodeError):
        raise Misconfigured(_MALFORMED) from None
    stray_at = "@" in given.get("host", "")[1:] or re.match(r"postgres(ql)?://[^/]*/[^?]*@", dsn)
    if stray_at or not re.fullmatch(r"[0-9,]*", given.get("port", "")):
        raise Misconfigured(_MALFORMED)
    return given


def classify(error: Exception) -> Failure | None:
    if not isinstance(error, psycopg.Error):
        return None
    if error.sqlstate is None:
        lost = isinstance(error, psycopg.OperationalError)
        return Unavailable(f"lost the connection to PostgreSQL: {explain(error)}") if lost else None
    failure = Unavailable if error.sqlstate.startswith(_PASSING_STATES) else Misconfigured
    return failure(f"PostgreSQL: {explain(error)}")


def explain(error: psycopg.Error) -> str:
    """The server's message, detail and hint on one line, each cut short since it may quote a whole row."""
    parts = (error.diag.message_primary or str(error), error.diag.message_detail, error.diag.message_hint)
    return ". ".join(" ".join(part[:500].split()).rstrip(".") for part in parts if part)
