"""Guards on dynamic mapping, as far as the user's privileges allow them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import msgspec
from elasticsearch import AuthorizationException, BadRequestError, Elasticsearch, NotFoundError

from duto_nodes.outputs.elasticsearch.actions import Action

_MANY_FIELDS = 125
"""A document with fewer is not looked into."""
_LIMIT = "index.mapping.total_fields.limit"
_LARGEST_EXACT = 2**53
_LONG_INTEGER = re.compile(rb"[0-9]{16}")
_ID_NAMES = ["id", "*_id", "*Id", "*ID"]
_REMEMBERED = 1000


class _Mapping(NamedTuple):
    fields: dict[str, bool]
    """By path, with "" for the root: whether a new field inside it would be mapped."""
    limit: int
    per_string: int
    """Unless a template says otherwise, a string gets a text field and a keyword field."""


class Mappings:
    def __init__(self, client: Elasticsearch) -> None:
        self._client = client
        self._seen: set[str] = set()
        self._hidden: set[str] = set()

    def create_missing(self, actions: Sequence[Action]) -> None:
        """Left to itself, Elasticsearch indexes 10.5 as 10 after a first value of 10, and a decimal in 32 bits."""
        if len(self._seen) > _REMEMBERED:
            self._seen.clear()
            self._hidden.clear()
        for index in {action.index for action in actions} - self._seen:
            if documents := [action.document for action in actions if action.index == index and action.document]:
                with suppress(BadRequestError, AuthorizationException):  # It exists, or writing to it will say more.
                    self._client.indices.create(index=index, mappings={"dynamic_templates": _templates(documents)})
                self._seen.add(index)

    def too_wide(self, actions: Sequence[Action]) -> dict[int, str]:
        """The reasons, by message. A document may take half of the free fields, so no stray one uses them up."""
        read, reasons = cache(self._read), {}
        for action in actions:
            if action.lines.count(b":") >= _MANY_FIELDS and (mapping := read(action.index)):
                added = _added(dict(_fields(action.document)), mapping)
                most = max(mapping.limit - len(mapping.fields) + 2, 0) // 2
                if added > most and added >= _MANY_FIELDS:
                    reasons[action.source] = (
                        f"the document would add {added} fields to the mapping of {action.index}, and one may add "
                        f"{most}: half of what is left of {mapping.limit}. Map its object as flattened, or raise "
                        f"{_LIMIT}"
                    )
        return reasons

    def _read(self, index: str) -> _Mapping | None:
        """Of the newest index behind the name. None if there is none, or the user may not look."""
        try:
            found = {} if index in self._hidden else self._client.indices.get(index=index, flat_settings=True).body
        except AuthorizationException:
            self._hidden.add(index)
            return None
        except (NotFoundError, BadRequestError):
            return None
        if not found:
            return None
        newest = found[max(found)]
        mapping = newest["mappings"]
        templated = any(not name.startswith("duto_") for each in mapping.get("dynamic_templates", ()) for name in each)
        return _Mapping(dict(_mapped(mapping, "", True)), int(newest["settings"].get(_LIMIT, 1000)), 2 - templated)


def _templates(documents: Sequence[bytes]) -> list[dict[str, Any]]:
    """They apply after those of the user's index templates. Ids, and integers too long for a double, stay `long`."""
    long = {
        path
        for document in filter(_LONG_INTEGER.search, documents)
        for path, value in _fields(document)
        if type(value) is int and abs(value) > _LARGEST_EXACT
    }
    double = {"mapping": {"type": "double"}}
    integers = {"match_mapping_type": "long", "unmatch": _ID_NAMES} | ({"path_unmatch": sorted(long)} if long else {})
    return [{"duto_integers": integers | double}, {"duto_decimals": {"match_mapping_type": "double"} | double}]


def _fields(document: bytes) -> Iterator[tuple[str, Any]]:
    """Each path with each of its values, an object before what it holds. A null maps nothing."""
    try:
        pending = [("", msgspec.json.Decoder(float_hook=msgspec.Raw).decode(document))]
    except (ValueError, RecursionError):
        return
    while pending:
        path, value = pending.pop()
        if isinstance(value, list):
            pending += ((path, item) for item in value)
        elif value is not None:
            yield path, value
            if isinstance(value, dict):
                pending += ((_inside(path, name), item) for name, item in value.items())


def _mapped(field: dict[str, Any], path: str, dynamic: bool) -> Iterator[tuple[str, bool]]:
    dynamic = str(field.get("dynamic", dynamic)).lower() in ("true", "runtime")
    yield path, dynamic and field.get("enabled", True) and field.get("type", "object") in ("object", "nested")
    for name, inner in (field.get("properties", {}) | field.get("fields", {}) | field.get("runtime", {})).items():
        yield from _mapped(inner, _inside(path, name), dynamic)


def _added(values: dict[str, Any], mapping: _Mapping) -> int:
    def is_new(path: str) -> bool:
        parent = path
        while parent not in mapping.fields:
            parent = parent.rpartition(".")[0]
        return parent != path and mapping.fields[parent]

    return sum(mapping.per_string if type(value) is str else 1 for path, value in values.items() if is_new(path))


def _inside(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
