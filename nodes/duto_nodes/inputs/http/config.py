"""Declares the settings of the HTTP Input."""

from ipaddress import ip_address
from typing import Annotated, Any, Literal, Self

from msgspec.structs import replace
from pydantic import AfterValidator, BeforeValidator, PlainValidator, TypeAdapter, ValidationInfo, model_validator
from pydantic_core import PydanticCustomError

from duto_i18n import tr
from duto_nodes.formats.json_keys import FieldName
from duto_nodes.inputs.http.auth_config import Auth
from duto_nodes.inputs.http.body import BodyReader
from duto_nodes.inputs.http.certificate import server_context
from duto_nodes.inputs.http.content_type import content_type
from duto_nodes.inputs.http.errors import HttpError
from duto_nodes.inputs.http.names import HeaderName, PemText, UrlPath, matching
from duto_nodes.inputs.http.senders import SENDERS, Sender
from duto_runtime.sdk.errors import Rejected
from duto_runtime.sdk.message import Message
from duto_runtime.sdk.settings import Listen, NodeConfig, Settings, Traits, Unresolved, setting


class Key(Settings):
    """Says where a key or an id comes from. Give either `field` or `header`."""

    field: FieldName | None = setting(
        None, description=tr("The JSON field that holds it. Dots lead into nested objects."), example="pedido_id"
    )
    header: HeaderName | None = setting(
        None, description=tr("The request header that holds it, in upper or lower case."), example="X-Order-Id"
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


def _expand_dedupe(dedupe: Any) -> Key | Literal[False] | None:
    if dedupe is None or dedupe is False:
        return dedupe
    return Key.model_validate(_expand_key(dedupe))


_FIELD_NAME: TypeAdapter[str] = TypeAdapter(FieldName)


def _check_split(split: Any) -> bool | str | None:
    if split is None or isinstance(split, bool):
        return split
    if not isinstance(split, str):
        raise ValueError(tr("write true, or the path of an array, like pedidos or data.items"))
    return _FIELD_NAME.validate_python(split)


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

    [Webhooks](../webhooks.md) shows how to receive from Stripe, Shopify, Meta and other senders.

    A body is one message, byte for byte. It must be JSON only when `key` names a field or `split` is set, so malformed
    JSON is otherwise accepted, and becomes a dead letter of the node that reads it. With `Content-Type:
    application/x-ndjson` or `application/jsonl` each line is one message and must be JSON; blank lines are skipped.
    `Content-Encoding: gzip` is decompressed, after any signature is checked. JSON and text, but not XML or HTML, are
    converted to UTF-8 from the `charset` that `Content-Type` names, if it is a known one.
    JSON that is parsed must have no lone surrogate such as `\\ud83d`.

    Request headers become lower-case message headers, except transport headers, Duto's own `duto-*`, and credentials.
    A header counts as a credential if its name has a word such as `auth`, `token`, `secret`, `signature`, `cookie` or
    `session`, or ends in `key`. Keys that name a message, such as `Idempotency-Key` or `X-Routing-Key`, are kept.
    The query string becomes the header `duto-query`, less its credentials, which are recognised in the same way.
    A line, an item or a converted form has the content type `application/json`.

    | Answer | When |
    |---|---|
    | 400 | A line is not JSON, JSON that is parsed nests too deeply (about 1,000 levels), a key or the array to split is missing, the text does not fit its charset, or gzip is damaged |
    | 401 | The token or signature is missing or wrong |
    | 408 | The sender stalls for 15 s, or keeps below 8 KiB/s |
    | 413 | A message passes 1 MiB, or a request 16 MiB (inflated or not), 100,000 lines or items, 10,000 form fields, or 32 MiB of headers over all its messages |
    | 415 | The encoding is not gzip |
    | 431 | The request line and headers pass 32 KiB |
    | 503 | Kafka is unavailable, its disk is nearly full, or the copy is full or stopping. Send again after `Retry-After` |

    Errors are RFC 9457 problem details. After a 4xx nothing of the request was taken. After a 503 or no answer some of
    it may have been, so a sender that retries can repeat messages, unless `dedupe` is on.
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
    host: Annotated[str, matching(r"[A-Za-z0-9._:%-]+", tr("give an address alone, like 127.0.0.1, 0.0.0.0 or ::"))] = (
        setting("127.0.0.1", description=tr("The address to listen on."), example="127.0.0.1", plain=True)
    )
    port: int | None = setting(
        None,
        description=tr("The port to listen on. By default Duto picks one and keeps it."),
        example=8080,
        plain=True,
        ge=1,
        le=65535,
    )
    path: UrlPath = setting(
        "/", description=tr("The URL's path. A trailing slash is ignored."), example="/orders", repr=False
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
    status: int | None = setting(
        None,
        description=tr(
            "The status code of success. By default it is 202, or 200 if `auth.type` names a sender that needs it."
        ),
        example=200,
        plain=True,
        ge=200,
        le=204,
    )
    split: Annotated[bool | str | None, PlainValidator(_check_split, json_schema_input_type=bool | str | None)] = (
        setting(
            None,
            description=tr(
                "Makes a message of each item of an array: `true` for a body that is one, or the path of one, like "
                "`data.items`. By default, a body that is an array is split when `key` names a field."
            ),
            example=True,
        )
    )
    form: Literal["json"] | None = setting(
        None,
        description=tr(
            "With `json`, a form-encoded body becomes a JSON object of texts, with an array for a name that repeats "
            "or ends in `[]`. So does the query string of a request that has no body."
        ),
        example="json",
    )
    dedupe: Annotated[
        Key | Literal[False] | None,
        PlainValidator(_expand_dedupe, json_schema_input_type=str | Key | Literal[False] | None),
    ] = setting(
        None,
        description=tr(
            "The field or header that identifies a delivery, written as for `key`, or `false`. For seven days, a "
            "delivery with the same id is acknowledged and makes no message. By default it is the event id of the "
            "sender that `auth.type` names. With it, the Input runs as one copy."
        ),
        example={"header": "Idempotency-Key"},
    )
    certificate: PemText | None = setting(
        None,
        description=tr("For HTTPS: the certificate and then its chain, as PEM text."),
        example={"secret": "hooks-certificate"},
    )
    private_key: PemText | None = setting(
        None,
        description=tr("For HTTPS: the certificate's key, as PEM text with no passphrase."),
        secret=True,
        repr=False,
    )

    @model_validator(mode="after")
    def _check_certificate(self) -> Self:
        certificate, key = self.certificate, self.private_key
        if certificate is None and key is None:
            return self
        if certificate is None or key is None:
            raise ValueError(tr("HTTPS needs both certificate and private_key"))
        if not isinstance(certificate, Unresolved) and not isinstance(key, Unresolved):
            server_context(certificate, key)
        return self

    @property
    def sender(self) -> Sender:
        return SENDERS[self.auth.type if self.auth else "none"]

    def body_reader(self) -> BodyReader:
        key_field, is_meta = self.key.field if self.key else None, self.sender is SENDERS["meta"]
        return BodyReader(key_field, self.split, reads_forms=self.form is not None, is_meta=is_meta)

    def messages_of(self, sample: Message) -> list[Message]:
        by_name = {name.lower(): value for name, value in sample.headers or ()}
        key = None
        if self.key and self.key.header and not (key := by_name.get(self.key.header.lower())):
            raise Rejected(tr('It has no header "{header}", which gives the key.', header=self.key.header))
        # A sample is text that has been decoded already.
        reader, content = self.body_reader(), content_type(by_name.get("content-type") or b"")._replace(charset=None)
        try:
            body, headers = reader.decode(sample.value or b"", content, sample.headers or [])
            messages = reader.messages(body, content, key, headers)
        except HttpError as error:
            raise Rejected(str(error)) from None
        if sample.value is None and not body:
            return [replace(sample, key=key)]
        return [
            replace(sample, key=each.key, value=each.value, headers=each.headers or sample.headers) for each in messages
        ]

    def traits(self) -> Traits:
        fields = (self.key.field or f"header.{self.key.header}".lower(),) if self.key else ()
        dedupes = self.sender.has_ids if self.dedupe is None else bool(self.dedupe)
        return Traits(
            single_copy=dedupes,
            dedupes=dedupes,
            keyless=self.key is None,
            key_fields=fields,
            listen=Listen(self.host, self.port, self.path, tls=self.certificate is not None),
            trusts_loopback=self.auth is None,
        )
