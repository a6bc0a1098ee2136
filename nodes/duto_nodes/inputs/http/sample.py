"""The key of a message that comes from a file, and not by a request."""

from duto_i18n import tr
from duto_nodes.inputs.http.body import body_key
from duto_nodes.inputs.http.errors import HttpError
from duto_nodes.inputs.http.keys import field_reader
from duto_runtime.sdk.errors import Rejected
from duto_runtime.sdk.message import Message


def sample_key(message: Message, field: str | None, header: str | None) -> bytes | None:
    if header:
        if key := {name.lower(): value for name, value in message.headers or ()}.get(header.lower()):
            return key
        raise Rejected(tr('It has no header "{header}", which gives the key.', header=header))
    try:
        return body_key(message.value or b"", field_reader(field)) if field else None
    except HttpError as refusal:
        raise Rejected(str(refusal)) from None
