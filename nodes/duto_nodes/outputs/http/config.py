"""The settings of the HTTP Output."""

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

LONGEST_URL = 8000
_FIELD = "\0"
_PARTS = re.compile(r"([^/?]*//[^/?]*)(.*)", re.DOTALL)


class Address:
    """A fixed `origin`, and a template for the path and query. Raises `ValueError` for a template that is unsafe."""

    def __init__(self, text: str) -> None:
        self._template = template = Template(text.strip())
        parts = _PARTS.fullmatch(template.literals[0])
        if template.fields and (parts is None or not parts[2]):
            raise ValueError(
                tr("fields may stand only in the path and query, as in https://api.example.com/orders/{{key}}")
            )
        checked_url("x".join(template.literals))
        assert parts is not None
        self.origin = parts[1]
        self.has_fields = bool(template.fields)
        first = parts[2] if parts[2].startswith("/") else f"/{parts[2]}"
        self.literals = template.literals = [_encoded(literal) for literal in (first, *template.literals[1:])]
        path, _, query = _FIELD.join(self.literals).partition("?")
        if any(_FIELD in parameter.partition("=")[0] for parameter in query.split("&")):
            raise ValueError(tr("in a query, a field may stand only as a value, as in ?id={{key}}"))
        self._filled = [index for index, segment in enumerate(path.split("/")) if _FIELD in segment]
        self.fixed = path.partition(_FIELD)[0].rpartition("/")[0] + "/" if self._filled else path
        """The longest URL that needs no message, without its origin."""
        if known := "&".join(parameter for parameter in query.split("&") if _FIELD not in parameter):
            self.fixed += f"?{known}"

    def render(self, message: Message) -> str:
        """The encoded path and query."""
        text = self._template.render(message, _escaped)
        if self.has_fields and len(text) > LONGEST_URL:
            raise Rejected(
                tr("the message's fields make the URL longer than {longest_url:,} characters", longest_url=LONGEST_URL)
            )
        segments = text.partition("?")[0].split("/")
        for index in self._filled:
            # Some proxies decode an escaped slash before they resolve dots.
            segment = unquote(segments[index])
            if not segment or {".", ".."}.intersection(re.split(r"[/\\;]", segment)):
                raise Rejected(tr("a field in the URL's path is empty, . or .., and would lead to another resource"))
        return text


def _escaped(field: str) -> str:
    return quote(field, safe="")


