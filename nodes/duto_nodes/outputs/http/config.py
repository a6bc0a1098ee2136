"""Declares the settings of the HTTP Output, and the template for its URL."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import quote, unquote

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from duto_i18n import tr
from duto_nodes.connections.http.settings import ClientSettings, HeaderName, Line, checked_url
from duto_runtime.sdk.duration import Duration
from duto_runtime.sdk.errors import Rejected
from duto_runtime.sdk.message import Message
from duto_runtime.sdk.placeholders import DRAFT, fields_in
from duto_runtime.sdk.settings import NodeConfig, Settings, Traits, Unresolved, setting
from duto_runtime.sdk.template import Template

MAX_URL_LENGTH = 8000
_FIELD_MARK = "\0"
_ORIGIN_AND_REST = re.compile(r"([^/?]*//[^/?]*)(.*)", re.DOTALL)

WRITING_METHODS = ("POST", "PUT", "PATCH", "DELETE")


class UrlTemplate:
    """Holds a fixed `origin`, and a template for the path and query.

    A message's field fills its own place and can change nothing else. An unsafe template raises `ValueError`.
    """

    def __init__(self, text: str) -> None:
        self._template = template = Template(text.strip())
        parts = _ORIGIN_AND_REST.fullmatch(template.literals[0])
        if template.fields and (parts is None or not parts[2]):
            raise ValueError(
                tr("fields may appear only in the path and query, as in https://api.example.com/orders/{{key}}")
            )
        checked_url("x".join(template.literals))
        assert parts is not None
        self.origin = parts[1]
        self.has_fields = bool(template.fields)
        first = parts[2] if parts[2].startswith("/") else f"/{parts[2]}"
        self.literals = template.literals = [_encode_literal(literal) for literal in (first, *template.literals[1:])]
        path, _, query = _FIELD_MARK.join(self.literals).partition("?")
        if any(_FIELD_MARK in parameter.partition("=")[0] for parameter in query.split("&")):
            raise ValueError(tr("in a query, a field may appear only as a value, as in ?id={{key}}"))
        self._field_segments = [index for index, segment in enumerate(path.split("/")) if _FIELD_MARK in segment]
        """The indexes of the path segments that hold a field."""
        self.without_fields = path.partition(_FIELD_MARK)[0].rpartition("/")[0] + "/" if self._field_segments else path
        """The longest URL that needs no message, without its origin."""
        if fixed_query := "&".join(parameter for parameter in query.split("&") if _FIELD_MARK not in parameter):
            self.without_fields += f"?{fixed_query}"

    def render(self, message: Message) -> str:
        """Returns the encoded path and query, or raises `Rejected`."""
        text = self._template.render(message, _escape_field)
        if self.has_fields and len(text) > MAX_URL_LENGTH:
            raise Rejected(
                tr("the message's fields make the URL longer than {limit:,} characters", limit=MAX_URL_LENGTH)
            )
        segments = text.partition("?")[0].split("/")
        for index in self._field_segments:
            # Some proxies decode an escaped slash before they resolve dots.
            segment = unquote(segments[index])
            if not segment or {".", ".."}.intersection(re.split(r"[/\\;]", segment)):
                raise Rejected(tr("a field in the URL's path is empty, . or .., and would lead to another resource"))
        return text


def _escape_field(field: str) -> str:
    return quote(field, safe="")


def _encode_literal(literal: str) -> str:
    """Keeps what the user has encoded. A lone % is encoded, or else a field could complete it."""
    return quote(re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", literal), safe="%/?:@!$&'()*+,;=[]")


def _require_template(text: str, info: ValidationInfo) -> None:
    try:
        Template(text)
    except ValueError:
        # The template's own error quotes any text in braces, and a URL or a header may hold a credential.
        for field in fields_in(text.replace("{{", "").replace("}}", "")) if info.context == DRAFT else ():
            Template(field)
        raise ValueError(
            tr("has braces that are not a template field like {{key}}; double a brace to keep it")
        ) from None


def _check_url(text: str, info: ValidationInfo) -> str:
    _require_template(text, info)
    UrlTemplate(text)
    return text


def _check_method(text: str) -> str:
    if not Template(text).fields and text.upper() not in (*WRITING_METHODS, "GET"):
        raise ValueError(tr("use POST, PUT, PATCH, DELETE or GET, or a template like {{header.x-method}}"))
    return text


def _check_header(value: object, validate_line: ValidatorFunctionWrapHandler, info: ValidationInfo) -> str:
    if isinstance(value, Unresolved):
        return value
    text: str = validate_line(value)
    _require_template(text, info)
    return text


def _expand_batch(batch: object) -> object:
    """Expands the short forms `batch: true` and `batch: 500`."""
    if isinstance(batch, bool):
        return {} if batch else None
    return {"size": batch} if isinstance(batch, int) else batch


class Batching(Settings):
    """Says how messages are grouped into one request."""

    size: int = setting(
        100, description=tr("The maximum number of messages in a request."), example=500, ge=1, le=10_000
    )
    format: Literal["json", "ndjson"] = setting(
        "json", description=tr("`json` sends a JSON array, and `ndjson` one value on each line."), example="ndjson"
    )
    max_bytes: int = setting(
        1024 * 1024,
        description=tr("The maximum size of a body, in bytes. A larger message is sent alone."),
        example=262144,
        ge=1024,
        le=16 * 1024 * 1024,
    )
    flush: Duration = setting(
        "200ms", description=tr("How long a message may wait for its batch to fill."), example="5s"
    )


class _Destination(NodeConfig):
    """Holds the settings that come first on the reference page."""

    url: Annotated[str, AfterValidator(_check_url)] = setting(
        description=tr("The URL to send to. Template fields may appear in the path and in query values."),
        example="https://api.example.com/orders/{key}",
        repr=False,
    )
    method: Annotated[str, AfterValidator(_check_method)] = setting(
        "POST",
        description=tr(
            "`POST`, `PUT`, `PATCH` or `DELETE`, or a template that gives one of them. It may also be `GET`, which "
            "sends no body."
        ),
        example="PUT",
    )
    headers: dict[HeaderName, Annotated[Line, WrapValidator(_check_header)]] = setting(
        {},
        description=tr("The headers to add. Each value is a template, even one that comes from a secret."),
        example={"X-Customer": "{value.cliente.id}"},
        repr=False,
    )


class HttpOutputConfig(ClientSettings, _Destination):
    """Sends each message, or each batch, as an HTTP request, at least once.

    **The body** is the value, byte for byte, as `application/json` unless `headers` sets `Content-Type`. An empty
    value is an empty body. A null value is an empty body with no content type and the header `Duto-Value: null`.

    **Fields** are percent-encoded in the URL. A message is a dead letter if it lacks a field, makes a path segment
    empty, `.` or `..`, puts a control character in a header, or makes the URL or a header exceed 8,000 characters.

    **Order.** Requests run concurrently, and a key's next request waits until its previous one has a final
    response. Messages with no key have no order. Under `on_error: halt`, later messages of other keys may already have
    been sent.

    **Repeats.** `Idempotency-Key` is the same whenever a request is repeated, by any copy, until the group suffix
    changes. A copy that is killed repeats up to 2,000 messages, each key's in order. After a pause of some seconds, a
    key's latest message may be sent again.

    **Batches** hold messages that have the same method, URL and headers. A value that is null, empty or not JSON is a
    dead letter. A repeated batch has the same key and body. A refused batch is split in halves, each with its own key,
    until each refused message is alone. So the receiver must store nothing from a batch that it refuses.

    **A message that always fails** looks like an outage, so Duto sends other messages, one at a time, between its
    attempts. It becomes a dead letter once it has failed for 10 s and at least five of the others have succeeded (more,
    if some of them fail too). Its key then continues, and for the next minute the 10 s do not apply. While no message
    of another key is waiting or succeeding, it is only retried, so an outage makes no dead letter. A batch that keeps
    failing is split like a refused one. After 502, 504 or no response, the receiver may have stored the batch, so it is
    split only once other messages have succeeded in the same way.

    | Response | Outcome |
    |---|---|
    | 2xx | Delivered |
    | 307, 308 | Followed within the origin, up to 5 times; a `GET` also follows 301, 302 and 303 |
    | Any other redirect | The node is `failing`. Nothing goes to another origin, and no POST becomes a GET |
    | 408, 425, 429, 503, a 5xx with `Retry-After` | Retried, no sooner than `Retry-After` says, up to 5 minutes |
    | Other 5xx, or no response | Retried; a dead letter if this message alone always fails |
    | 401, 403, 405, 407 | The node is `failing`, and messages wait |
    | 404, 410 | The same, but a dead letter when the URL has fields |
    | 409 | Retried if it has `Retry-After`, or within `timeout` of a copy's start or of an unanswered request, when a first attempt may still be running. Otherwise a dead letter |
    | Other 4xx | A dead letter, with the status and the start of the body |

    Errors name the URL's origin alone. `duto check` sends `OPTIONS`, so it cannot verify the permission to write. Proxy
    variables are ignored.
    """  # noqa: E501

    batch: Annotated[
        Batching | None, BeforeValidator(_expand_batch, json_schema_input_type=bool | int | Batching | None)
    ] = setting(
        None,
        description=tr("Sends several messages in each request. Give `true`, a number, or these settings."),
        example={"size": 500, "format": "ndjson"},
    )
    concurrency: int = setting(
        16, description=tr("The maximum number of concurrent requests from each copy."), example=4, ge=1, le=256
    )
    rate_limit: float | None = setting(
        None,
        description=tr(
            "The maximum number of requests a second from each copy. They are evenly spaced. "
            "To limit the whole node, also set `scale: {{max: 1}}`."
        ),
        example=50,
        ge=0.01,
        allow_inf_nan=False,
    )

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        names = [name.lower() for name in self.headers]
        if len(set(names)) < len(names):
            raise ValueError(tr("headers has one name twice, in different letter case; keep one"))
        if "idempotency-key" in names:
            raise ValueError(tr("Duto sets Idempotency-Key itself; remove it from headers"))
        if "authorization" in names and self.auth and self.auth.type != "none":
            raise ValueError(tr("auth and headers both set Authorization; keep one"))
        if self.batch and self.method.upper() == "GET":
            raise ValueError(tr("a GET has no body to hold a batch; use POST, or remove batch"))
        return self

    def traits(self) -> Traits:
        return Traits(destination_settings=("url",))
