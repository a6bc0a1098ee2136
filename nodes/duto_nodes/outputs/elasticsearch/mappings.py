"""Guards against the pitfalls of dynamic mapping, as far as the user's privileges allow."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import msgspec
from elasticsearch import AuthorizationException, BadRequestError, Elasticsearch, NotFoundError

from duto_i18n import tr
from duto_nodes.outputs.elasticsearch.actions import Action

_WIDE_DOCUMENT_FIELDS = 125
"""A document with fewer fields than this is never too wide."""
_LIMIT_SETTING = "index.mapping.total_fields.limit"
_MAX_EXACT_IN_DOUBLE = 2**53
_LONG_INTEGER = re.compile(rb"[0-9]{16}")
_ID_NAMES = ["id", "*_id", "*Id", "*ID"]
_MAX_REMEMBERED_INDICES = 1000


class _Mapping(NamedTuple):
    fields: dict[str, bool]
    """Whether a new field inside each path would be mapped. The root's path is ""."""
    limit: int
    fields_per_string: int
    """Unless a template says otherwise, a string gets a text field and a keyword field."""


class MappingGuard:
    """Creates indices that do not round numbers, and finds documents that would use up an index's fields."""

    def __init__(self, client: Elasticsearch) -> None:
        self._client = client
        self._created: set[str] = set()
        """The indices that the node has already tried to create."""
        self._unreadable: set[str] = set()

    def create_missing(self, actions: Sequence[Action]) -> None:
        """Creates the missing indices. By default, 10.5 is indexed as 10 after a first value of 10, and in 32 bits."""
        if len(self._created) > _MAX_REMEMBERED_INDICES:
            self._created.clear()
            self._unreadable.clear()
        for index in {action.index for action in actions} - self._created:
            if documents := [action.document for action in actions if action.index == index and action.document]:
                with suppress(BadRequestError, AuthorizationException):  # It exists, or writing to it will say more.
                    self._client.indices.create(
                        index=index, mappings={"dynamic_templates": _dynamic_templates(documents)}
                    )
                self._created.add(index)

    def find_too_wide(self, actions: Sequence[Action]) -> dict[int, str]:
        """Returns a rejection reason, by position, for each document that would take over half of the free fields."""
        mapping_of, reasons = cache(self._fetch_mapping), {}
        for action in actions:
            may_be_wide = action.lines.count(b":") >= _WIDE_DOCUMENT_FIELDS
            if may_be_wide and (mapping := mapping_of(action.index)):
                added = _count_new_fields(dict(_document_fields(action.document)), mapping)
                allowed = max(mapping.limit - len(mapping.fields) + 2, 0) // 2
                if added > allowed and added >= _WIDE_DOCUMENT_FIELDS:
                    reasons[action.position] = tr(
                        "the document would add {added} fields to the mapping of {index}, and one may add {allowed}: "
                        "half of what is left of {limit}. Map its object as flattened, or raise {setting}",
                        added=added,
                        index=action.index,
                        allowed=allowed,
                        limit=mapping.limit,
                        setting=_LIMIT_SETTING,
                    )
        return reasons

    def _fetch_mapping(self, index: str) -> _Mapping | None:
        """Returns the mapping of the newest index behind the name, or None if there is none or it may not be read."""
        try:
            indices = (
                {} if index in self._unreadable else self._client.indices.get(index=index, flat_settings=True).body
            )
        except AuthorizationException:
            self._unreadable.add(index)
            return None
        except (NotFoundError, BadRequestError):
            return None
        if not indices:
            return None
        newest = indices[max(indices)]
        mapping = newest["mappings"]
        templates = (name for template in mapping.get("dynamic_templates", ()) for name in template)
        has_user_templates = any(not name.startswith("duto_") for name in templates)
        return _Mapping(
            fields=dict(_mapped_fields(mapping, "", True)),
            limit=int(newest["settings"].get(_LIMIT_SETTING, 1000)),
            fields_per_string=1 if has_user_templates else 2,
        )


def _dynamic_templates(documents: Sequence[bytes]) -> list[dict[str, Any]]:
    """Maps numbers as `double`, except ids and integers too long for one. The user's index templates come first."""
    long_paths = {
        path
        for document in filter(_LONG_INTEGER.search, documents)
        for path, value in _document_fields(document)
        if type(value) is int and abs(value) > _MAX_EXACT_IN_DOUBLE
    }
    double = {"mapping": {"type": "double"}}
    integers = {"match_mapping_type": "long", "unmatch": _ID_NAMES} | (
        {"path_unmatch": sorted(long_paths)} if long_paths else {}
    )
    return [{"duto_integers": integers | double}, {"duto_decimals": {"match_mapping_type": "double"} | double}]


def _document_fields(document: bytes) -> Iterator[tuple[str, Any]]:
    """Yields each path with each of its values, an object before what it holds. A null maps nothing."""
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
                pending += ((_child_path(path, name), item) for name, item in value.items())


def _mapped_fields(field: dict[str, Any], path: str, dynamic: bool) -> Iterator[tuple[str, bool]]:
    """Yields each path of a mapping, and whether a new field inside it would be mapped."""
    dynamic = str(field.get("dynamic", dynamic)).lower() in ("true", "runtime")
    yield path, dynamic and field.get("enabled", True) and field.get("type", "object") in ("object", "nested")
    for name, inner in (field.get("properties", {}) | field.get("fields", {}) | field.get("runtime", {})).items():
        yield from _mapped_fields(inner, _child_path(path, name), dynamic)


def _count_new_fields(values: dict[str, Any], mapping: _Mapping) -> int:
    def is_new(path: str) -> bool:
        parent = path
        while parent not in mapping.fields:
            parent = parent.rpartition(".")[0]
        return parent != path and mapping.fields[parent]

    return sum(mapping.fields_per_string if type(value) is str else 1 for path, value in values.items() if is_new(path))


def _child_path(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