def _encoded(literal: str) -> str:
    """Keeps what the user has encoded. A lone % is encoded, or a field could complete it."""
    return quote(re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", literal), safe="%/?:@!$&'()*+,;=[]")


WRITING_METHODS = ("POST", "PUT", "PATCH", "DELETE")


def _require_template(text: str, info: ValidationInfo) -> None:
    try:
        Template(text)
    except ValueError:
        # The template's own error quotes any text in braces, and a URL or a header may hold a credential.
        for field in fields_in(text.replace("{{", "").replace("}}", "")) if info.context == DRAFT else ():
            Template(field)
        raise ValueError(tr("has braces that are no template field like {{key}}; double a brace to keep it")) from None


def _url(text: str, info: ValidationInfo) -> str:
    _require_template(text, info)
    Address(text)
    return text


def _method(text: str) -> str:
    if not Template(text).fields and text.upper() not in (*WRITING_METHODS, "GET"):
        raise ValueError("use POST, PUT, PATCH, DELETE or GET, or a template like {header.x-method}")
    return text


def _header(value: object, line: ValidatorFunctionWrapHandler, info: ValidationInfo) -> str:
    if isinstance(value, Unresolved):
        return value
    text: str = line(value)
    _require_template(text, info)
    return text


def _batch_in_full(batch: object) -> object:
    if isinstance(batch, bool):
        return {} if batch else None
    return {"size": batch} if isinstance(batch, int) else batch


class Batching(Settings):
    """How messages share a request."""

    size: int = setting(100, description=tr("The most messages in a request."), example=500, ge=1, le=10_000)
    format: Literal["json", "ndjson"] = setting(
        "json", description=tr("A JSON array, or one value to a line."), example="ndjson"
    )
    max_bytes: int = setting(
        1024 * 1024,
        description=tr("The largest body. A larger message goes alone."),
        example=262144,
        ge=1024,
        le=16 * 1024 * 1024,
    )
    flush: Duration = setting("200ms", description=tr("How long a message may wait for others."), example="5s")


class _Destination(NodeConfig):
    url: Annotated[str, AfterValidator(_url)] = setting(
        description=tr("Where to send. Template fields may stand in the path and in query values."),
        example="https://api.example.com/orders/{key}",
        repr=False,
    )
    method: Annotated[str, AfterValidator(_method)] = setting(
        "POST",
        description="`POST`, `PUT`, `PATCH` or `DELETE`, or a template that gives one of them; or `GET`, with no body.",
        example="PUT",
    )
    headers: dict[HeaderName, Annotated[Line, WrapValidator(_header)]] = setting(
        {},
        description=tr("Headers to add. Each value is a template, also one that comes from a secret."),
        example={"X-Customer": "{value.cliente.id}"},
        repr=False,
    )


class HttpOutputConfig(ClientSettings, _Destination):
    """Sends each message, or each batch, as an HTTP request, at least once.

    **The body** is the value, byte for byte, as `application/json` unless `headers` sets `Content-Type`. An empty
    value is an empty body. A null value is an empty body with no content type and the header `Duto-Value: null`.

    **Fields** are percent-encoded in the URL. A message is a dead letter if it lacks a field, makes a path segment
    empty, `.` or `..`, puts a control character in a header, or makes the URL or a header pass 8,000 characters.

    **Order.** Requests run concurrently, and a key's next request waits for the final answer to its last. Messages
    with no key have no order. Under `on_error: halt`, later messages of other keys may already have been sent.

    **Repeats.** `Idempotency-Key` is the same whenever a request is repeated, by any copy, until the group suffix
    changes. A copy that is killed repeats up to 2,000 messages, each key's in order. After a pause of some seconds, a
    key's latest message may be sent again.

    **Batches** hold messages that have the same method, URL and headers. A value that is null, empty or not JSON is a
    dead letter. A repeated batch has the same key and body. A refused one is halved, each half under a key of its own,
    until the refused messages stand alone, so the receiver must take nothing from a batch that it refuses.

    **A message that always fails** is told from an outage by sending others, one at a time, between its attempts. Once
    it has failed for 10 s, and after at least five of their successes (more, where they fail too), it is a dead
    letter, and its key goes on. For the next minute the 10 s are waived. While no message of another key is waiting
    or being taken, it is only retried, so an outage makes no dead letter. A batch that keeps failing is halved as if
    refused; after 502, 504 or no answer, only on that same proof, since the receiver may have taken it.

    | Answer | Outcome |
    |---|---|
    | 2xx | Delivered |
    | 307, 308 | Followed within the origin, up to 5 times; a `GET` also follows 301, 302 and 303 |
    | Any other redirect | The node is `failing`. Nothing goes to another origin, and no POST becomes a GET |
    | 408, 425, 429, 503, a 5xx with `Retry-After` | Retried, no sooner than `Retry-After` says, up to 5 minutes |
    | Other 5xx, none | Retried; a dead letter if this message alone always fails |
    | 401, 403, 405, 407 | The node is `failing`, and messages wait |
    | 404, 410 | The same, but a dead letter when the URL has fields |
    | 409 | Retried if it has `Retry-After`, or within `timeout` of a copy's start or of an unanswered request, when a first attempt may still be running. Otherwise a dead letter |
    | Other 4xx | A dead letter, with the status and the start of the body |

    Errors name the URL's origin alone. `duto check` sends `OPTIONS`, so it cannot prove the permission to write. Proxy
    variables are ignored.
    """  # noqa: E501

    batch: Annotated[
        Batching | None, BeforeValidator(_batch_in_full, json_schema_input_type=bool | int | Batching | None)
    ] = setting(
        None,
        description=tr("Send several messages in each request: `true`, how many, or these settings."),
        example={"size": 500, "format": "ndjson"},
    )
    concurrency: int = setting(
        16, description=tr("The most requests that each copy has under way."), example=4, ge=1, le=256
    )
    rate_limit: float | None = setting(
        None,
        description=tr(
            "The most requests a second from each copy, evenly spaced. For a total, set `scale: {{max: 1}}`."
        ),
        example=50,
        ge=0.01,
        allow_inf_nan=False,
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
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
