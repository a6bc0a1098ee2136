"""Encodes a table's keys and values with their types, so that a table behaves like a `dict`. It is a stored format."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any
from uuid import UUID

import msgspec
from faust.models import Record, registry

from duto_i18n import Text, plain, tr
from duto_runtime.sdk.errors import Rejected

_pack, _unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode
_SCALARS = {type(None), bool, float, str, bytes}
_FACTORIES: dict[str, Any] = {kind.__name__: kind for kind in (int, float, str, list, set, dict, Decimal, Counter)}


def _factory_name(entries: defaultdict[Any, Any]) -> str:
    if entries.default_factory not in _FACTORIES.values():
        raise Rejected(tr("a table can keep a defaultdict only of {types}", types=", ".join(_FACTORIES)))
    return str(getattr(entries.default_factory, "__name__", ""))


def _build_record(namespace: str, fields: dict[str, Any]) -> Any:
    if namespace not in registry:
        raise Rejected(
            tr("a table holds a {type}, which the source no longer declares. Bring the class back", type=namespace)
        )
    return registry[namespace].from_data(fields)


def _sorted_members(members: Any) -> list[Any]:
    """Sorts a set's members in an order that is the same in every process, because a key is looked up by its bytes."""
    return sorted(members, key=encode)


_CODECS: dict[type, tuple[Callable[[Any], Any], Callable[..., Any]]] = {
    tuple: (iter, lambda *items: items),
    list: (iter, lambda *items: list(items)),
    set: (_sorted_members, lambda *items: set(items)),
    frozenset: (_sorted_members, lambda *items: frozenset(items)),
    deque: (lambda items: (list(items), items.maxlen), deque),
    dict: (lambda pairs: chain(*pairs.items()), lambda *flat: dict(zip(flat[::2], flat[1::2], strict=True))),
    **{kind: (lambda pairs: [dict(pairs)], kind) for kind in (OrderedDict, Counter)},
    defaultdict: (
        lambda pairs: (_factory_name(pairs), dict(pairs)),
        lambda factory, pairs: defaultdict(_FACTORIES[factory], pairs),
    ),
    **{kind: (lambda value: [str(value)], kind) for kind in (int, Decimal, UUID)},
    **{kind: (lambda value: [value.isoformat()], kind.fromisoformat) for kind in (datetime, date, time)},
    timedelta: (lambda delta: (delta.days, delta.seconds, delta.microseconds), timedelta),
    Record: (lambda record: (record._options.namespace, record.asdict()), _build_record),
}
"""For each type, how to split a value into parts and how to rebuild it. It is stored as `[type name, *parts]`."""
_BUILDERS = {kind.__name__: build for kind, (_, build) in _CODECS.items()}


def encode(value: Any) -> bytes:
    return _pack(_to_tagged(value))


def decode(stored: bytes) -> Any:
    return _from_tagged(_unpack(stored))


def _to_tagged(value: Any) -> Any:
    kind = type(value)
    if kind in _SCALARS or (kind is int and value.bit_length() < 64):
        return value
    if kind not in _CODECS:
        if kind is Text:  # An agent may store `str(error)` of one of Duto's errors.
            return plain(value)
        if not isinstance(value, Record):
            raise Rejected(
                tr("a table cannot keep a {type}. Use Python's own types, or a `faust.Record`", type=kind.__name__)
            )
        kind = Record
    return [kind.__name__, *map(_to_tagged, _CODECS[kind][0](value))]


def _from_tagged(tagged: Any) -> Any:
    return _BUILDERS[tagged[0]](*map(_from_tagged, tagged[1:])) if type(tagged) is list else tagged
