"""Opens a Snowflake session that signs in by key pair, and classifies its errors."""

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

_OBJECT_MISSING = 2003
"""The error number of an object that does not exist, or that the role may not see."""
NO_COLLATION = "COLLATE ''"
"""The clause that keeps DEFAULT_DDL_COLLATION from making a text column ignore letter case or accents."""

_SIGN_IN_SECONDS = 20
_STATEMENT_SECONDS = 3600
_REQUEST_TRIES = 3
_UNQUOTED_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_$]*")
# These override what the account, the user or the warehouse has set, since each changes what a statement means.
_SESSION_PARAMETERS = {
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
# These mean an internal error, a cancelled statement, a lock timeout, a timeout, and a lost or expired session.
_TRANSIENT_ERRNOS = {603, 604, 625, 630, 390104, 390111, 390112, 390114}
_TRANSPORT_ERRORS = (
    errors.OperationalError,
    errors.InternalServerError,
    errors.ServiceUnavailableError,
    errors.GatewayTimeoutError,
    errors.BadGatewayError,
    errors.RequestTimeoutError,
    errors.TooManyRequests,
    errors.OtherHTTPRetryableError,
)


def fold_identifier(name: str) -> str:
    """Upper-cases a name that needs no quotes, as Snowflake would. Any other name stays as it is."""
    return name.upper() if _UNQUOTED_IDENTIFIER.fullmatch(name) else name


def quoted(*names: str) -> str:
    """Quotes each identifier, and joins them with dots."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def literal(text: str) -> str:
    """Quotes a string, for where a statement takes no parameter."""
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


class _Connection(SnowflakeConnection):
    """Closes the sockets that the connector leaves open when signing in or signing out fails."""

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
    """Runs statements in Snowflake.

    Autocommit is off, so that if another session aborts its transaction, no later statement can commit by itself.
    """

    def __init__(self, settings: SnowflakeSettings) -> None:
        self.database, self.schema = (
            _resolve_identifier(settings.database),
            _resolve_identifier(settings.default_schema),
        )
        logging.getLogger("snowflake.connector").setLevel(logging.CRITICAL)  # It logs presigned URLs with its errors.
        self._connection = _Connection(
            account=settings.account,
            user=settings.username,
            private_key=_load_private_key(settings),
            role=settings.role,
            warehouse=settings.warehouse,
            database=settings.database,
            schema=settings.default_schema,
            application="Duto",
            autocommit=False,
            paramstyle="qmark",
            session_parameters=dict(_SESSION_PARAMETERS),
            login_timeout=_SIGN_IN_SECONDS,
            network_timeout=_STATEMENT_SECONDS,
            socket_timeout=120,
            backoff_policy=_retry_delays,
            platform_detection_timeout_seconds=0.0,
            log_imported_packages_in_telemetry=False,
            **_url_settings(settings.url),
        )
        try:
            self._opt_out_of_error_logging()
        except Exception:
            self.close()
            raise

    def _opt_out_of_error_logging(self) -> None:
        """Keeps a table with ERROR_LOGGING from skipping bad rows.

        This is not set at sign-in, because an account may not know the parameter.
        """
        try:
            self.run("ALTER SESSION SET OPT_OUT_ERROR_LOGGING = TRUE")
        except errors.ProgrammingError as error:
            if isinstance(classify(error), Unavailable):
                raise

    def run(self, statement: str, *parameters: object) -> list[dict[str, Any]]:
        with self._connection.cursor(DictCursor) as cursor:
            cursor.execute(statement, parameters or None)
            return cursor.fetchall()

    def fetch_with_columns(self, statement: str, *parameters: object) -> tuple[list[str], list[tuple[Any, ...]]]:
        """Runs a query, and returns its columns' names and its rows."""
        with self._connection.cursor() as cursor:
            cursor.execute(statement, parameters or None)
            return [column.name for column in cursor.description or ()], list(map(tuple, cursor.fetchall()))

    def run_if_exists(self, statement: str) -> list[dict[str, Any]] | None:
        """Works like `run`, but returns None when something that the statement names does not exist."""
        try:
            return self.run(statement)
        except errors.ProgrammingError as error:
            if error.errno != _OBJECT_MISSING:
                raise
            return None

    def use_schema(self) -> None:
        """Selects the configured schema, or raises. Signing in succeeds even if the schema is missing."""
        try:
            self.run(f"USE SCHEMA {quoted(self.database, self.schema)}")
        except errors.ProgrammingError as error:
            if isinstance(classify(error), Unavailable):
                raise
            raise Misconfigured(
                tr(
                    "cannot use the schema {schema}: {error}. "
                    "Create it, and grant the role USAGE on it and on its database",
                    schema=".".join([self.database, self.schema]),
                    error=describe_error(error),
                )
            ) from None

    def close(self) -> None:
        """Ends the session, which rolls back its transaction and drops its temporary tables."""
        with suppress(errors.Error, Unavailable):
            self._connection.close(retry=False)


def _resolve_identifier(name: str) -> str:
    """Returns the name that Snowflake stores for an identifier, which may be in quotes."""
    is_quoted = len(name) > 2 and name[0] == name[-1] == '"'
    return name[1:-1].replace('""', '"') if is_quoted else fold_identifier(name)


def _retry_delays() -> Iterator[float]:
    """Yields the connector's waits between tries of one request, and soon gives up.

    By default the connector would hide an outage for as long as the longest statement may run.
    """
    yield from repeat(0.05, _REQUEST_TRIES)
    raise Unavailable(tr("cannot reach Snowflake. Check account and url, and the network between here and there"))


def _url_settings(url: str | None) -> dict[str, Any]:
    if url is None:
        return {}
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return {"protocol": parts.scheme, "host": parts.hostname, "port": port}


def _load_private_key(settings: SnowflakeSettings) -> bytes:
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


def is_row_error(error: errors.Error) -> bool:
    """Says whether a row's value or a constraint caused the error."""
    state = error.sqlstate or ""
    violates_constraint = state.startswith("23")
    # Snowflake also gives the SQLSTATE class 22 to errors of the session, which are numbered 09xxxx.
    has_invalid_value = state.startswith("22") and 100_000 <= (error.errno or 0) < 200_000
    return violates_constraint or has_invalid_value


def classify(error: Exception) -> Failure | None:
    """Returns a driver's error as `Unavailable` or `Misconfigured`, or None for any other error."""
    if not isinstance(error, errors.Error):
        lost = isinstance(error, OSError) and type(error).__module__.startswith("snowflake.")
        return Unavailable(tr("cannot reach Snowflake: {error}", error=type(error).__name__)) if lost else None
    if error.errno == _JWT_REFUSED:
        return Misconfigured(
            tr(
                "Snowflake refused the key. Check account and username, that the user's RSA_PUBLIC_KEY is the "
                "public half of private_key, and this machine's clock"
            )
        )
    is_transient = (
        isinstance(error, _TRANSPORT_ERRORS)
        or error.errno in _TRANSIENT_ERRNOS
        or error.sqlstate in ("08003", "08006", "40001")
    )
    failure = Unavailable if is_transient else Misconfigured
    return failure(tr("Snowflake: {error}", error=describe_error(error)))


def describe_error(error: errors.Error) -> str:
    """Returns the message on one line, without the signature of an upload's URL. It may quote a row, so it is
    truncated.
    """
    text = re.sub(r"\?[^\s'\"]+=[^\s'\"]+", "", error.raw_msg or str(error))
    return " ".join(text[:600].split()).rstrip(".")
