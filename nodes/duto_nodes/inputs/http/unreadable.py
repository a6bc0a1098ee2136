"""Says why the JSON of a body, or its key, could not be read."""

import msgspec

from duto_i18n import tr
from duto_nodes.formats.json_keys import MissingKey

UNREADABLE = (MissingKey, msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def explain(error: Exception, subject: str, advice: str) -> str:
    """Says why `subject`, which is the body or one of its lines or items, could not be read."""
    match error:
        case MissingKey(value=None):
            return tr(
                '{subject} has no field "{field}", which gives the key. Send a JSON object with that field.',
                subject=subject,
                field=error.field,
            )
        case MissingKey():
            return tr(
                '{subject} has {value} in the field "{field}", which gives the key. Put text or a number there.',
                subject=subject,
                value=error.value,
                field=error.field,
            )
        case UnicodeDecodeError():
            return tr(
                "{subject} is not UTF-8 (byte {byte}). Save it as UTF-8, or set Content-Encoding if it is gzip.",
                subject=subject,
                byte=error.start,
            )
        case RecursionError():
            return tr("{subject} nests too deeply. Keep JSON to a few hundred levels.", subject=subject)
    cause = str(error).removeprefix("JSON is malformed: ")
    return tr("{subject} is not JSON: {cause}. {advice}.", subject=subject, cause=cause, advice=advice)
