"""A Snowflake session signed in by key pair, and sorting its errors."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import repeat
from typing import Any
from urllib.parse import urlsplit

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from snowflake.connector import DictCursor, SnowflakeConnection, errors

from duto_i18n import tr
from duto_nodes.connections.snowflake.settings import SnowflakeSettings
from duto_runtime.sdk.errors import Failure, Misconfigured, Unavailable

MISSING = 2003
"""The error number of an object that does not exist, or that the role may not see."""
NO_COLLATION = "COLLATE ''"
"""For a text column, which DEFAULT_DDL_COLLATION could otherwise make blind to letter case or accents."""

_SIGN_IN_SECONDS = 20
_STATEMENT_SECONDS = 3600
_REQUEST_TRIES = 3
_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_$]*")
# Whatever the account, the user or the warehouse has set, since each changes what a statement means.
_PARAMETERS = {
    "TIMEZONE": "UTC",
    "DATE_INPUT_FORMAT": "AUTO",
    "TIME_INPUT_FORMAT": "AUTO",
    "TIMESTAMP_INPUT_FORMAT": "AUTO",
    "WEEK_START": 0,
    "WEEK_OF_YEAR_POLICY": 0,
    "DEFAULT_NULL_ORDERING": "LAST",
    "QUOTED_IDENTIFIERS_IGNORE_CASE": False,
    "TRANSACTION_ABORT_ON_ERROR": False,
    "ERROR_ON_NONDETERMINISTIC_MERGE": True,
    "ABORT_DETACHED_QUERY": True,
    "LOCK_TIMEOUT": 120,
    "QUERY_TAG": "duto",
    "CLIENT_TELEMETRY_ENABLED": False,
}
_JWT_REFUSED = 390144
# An internal error, a cancelled statement, a lock not got, a timeout; a session that is gone or has expired.
_PASSING = {603, 604, 625, 630, 390104, 390111, 390112, 390114}
_TRANSPORT = (
    errors.OperationalError,
    errors.InternalServerError,
    errors.ServiceUnavailableError,
    errors.GatewayTimeoutError,
    errors.BadGatewayError,
    errors.RequestTimeoutError,
    errors.TooManyRequests,
    errors.OtherHTTPRetryableError,
)


def folded(name: str) -> str:
    """As Snowflake would store the name if it were written without quotes, where it can be."""
    return name.upper() if _PLAIN_NAME.fullmatch(name) else name


def quoted(*names: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def literal(text: str) -> str:
    """For where a statement takes no parameter."""
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


class _Connection(SnowflakeConnection):
    """The connector leaves its sockets open when signing in, or signing out, fails."""

    def connect(self, **settings: Any) -> None:
        try:
            super().connect(**settings)
        except Exception:
            self.close(retry=False)
            raise

    def close(self, retry: bool = False) -> None:
        super().close(retry)
        if self.rest is not None:
            self.rest.close()


class Session:
    """Without autocommit: if another session aborts its transaction, no later statement can commit by itself."""

    def __init__(self, settings: SnowflakeSettings) -> None:
        self.database, self.schema = _stored(settings.database), _stored(settings.default_schema)
        logging.getLogger("snowflake.connector").setLevel(logging.CRITICAL)  # It logs presigned URLs with its errors.
        self._connection = _Connection(
            account=settings.account,
            user=settings.username,
            private_key=_key(settings),
            role=settings.role,
            warehouse=settings.warehouse,
            database=settings.database,
            schema=settings.default_schema,
            application="Duto",
            autocommit=False,
            paramstyle="qmark",
            session_parameters=dict(_PARAMETERS),
            login_timeout=_SIGN_IN_SECONDS,
            network_timeout=_STATEMENT_SECONDS,
            socket_timeout=120,
            backoff_policy=_few_tries,
            platform_detection_timeout_seconds=0.0,
            log_imported_packages_in_telemetry=False,
            **_address(settings.url),
        )
        try:
            self._opt_out_of_error_logging()
        except Exception:
            self.close()
            raise

    def _opt_out_of_error_logging(self) -> None:
        """A table with ERROR_LOGGING would skip bad rows. Set apart from sign-in, as an account may not know of it."""
        try:
            self.run("ALTER SESSION SET OPT_OUT_ERROR_LOGGING = TRUE")
        except errors.ProgrammingError as error:
            if isinstance(classify(error), Unavailable):
                raise

    def run(self, statement: str, *parameters: object) -> list[dict[str, Any]]:
        with self._connection.cursor(DictCursor) as cursor:
            cursor.execute(statement, parameters or None)
            return cursor.fetchall()

    def table(self, statement: str, *parameters: object) -> tuple[list[str], list[tuple[Any, ...]]]:
        """The columns' names, and the rows."""
        with self._connection.cursor() as cursor:
            cursor.execute(statement, parameters or None)
            return [column.name for column in cursor.description or ()], list(map(tuple, cursor.fetchall()))

    def find(self, statement: str) -> list[dict[str, Any]] | None:
        """As `run`, but None when something that the statement names does not exist."""
        try:
            return self.run(statement)
        except errors.ProgrammingError as error:
            if error.errno != MISSING:
                raise
            return None

    def use_schema(self) -> None:
        """Signing in succeeds even where the database or the schema is missing."""
        try:
            self.run(f"USE SCHEMA {quoted(self.database, self.schema)}")
        except errors.ProgrammingError as error:
            if isinstance(classify(error), Unavailable):
                raise
            raise Misconfigured(
                f"cannot use the schema {self.database}.{self.schema}: {explain(error)}. "
                "Create it, and grant the role USAGE on it and on its database"
            ) from None

    def close(self) -> None:
        """Ending the session rolls back its transaction and drops its temporary tables."""
        with suppress(errors.Error, Unavailable):
            self._connection.close(retry=False)


