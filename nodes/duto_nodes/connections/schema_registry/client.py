"""Calls a Schema Registry, and classifies its errors."""

import json
import ssl
from typing import NamedTuple, TypeVar
from urllib.parse import quote
from uuid import UUID

import httpx
import msgspec

from duto_i18n import tr
from duto_nodes.connections.schema_registry.settings import RegistrySettings
from duto_runtime.kafka.clients import TIMEOUT
from duto_runtime.sdk.errors import Misconfigured, Rejected, Unavailable

_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
_NO_REGISTRY = tr(
    "there is no Schema Registry at `schema_registry.url`: it answered 404. The address of an Apicurio Registry ends "
    "in /apis/ccompat/v6, or a later version"
)
_VERSIONS_TO_COMPARE = 100

T = TypeVar("T")


class RegisteredSchema(NamedTuple):
    """An Avro schema as JSON text, and the schemas that it refers to, each before those that use it."""

    id: int
    schema: str
    references: tuple[str, ...] = ()

    @property
    def prefix(self) -> bytes:
        """Returns the bytes that the wire format puts before a value of this schema."""
        return b"\x00" + self.id.to_bytes(4)


class _Reference(msgspec.Struct, frozen=True):
    subject: str
    version: int


class _Error(msgspec.Struct):
    message: str


class _Response(msgspec.Struct, rename="camel"):
    id: int = 0
    schema: str = ""
    schema_type: str = "AVRO"
    references: list[_Reference] = []

    def __post_init__(self) -> None:
        if not (self.id or self.schema):
            raise ValueError(tr("it gave neither an `id` nor a `schema`"))


class Registry:
    """A client of the registry's REST API. It caches nothing."""

    def __init__(self, settings: RegistrySettings) -> None:
        try:
            tls_context = ssl.create_default_context(cadata=settings.ca_certificate)
        except (ssl.SSLError, TypeError) as error:
            raise Misconfigured(tr("`schema_registry.ca_certificate` cannot be used: {error}", error=error)) from None
        self._http = httpx.Client(
            base_url=settings.url,
            auth=(settings.username, settings.password or "") if settings.username else None,
            headers={"accept": _MEDIA_TYPE, "content-type": _MEDIA_TYPE},
            verify=tls_context,
            timeout=TIMEOUT,
            trust_env=False,
        )

    def close(self) -> None:
        self._http.close()

    def ping(self) -> None:
        if self._request("GET", "/subjects") is None:
            raise Misconfigured(_NO_REGISTRY)

    def latest(self, subject: str) -> RegisteredSchema | None:
        response = self._fetch("GET", f"{_subject_path(subject)}/versions/latest")
        if response is None:
            return None
        if response.schema_type != "AVRO":
            raise Misconfigured(
                tr(
                    "subject {subject} holds a {schema_type} schema, and only Avro is supported",
                    subject=subject,
                    schema_type=response.schema_type,
                )
            )
        return RegisteredSchema(response.id, response.schema, tuple(self._fetch_references(response, set())))

    def schema(self, id: int | UUID) -> RegisteredSchema:
        """Returns the schema that a message names. Raises `Rejected` if the registry works but lacks it in Avro."""
        response = self._fetch("GET", f"/schemas/{'ids' if isinstance(id, int) else 'guids'}/{id}")
        if response is None:
            self.ping()
            raise Rejected(
                tr("the Schema Registry has no schema {id}. Check that it is the one that the producer uses", id=id)
            )
        if response.schema_type != "AVRO":
            raise Rejected(
                tr("schema {id} is {schema_type}, and only Avro is supported", id=id, schema_type=response.schema_type)
            )
        return RegisteredSchema(response.id, response.schema, tuple(self._fetch_references(response, set())))

    def find(self, subject: str, schema: str) -> RegisteredSchema | None:
        """Returns this schema with its id, if it is one of the subject's versions."""
        response = self._fetch("POST", _subject_path(subject), schema) or self._find_as_json(subject, schema)
        return RegisteredSchema(response.id, schema) if response else None

    def register(self, subject: str, schema: str) -> RegisteredSchema:
        response = self._fetch("POST", f"{_subject_path(subject)}/versions", schema)
        if response is None:
            raise Misconfigured(_NO_REGISTRY)
        return RegisteredSchema(response.id, schema)

    def _find_as_json(self, subject: str, schema: str) -> _Response | None:
        """Searches the newest versions for the same JSON. Apicurio itself finds only the same text, with its spaces."""
        path = f"{_subject_path(subject)}/versions"
        versions = _decode(self._request("GET", path), list[int]) or []
        for version in sorted(versions, reverse=True)[:_VERSIONS_TO_COMPARE]:
            response = self._fetch("GET", f"{path}/{version}")
            if response and response.schema_type == "AVRO" and _is_same_json(response.schema, schema):
                return response
        return None

    def _fetch_references(self, response: _Response, seen: set[_Reference]) -> list[str]:
        schemas = []
        for reference in response.references:
            if reference not in seen:
                seen.add(reference)
                referenced = self._fetch("GET", f"{_subject_path(reference.subject)}/versions/{reference.version}")
                if referenced is None:
                    raise Misconfigured(
                        tr(
                            "the Schema Registry lacks version {version} of {subject}",
                            version=reference.version,
                            subject=reference.subject,
                        )
                    )
                schemas += [*self._fetch_references(referenced, seen), referenced.schema]
        return schemas

    def _fetch(self, method: str, path: str, schema: str | None = None) -> _Response | None:
        body = self._request(method, path, None if schema is None else msgspec.json.encode({"schema": schema}))
        return _decode(body, _Response)

    def _request(self, method: str, path: str, body: bytes | None = None) -> bytes | None:
        """Returns the response's body, or None for a 404."""
        try:
            response = self._http.request(method, path, content=body)
        except httpx.TransportError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise Misconfigured(
                    tr(
                        "the Schema Registry's certificate is not trusted. Check "
                        "`schema_registry.ca_certificate`: {error}",
                        error=error,
                    )
                ) from None
            raise Unavailable(
                tr("cannot reach the Schema Registry: {error}", error=str(error) or type(error).__name__)
            ) from None
        status = response.status_code
        if response.is_success or status == 404:
            return response.content if response.is_success else None
        if status == 401:
            raise Misconfigured(tr("the Schema Registry refused the sign-in. Check its `username` and `password`"))
        failure_type = Unavailable if status >= 500 or status in (408, 429) else Misconfigured
        request, excerpt = f"{method} {path}", " ".join(_error_text(response).split())[:500]
        raise failure_type(
            tr(
                "the Schema Registry answered {status} to {request}: {error}",
                status=status,
                request=request,
                error=excerpt,
            )
        )


def _decode(body: bytes | None, type_: type[T]) -> T | None:
    try:
        return None if body is None else msgspec.json.decode(body, type=type_)
    except msgspec.DecodeError as error:
        raise Misconfigured(
            tr("`schema_registry.url` does not answer as a Schema Registry does: {error}", error=error)
        ) from None


def _error_text(response: httpx.Response) -> str:
    try:
        return msgspec.json.decode(response.content, type=_Error).message
    except (msgspec.DecodeError, UnicodeError):
        return response.text


def _is_same_json(first: str, second: str) -> bool:
    try:
        return json.dumps(json.loads(first), sort_keys=True) == json.dumps(json.loads(second), sort_keys=True)
    except ValueError:
        return False


def _subject_path(subject: str) -> str:
    return f"/subjects/{quote(subject, safe='')}"
