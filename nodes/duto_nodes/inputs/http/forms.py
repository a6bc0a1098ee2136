"""Reads the names and values of a form-encoded body, or of a query string."""

from urllib.parse import parse_qsl

import msgspec

from duto_i18n import tr
from duto_nodes.inputs.http.content_type import ContentType
from duto_nodes.inputs.http.errors import HttpError
from duto_runtime.sdk.message import MAX_MESSAGE_BYTES

MAX_FIELDS = 10_000


def form_pairs(form: bytes) -> list[tuple[bytes, bytes]]:
    """Returns the names and values in order, as the bytes that their escapes stand for."""
    if len(form) > MAX_MESSAGE_BYTES:
        raise HttpError(413, tr("The form is larger than 1 MiB, the limit for one message. Send less."))
    try:
        pairs = parse_qsl(form.decode("latin-1"), keep_blank_values=True, encoding="latin-1", max_num_fields=MAX_FIELDS)
    except ValueError:
        raise HttpError(413, tr("The form has more than {limit:,} fields. Send fewer.", limit=MAX_FIELDS)) from None
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in pairs]


def form_json(form: bytes, content: ContentType) -> bytes:
    """Returns a JSON object of texts. A name that repeats, or that ends in `[]`, has an array of them."""
    fields: dict[str, list[str]] = {}
    try:
        for name, value in form_pairs(form):
            fields.setdefault(content.to_utf8(name).decode(), []).append(content.to_utf8(value).decode())
    except UnicodeDecodeError:
        detail = tr("The form is not UTF-8. Name its charset in Content-Type, like charset=ISO-8859-1.")
        raise HttpError(400, detail) from None
    return msgspec.json.encode(
        {name: values if len(values) > 1 or name.endswith("[]") else values[0] for name, values in fields.items()}
    )
