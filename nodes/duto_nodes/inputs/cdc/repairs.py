"""Keeps the keys that `duto verify --repair` has asked an Input to send again.

A request is a checkpoint named `repair/ID`, which is written while the Input is stopped. The Input shortens and then
removes it in the Kafka transactions that send its keys.
"""

import uuid
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from duto_nodes.inputs.cdc.events import EventBuilder, Page
from duto_runtime.sdk.message import Headers

_PREFIX = "repair/"
_REQUEST_BYTES = 64 * 1024
"""The size of its keys at which a request is full."""


class Repair(msgspec.Struct):
    """A request to send each key's row again, or a delete if it has none. It is stored."""

    route: str
    keys: list[str]
    """The keys, as the JSON of their events' keys."""


class Repairs:
    def __init__(self, checkpoints: Mapping[str, Any]) -> None:
        self._pending = {
            name: msgspec.convert(value, Repair) for name, value in checkpoints.items() if name.startswith(_PREFIX)
        }
        self._changed: dict[str, Any] = {}

    def first(self, routes: Collection[str]) -> Repair | None:
        """Returns the request to work on. It drops those for a table that is no longer among `routes`."""
        while repair := next(iter(self._pending.values()), None):
            if repair.route in routes and repair.keys:
                return repair
            self.advance(len(repair.keys))
        return None

    def advance(self, count: int) -> None:
        """Records that this many keys of the first request have been sent."""
        name, repair = next(iter(self._pending.items()))
        del repair.keys[:count]
        self._changed[name] = msgspec.to_builtins(repair) if repair.keys else None
        if not repair.keys:
            del self._pending[name]

    def take_checkpoints(self) -> dict[str, Any]:
        changed, self._changed = self._changed, {}
        return changed


def to_checkpoints(route: str, keys: Sequence[bytes]) -> dict[str, Any]:
    """Returns the requests for these keys, in their order."""
    repairs, size = [], _REQUEST_BYTES
    for key in keys:
        if size >= _REQUEST_BYTES:
            repairs.append(Repair(route, []))
            size = 0
        repairs[-1].keys.append(key.decode())
        size += len(key)
    return {_PREFIX + uuid.uuid4().hex: msgspec.to_builtins(repair) for repair in repairs}


def with_deletes(found: Page, keys: list[bytes], events: EventBuilder, position: Headers) -> Page:
    """Returns a delete for each of `keys` that has no row in `found`, and then those rows."""
    page, present = Page(), found.keys(events.route)
    for key in keys:
        if key not in present:
            events.add_delete(page, key, position)
    page.extend(found)
    return page
