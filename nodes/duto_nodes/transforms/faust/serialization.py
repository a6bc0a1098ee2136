"""A table's keys and values as bytes that read back with their types, so that a table behaves as a `dict` does."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any
from uuid import UUID

import msgspec
from faust.models import Record, registry

from duto_i18n import tr
from duto_runtime.sdk.errors import Rejected

_pack, _unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode
_SCALARS = {type(None), bool, float, str, bytes}
_FACTORIES: dict[str, Any] = {kind.__name__: kind for kind in (int, float, str, list, set, dict, Decimal, Counter)}


def _factory(entries: defaultdict[Any, Any]) -> str:
    if entries.default_factory not in _FACTORIES.values():
        raise Rejected(tr("a table can keep a defaultdict only of {factories}", factories=", ".join(_FACTORIES)))
    return str(getattr(entries.default_factory, "__name__", ""))


def _record(namespace: str, fields: dict[str, Any]) -> Any:
    if namespace not in registry:
        raise Rejected(
            tr(
                "a table holds a {namespace}, which the source no longer declares. Bring the class back",
                namespace=namespace,
            )
        )
    return registry[namespace].from_data(fields)


def _members(members: Any) -> list[Any]:
    """In an order that is the same in every process, because a key is found by its bytes."""
    return sorted(members, key=encode)


_KINDS: dict[type, tuple[Callable[[Any], Any], Callable[..., Any]]] = {
    tuple: (iter, lambda *items: items),
    list: (iter, lambda *items: list(items)),
    set: (_members, lambda *items: set(items)),
    frozenset: (_members, lambda *items: frozenset(items)),
    deque: (lambda items: (list(items), items.maxlen), deque),
    dict: (lambda pairs: chain(*pairs.items()), lambda *flat: dict(zip(flat[::2], flat[1::2], strict=True))),
    **{kind: (lambda pairs: [dict(pairs)], kind) for kind in (OrderedDict, Counter)},
    defaultdict: (lambda pairs: (_factory(pairs), dict(pairs)), lambda of, pairs: defaultdict(_FACTORIES[of], pairs)),
    **{kind: (lambda value: [str(value)], kind) for kind in (int, Decimal, UUID)},
    **{kind: (lambda value: [value.isoformat()], kind.fromisoformat) for kind in (datetime, date, time)},
    timedelta: (lambda span: (span.days, span.seconds, span.microseconds), timedelta),
    Record: (lambda record: (record._options.namespace, record.asdict()), _record),
}
"""How to take each type apart, and how to make it from the parts. It is stored as `[type's name, *parts]`."""
_MAKERS = {kind.__name__: make for kind, (_, make) in _KINDS.items()}


def encode(value: Any) -> bytes:
    return _pack(_plain(value))


def decode(stored: bytes) -> Any:
    return _typed(_unpack(stored))


def _plain(value: Any) -> Any:
    kind = type(value)
    if kind in _SCALARS or (kind is int and value.bit_length() < 64):
        return value
    if kind not in _KINDS:
        if not isinstance(value, Record):
            raise Rejected(
                tr("a table cannot keep a {name}. Use Python's own types, or a `faust.Record`", name=kind.__name__)
            )
        kind = Record
    return [kind.__name__, *map(_plain, _KINDS[kind][0](value))]


def _typed(plain: Any) -> Any:
    return _MAKERS[plain[0]](*map(_typed, plain[1:])) if type(plain) is list else plain
