"""Writes and reads the header that tells downstream nodes where a Transform's result of a redriven message belongs."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from duto_runtime.sdk.message import Batch, Message, Redrive, Result
from duto_runtime.sdk.origin import ORIGIN_HEADER, Origin
from duto_runtime.sdk.spec import Target


class _Header(msgspec.Struct):
    topic_id: str
    """The id of the topic that it was written to. A header that was copied from another topic is ignored."""
    origin: Origin


def add_origin_headers(results: Sequence[Result], batch: Batch, targets: Mapping[str, Target]) -> None:
    """Adds the origin header to the results of redriven messages."""
    if not batch.redrives:
        return
    for result in results:
        if (redrive := batch.redrives.get(result.source)) and (origin := redrive.origin):
            topic_id = targets[result.route].id
            if origin.topic_id == redrive.origin_id:  # It was rejected by this node.
                origin = replace(origin, slots={id: slots for id, slots in origin.slots.items() if id == topic_id})
            if origin.ordered == "key" and result.key != batch.keys[result.source]:
                origin = replace(origin, ordered=None)
            result.headers = [*(result.headers or ()), (ORIGIN_HEADER, msgspec.json.encode(_Header(topic_id, origin)))]


def extract_origin(message: Message, topic_id: str) -> Message:
    """Returns the message as a node gets it: with its origin in `redrive`, and not among its headers."""
    if not message.headers or message.headers[-1][0] != ORIGIN_HEADER:
        return message
    *headers, (_, text) = message.headers
    try:
        header = msgspec.json.decode(text or b"", type=_Header)
    except ValueError:
        return message
    if header.topic_id != topic_id:
        return message
    return replace(message, headers=headers or None, redrive=Redrive(message.place, topic_id, 0, False, header.origin))
