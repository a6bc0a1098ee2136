"""Cutting a set of messages into request bodies, in the same way whenever it is done."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from duto_i18n import tr
from duto_nodes.formats.json_text import scan
from duto_nodes.outputs.http.config import Batching
from duto_nodes.outputs.http.targets import Target
from duto_runtime.sdk.errors import Rejected
from duto_runtime.sdk.message import Message


class Item(NamedTuple):
    message: Message
    target: Target
    json: bytes


@dataclass
class Bundle:
    """The items of one request."""

    items: list[Item] = field(default_factory=list)
    size: int = 1


def json_line(value: bytes | None) -> bytes:
    """The value on one line. It must be exactly one JSON value, or it could pass for several messages."""
    if not value:
        raise Rejected(f"the value is {'null' if value is None else 'empty'}, and a batch holds only JSON")
    value = value.removeprefix(BOM_UTF8)
    try:
        scan(value.decode())
    except (ValueError, RecursionError) as error:
        raise Rejected(tr("a batch holds only JSON in UTF-8, and the value is not: {error}", error=error)) from None
    return value.strip().replace(b"\r", b" ").replace(b"\n", b" ")


def cut(items: Iterable[Item], batching: Batching, rank: Callable[[int], float]) -> list[Bundle]:
    """No message is in an earlier bundle than an older one of its key. `rank` orders a topic's partitions."""

    def order(item: Item) -> tuple[str, float, int]:
        topic, partition, offset = item.message.place
        return topic, rank(partition), offset

    bundles: list[Bundle] = []
    by_target: dict[Target, int] = {}
    by_key: dict[bytes | None, int] = {}
    for item in sorted(items, key=order):
        number = by_target.get(item.target, -1)
        if (
            number < by_key.get(item.message.key, 0)
            or len(bundles[number].items) == batching.size
            or bundles[number].size + len(item.json) + 1 > batching.max_bytes
        ):
            number = by_target[item.target] = len(bundles)
            bundles.append(Bundle())
        bundles[number].items.append(item)
        bundles[number].size += len(item.json) + 1
        if item.message.key is not None:
            by_key[item.message.key] = number
    return bundles


def body(items: Sequence[Item], batching: Batching) -> bytes:
    values = [item.json for item in items]
    return b"[%b]" % b",".join(values) if batching.format == "json" else b"\n".join(values) + b"\n"
