"""Declares the settings of the HTTP Input."""

import re
from base64 import b64decode
from ipaddress import ip_address
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ValidationInfo, model_validator
from pydantic_core import PydanticCustomError

from duto_i18n import tr
from duto_nodes.formats.json_keys import FieldName
from duto_nodes.inputs.http.body import sample_key
from duto_runtime.sdk.message import Message
from duto_runtime.sdk.placeholders import NO_FIELDS
from duto_runtime.sdk.settings import Listen, NodeConfig, Settings, Traits, setting

_CREDENTIALS = {"none": None, "bearer": "token", "github": "secret", "standard_webhooks": "secret"}


def _matching(pattern: str, advice: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(advice)
        return text

    return AfterValidator(check)


HeaderName = Annotated[str, _matching(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", tr("name an HTTP header, like X-Order-Id"))]
UrlPath = Annotated[
    str, _matching(r"/[^\s?#]*", tr("start with / and leave out spaces, ? and #, like /orders")), NO_FIELDS
]


class Key(Settings):
    """Says where a message's key comes from. Give either `field` or `header`."""

    field: FieldName | None = setting(
        None, description=tr("The JSON field that holds the key. Dots lead into nested objects."), example="pedido_id"
    )
    header: HeaderName | None = setting(
        None, description=tr("The request header that holds the key, in upper or lower case."), example="X-Order-Id"
    )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.field is None) == (self.header is None):
            raise ValueError(tr("give either field or header, like {{header: X-Order-Id}}"))
        return self


def _expand_key(key: Any) -> Any:
    if key is None or isinstance(key, dict | Key):
        return key
    if not isinstance(key, str):
        raise PydanticCustomError(
            "key_form",
            "{error}",
            {"error": tr("name one field, like pedido_id, or a header, like {{header: X-Order-Id}}")},
        )
    return {"header": key.removeprefix("header.")} if key.startswith("header.") else {"field": key}


def signing_key(secret: str) -> bytes:
    """Decodes the HMAC key of a Standard Webhooks secret, whose padding is optional."""
    encoded = secret.strip().removeprefix("whsec_").rstrip("=")
    if not re.fullmatch(r"[A-Za-z0-9+/]+", encoded) or len(encoded) % 4 == 1:
        raise ValueError(tr("a Standard Webhooks secret is base64 after whsec_; copy it from the sender"))
    return b64decode(encoded + "==")


def _check_credential(credential: str, info: ValidationInfo) -> str:
    if not credential.strip():
        raise ValueError(tr("may not be blank"))
    if info.field_name == "secret" and info.data.get("type") == "standard_webhooks":
        signing_key(credential)
    return credential


Credential = Annotated[str, AfterValidator(_check_credential)]


class Auth(Settings):
    """Says how a sender is authenticated."""

    type: Literal["none", "bearer", "github", "standard_webhooks"] = setting(
        description=tr(
            "`bearer` checks `Authorization`, `github` checks `X-Hub-Signature-256`, and `standard_webhooks` "
            "checks `webhook-signature` and that `webhook-timestamp` is within 5 minutes of now."
        ),
        example="bearer",
    )
    token: Credential | None = setting(None, description=tr("The token, for `bearer`."), secret=True, repr=False)
    secret: Credential | None = setting(
        None, description=tr("The signing secret, for `github` and `standard_webhooks`."), secret=True, repr=False
    )

    @model_validator(mode="after")
    def _check_credential_fits_type(self) -> Self:
        needed = _CREDENTIALS[self.type]
        if needed and getattr(self, needed) is None:
            raise ValueError(
                tr("type {type} needs a {setting}; add {setting}: {{secret: NAME}}", type=self.type, setting=needed)
            )
        for name in ("token", "secret"):
            if name != needed and getattr(self, name) is not None:
                raise ValueError(tr("type {type} takes no {setting}; remove it", type=self.type, setting=name))
        return self


def _expand_auth(auth: Any) -> Any:
    if auth is None or isinstance(auth, dict | Auth):
        return auth
    if auth == "none":
        return {"type": "none"}
    # Not a `ValueError`, which is ignored for a secret: a secret cannot stand for the whole object.
    raise PydanticCustomError(
        "auth_form", "{error}", {"error": tr("write none, or an object like {{type: bearer, token: {{secret: NAME}}}}")}
    )


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _require_auth_if_exposed(auth: Auth | None, info: ValidationInfo) -> Auth | None:
    if auth is None and not _is_loopback(info.data.get("host", "localhost")):
        raise ValueError(
            tr(
                "must be set when host is not loopback. Use {{type: bearer, token: {{secret: NAME}}}}, or "
                "none to let anyone who reaches the port send"
            )
        )
    return auth


class HttpInputConfig(NodeConfig):
    """Takes messages by HTTP POST, and answers 202 with `{"accepted": n}` once Kafka has them all.

    A body is one message, byte for byte, whatever its content type. It is parsed only when `key` names a field, so
    malformed JSON is otherwise accepted, and becomes a dead letter of the node that reads it. With `Content-Type:
    application/x-ndjson` each line is one message and must be JSON; blank lines are skipped. `Content-Encoding: gzip`
    is decompressed, after any signature is checked. JSON that is parsed must be UTF-8, with no lone surrogate such as `\\ud83d`.

    Request headers become lower-case message headers, except transport headers, Duto's own `duto-*`, and credentials.
    A header counts as a credential if its name has a word such as `auth`, `token`, `secret`, `signature`, `cookie` or
    `session`, or ends in `key`. Keys that name a message, such as `Idempotency-Key` or `X-Routing-Key`, are kept.
    A line of NDJSON has the content type `application/json`.

    | Answer | When |
    |---|---|
    | 400 | A line is not JSON, JSON that is parsed nests too deeply (about 1,000 levels), a key is missing, or gzip is damaged |
    | 401 | The token or signature is missing or wrong |
    | 408 | The sender stalls for 15 s, or keeps below 8 KiB/s |
    | 413 | A message passes 1 MiB, or a request 16 MiB (inflated or not), 100,000 lines or 32 MiB of headers over all its lines |
    | 415 | The encoding is not gzip |
    | 431 | The request line and headers pass 32 KiB |
    | 503 | Kafka is unavailable, its disk is nearly full, or the copy is full or stopping. Send again after `Retry-After` |

    Errors are RFC 9457 problem details. After a 4xx nothing of the request was taken. After a 503 or no answer some of
    it may have been, so a sender that retries can repeat messages.
    """  # noqa: E501

    key: Annotated[Key | None, BeforeValidator(_expand_key, json_schema_input_type=str | Key | None)] = setting(
        None,
        description=tr(
            "The JSON field that gives each message's key, like `pedido_id` or `cliente.id`, or a header, as "
            "`{{header: X-Order-Id}}` or `header.x-order-id`. The key is the text without quotes, or a number "
            "as written. Messages with the same key keep their order. An upsert gets each row's updates in "
            "order with any key, or with none."
        ),
        example="pedido_id",
    )
    host: Annotated[
        str, _matching(r"[A-Za-z0-9._:%-]+", tr("give an address alone, like 127.0.0.1, 0.0.0.0 or ::"))
    ] = setting("127.0.0.1", description=tr("The address to listen on."), example="127.0.0.1", plain=True)
    port: int | None = setting(
        None,
        description=tr("The port to listen on. By default Duto picks one and keeps it."),
        example=8080,
        plain=True,
        ge=1,
        le=65535,
    )
    path: UrlPath = setting(
        "/", description=tr("The URL's path. A trailing slash and a query are ignored."), example="/orders", repr=False
    )
    auth: Annotated[
        Auth | None,
        BeforeValidator(_expand_auth, json_schema_input_type=Literal["none"] | Auth | None),
        AfterValidator(_require_auth_if_exposed),
    ] = setting(
        None,
        description=tr("How a sender is authenticated, or `none`. It is required when `host` is not loopback."),
        example={"type": "bearer", "token": {"secret": "orders-token"}},
        validate_default=True,
    )

    def key_of(self, message: Message) -> bytes | None:
        return sample_key(message, self.key.field, self.key.header) if self.key else None

    def traits(self) -> Traits:
        listen = Listen(self.host, self.port, self.path)
        fields = (self.key.field or f"header.{self.key.header}".lower(),) if self.key else ()
        return Traits(keyless=self.key is None, key_fields=fields, listen=listen, trusts_loopback=self.auth is None)
