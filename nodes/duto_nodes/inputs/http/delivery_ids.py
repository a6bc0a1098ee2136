"""Reads the ids by which a repeated delivery is recognised. Whatever has no clear id gets none, and is delivered.

Each id begins with where it was found, so that after a change of `dedupe` no new id is taken for an old one.
"""

from codecs import BOM_UTF8
from collections.abc import Callable, Sequence

import msgspec

from duto_nodes.formats.json_keys import field_finder, key_of
from duto_nodes.inputs.http.config import HttpInputConfig
from duto_nodes.inputs.http.forms import form_pairs
from duto_nodes.inputs.http.request import Request
from duto_nodes.inputs.http.unreadable import UNREADABLE
from duto_runtime.sdk.message import Delivery, Message

IdReader = Callable[[Request, bytes], Sequence[bytes]]
"""Returns the ids of the events in a request, given its body or one of its items."""
DeliveryReader = Callable[[Request, bytes, Sequence[Message]], Sequence[Delivery]]
"""Divides a request's messages into deliveries, given its body as it was before any split."""

_id = msgspec.msgpack.encode


def _header(name: str) -> IdReader:
    raw_name = name.lower().encode()

    def read(request: Request, _text: bytes) -> Sequence[bytes]:
        value = request.by_name.get(raw_name, b"").strip()
        return [_id(("header", raw_name, value))] if value else []

    return read


def _field(path: str, array: str | None = None) -> IdReader:
    """Reads the field of a body, or of an item of the `array` in it. The number 7 and the text "7" are two ids."""
    find, place = field_finder(path), ("item", array, path) if array else ("field", path)

    def read(_request: Request, text: bytes) -> Sequence[bytes]:
        try:
            found = bytes(find(text.removeprefix(BOM_UTF8)))
            value = None if found in (b"true", b"false") else key_of(found, path)
        except UNREADABLE:
            return []
        if not value or value.isspace():
            return []
        return [_id((*place, b'"' + value if found.startswith(b'"') else value))]

    return read


_body_id = _field("id")


def _mercado_pago(request: Request, text: bytes) -> Sequence[bytes]:
    """Joins the unsigned id to the signed resource, so that a forged body cannot claim another resource's ids."""
    resource = dict(form_pairs(request.scope["query_string"])).get(b"data.id", b"")
    return [_id(("mercadopago", resource.lower(), id)) for id in _body_id(request, text)]


class _WhatsAppEvent(msgspec.Struct, frozen=True):
    """A message or a status. All the statuses of a message have its id, so the other fields tell them apart."""

    id: str
    type: str | None = None
    status: str | None = None
    recipient_id: str | None = None
    recipient_participant_id: str | None = None


class _WhatsAppValue(msgspec.Struct, forbid_unknown_fields=True):
    messaging_product: msgspec.Raw = msgspec.Raw()
    metadata: msgspec.Raw = msgspec.Raw()
    contacts: msgspec.Raw = msgspec.Raw()
    messages: list[_WhatsAppEvent] = []
    statuses: list[_WhatsAppEvent] = []


class _MetaChange(msgspec.Struct):
    value: _WhatsAppValue


class _MetaEntry(msgspec.Struct, forbid_unknown_fields=True):
    changes: list[_MetaChange]
    id: str | None = None
    time: msgspec.Raw = msgspec.Raw()


class _MetaBody(msgspec.Struct):
    entry: list[_MetaEntry]


def _meta(_request: Request, text: bytes) -> Sequence[bytes]:
    """Returns the id of every event in the batch, or none if it may hold an event of another kind."""
    try:
        entries = msgspec.json.decode(text, type=_MetaBody).entry
    except UNREADABLE:
        return []
    ids: list[bytes] = []
    for entry in entries:
        for change in entry.changes:
            events = [*change.value.messages, *change.value.statuses]
            if not events or not all(event.id for event in events):
                return []
            ids += (_id(("meta", entry.id, event)) for event in events)
    return ids


_OF_SENDER = {
    "stripe": _body_id,
    "shopify": _header("X-Shopify-Webhook-Id"),
    "meta": _meta,
    "slack": _field("event_id"),
    "mercadopago": _mercado_pago,
    "asaas": _body_id,
    "twilio": _header("I-Twilio-Idempotency-Token"),
}


def _by_request(read: IdReader) -> DeliveryReader:
    return lambda request, body, messages: [Delivery(read(request, body), len(messages))]


def _by_item(path: str, array: str | None) -> DeliveryReader:
    """Gives each item its own id. If no item has the field, not even as null, the object around them may have it."""
    read, find, of_request = _field(path, array), field_finder(path), _by_request(_field(path))

    def deliveries(request: Request, body: bytes, messages: Sequence[Message]) -> Sequence[Delivery]:
        if array and not any(find(message.value or b"") for message in messages):
            return of_request(request, body, messages)
        return [Delivery(read(request, message.value or b""), 1) for message in messages]

    return deliveries


def delivery_reader(config: HttpInputConfig) -> DeliveryReader | None:
    if config.dedupe:
        field, header = config.dedupe.field, config.dedupe.header
        array = config.split if isinstance(config.split, str) else None
        return _by_item(field, array) if field else _by_request(_header(header or ""))
    return _by_request(_OF_SENDER[config.auth.type]) if config.auth and config.traits().dedupes else None