def _stored(name: str) -> str:
    return name[1:-1].replace('""', '"') if len(name) > 2 and name[0] == name[-1] == '"' else folded(name)


def _few_tries() -> Iterator[float]:
    """The connector's waits between tries of one request. Left alone, it would hide an outage for as long as the
    longest statement may run."""
    yield from repeat(0.05, _REQUEST_TRIES)
    raise Unavailable(tr("cannot reach Snowflake. Check account and url, and the network between here and there"))


def _address(url: str | None) -> dict[str, Any]:
    if url is None:
        return {}
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return {"protocol": parts.scheme, "host": parts.hostname, "port": port}


def _key(settings: SnowflakeSettings) -> bytes:
    passphrase = settings.passphrase.encode() if settings.passphrase else None
    try:
        key = serialization.load_pem_private_key(settings.private_key.encode(), passphrase)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise Misconfigured(
            tr("private_key cannot be read. Give the whole PEM text, and a passphrase only if the key is encrypted")
        ) from None
    return key.private_bytes(
        serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def is_about_row(error: errors.Error) -> bool:
    """A value or a constraint. Snowflake gives the same state to errors of the session, numbered 09xxxx."""
    state = error.sqlstate or ""
    return state.startswith("23") or (state.startswith("22") and 100_000 <= (error.errno or 0) < 200_000)


def classify(error: Exception) -> Failure | None:
    if not isinstance(error, errors.Error):
        lost = isinstance(error, OSError) and type(error).__module__.startswith("snowflake.")
        return Unavailable(tr("cannot reach Snowflake: {name}", name=type(error).__name__)) if lost else None
    if error.errno == _JWT_REFUSED:
        return Misconfigured(
            tr(
                "Snowflake refused the key. Check account and username, that the user's RSA_PUBLIC_KEY is the "
                "public half of private_key, and this machine's clock"
            )
        )
    passing = isinstance(error, _TRANSPORT) or error.errno in _PASSING or error.sqlstate in ("08003", "08006", "40001")
    return (Unavailable if passing else Misconfigured)(f"Snowflake: {explain(error)}")


def explain(error: errors.Error) -> str:
    """On one line, cut short since it may quote a row, and without the signature of an upload's URL."""
    text = re.sub(r"\?[^\s'\"]+=[^\s'\"]+", "", error.raw_msg or str(error))
    return " ".join(text[:600].split()).rstrip(".")
