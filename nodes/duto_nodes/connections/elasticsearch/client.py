"""Connects to Elasticsearch, and classifies the errors of whole requests."""

import re
import ssl
from base64 import b64encode
from typing import Any

import msgspec
from elastic_transport.client_utils import url_to_node_config
from elasticsearch import ApiError, Elasticsearch, SerializationError, SSLError, TransportError, UnsupportedProductError
from elasticsearch.serializer import JsonSerializer

from duto_i18n import join, tr
from duto_nodes.connections.elasticsearch.settings import ElasticsearchSettings
from duto_runtime import Failure, Misconfigured, Unavailable

TIMEOUT_SECONDS = 90
"""This is longer than the minute that the server waits for a shard, so that the server answers first."""
TRANSIENT_STATUSES = frozenset({408, 429, 502, 503, 504})

_FIX_BY_STATUS = {
    401: tr("Check username and password, or api_key"),
    403: tr("Give the user the privilege, or remove the block"),
}


class _ExactJson(JsonSerializer):
    """Keeps a decimal as it was written, for a document that is read and sent back."""

    def json_loads(self, data: bytes) -> Any:
        return msgspec.json.Decoder(float_hook=msgspec.Raw).decode(data)


def connect(settings: ElasticsearchSettings) -> Elasticsearch:
    """Returns a client that never retries. It has one connection, which it opens when it is first used."""
    options: dict[str, Any] = _credentials(settings) | {"serializer": _ExactJson()}
    if settings.url.startswith("https:"):
        options["ssl_context"] = _tls_context(settings.ca_certificate)
    elif settings.ca_certificate:
        raise Misconfigured(tr("ca_certificate is set, but url is not encrypted. Start it with https://"))
    address = url_to_node_config(settings.url, use_default_ports_for_scheme=True)
    return Elasticsearch([address], request_timeout=TIMEOUT_SECONDS, max_retries=0, connections_per_node=1, **options)


def _credentials(settings: ElasticsearchSettings) -> dict[str, Any]:
    if settings.username is not None:
        return {"basic_auth": b64encode(f"{settings.username}:{settings.password}".encode()).decode()}
    if settings.api_key is None:
        return {}
    if not re.fullmatch(r"[A-Za-z0-9+/=_-]+", key := settings.api_key.strip()):
        raise Misconfigured(tr("api_key is not base64. Use the `encoded` value that Elasticsearch gave for the key"))
    return {"api_key": key}


def _tls_context(certificate: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cadata=certificate.removeprefix("\ufeff") if certificate else None)
    except (ssl.SSLError, TypeError):
        raise Misconfigured(
            tr("ca_certificate is not PEM text, which starts with -----BEGIN CERTIFICATE-----")
        ) from None


def classify(error: Exception) -> Failure | None:
    if isinstance(error, UnsupportedProductError | SerializationError):
        return Misconfigured(
            tr("the server at url does not answer as Elasticsearch. OpenSearch and Kibana do not work")
        )
    if isinstance(error, ApiError):
        cause = error.body.get("error") if isinstance(error.body, dict) else None
        return failure_of(error.status_code, cause if isinstance(cause, dict) else {"reason": cause or error.body})
    if not isinstance(error, TransportError):
        return None
    cause = error.errors[0] if error.errors else error.message
    if isinstance(error, SSLError) and "EOF" not in str(cause):
        return Misconfigured(tr("TLS to Elasticsearch failed: {cause}. Check url and ca_certificate", cause=cause))
    return Unavailable(tr("cannot reach Elasticsearch: {cause}", cause=cause))


def failure_of(status: int, error: dict[str, Any], index: str | None = None) -> Failure:
    """Classifies an error that does not blame any one document."""
    cause = describe(error)
    if index is None:
        text = tr("Elasticsearch answered {status}: {cause}", status=status, cause=cause)
    else:
        text = tr("Elasticsearch answered {status} for {index}: {cause}", status=status, index=index, cause=cause)
    if status in TRANSIENT_STATUSES:
        return Unavailable(text)
    return Misconfigured(join(". ", [text, _FIX_BY_STATUS[status]]) if status in _FIX_BY_STATUS else text)


def describe(error: dict[str, Any]) -> str:
    """Returns the server's error and its cause on one line. Each is truncated, since it may quote a whole document."""
    parts = (error.get("type"), error.get("reason"), (error.get("caused_by") or {}).get("reason"))
    return ": ".join(" ".join(str(part)[:400].split()) for part in parts if part) or tr("no reason given")
