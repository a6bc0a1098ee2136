"""Reading a user's YAML or JSON into plain JSON values, within limits, and writing it back."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import msgspec
import yaml

from duto_controlplane.errors import ApiError, TooLarge
from duto_i18n import tr

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 32
MAX_VALUES = 50_000
"""Counted with aliases expanded."""

_TAG = "tag:yaml.org,2002:"
_HINTS = {
    "cannot start any token": tr("Indent with spaces and not tabs, and quote a text that begins with a symbol"),
    "mapping values are not allowed": tr("Check the indentation and the space after each colon, here and just above"),
    "did not find expected key": tr('Check the indentation, and quote a template, like "{{schema}}.{{table}}"'),
}


class _Loader(yaml.CSafeLoader):
    """YAML without surprises: `no`, `on`, `0042`, `12:30` and dates are text, and a repeated key is an error."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._flat: set[yaml.MappingNode] = set()

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        # Once only: after a merge, the keys that it overrides would look repeated.
        if node in self._flat:
            return
        self._flat.add(node)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != f"{_TAG}merge":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=tr("{value} is given twice", value=repr(key.value)), problem_mark=key.start_mark
                    )
                seen.add(key.value)
                key.tag = f"{_TAG}str"
        super().flatten_mapping(node)


_Loader.yaml_implicit_resolvers = {}
for _name, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(0|[1-9][0-9]{0,99})",
    "float": r"-?(0|[1-9][0-9]*)\.[0-9]*[1-9]|-?(0|[1-9][0-9]*)\.0|-?[1-9]\.[0-9]+e[-+][0-9]+",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(_TAG + _name, re.compile(f"(?:{_pattern})\\Z"), None)


class _ExactLoader(_Loader):
    """Whatever JSON would take for a number is one, and keeps its digits."""


_ExactLoader.yaml_implicit_resolvers = {
    None: [
        ("!number", re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?\Z")),
        *_Loader.yaml_implicit_resolvers[None],
    ]
}
_ExactLoader.add_constructor("!number", lambda _, node: msgspec.Raw(node.value))


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        if re.search("[\x85\u2028\u2029]", value):  # YAML takes these for line ends unless they are escaped.
            return super().represent_scalar(tag, value, '"')
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)

    def analyze_scalar(self, scalar: str) -> Any:
        """Code that is indented with tabs is still written as a block, which PyYAML would not do."""
        analysis = super().analyze_scalar(scalar)
        if "\t" in scalar and not scalar[0].isspace():
            analysis.allow_block = super().analyze_scalar(scalar.replace("\t", "x")).allow_block
        return analysis


def to_yaml(document: Any) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def parse_document(content: bytes, *, is_json: bool) -> dict[str, Any]:
    if len(content) > MAX_BYTES:
        raise TooLarge(
            tr(
                "the document has {count:,} bytes, and the limit is {max_bytes:,}",
                count=len(content),
                max_bytes=MAX_BYTES,
            )
        )
    with _reading(is_json):
        document = json.loads(content, object_pairs_hook=_unique) if is_json else _load_yaml(content)
        _measure(document)
        # Refuses what JSON cannot hold, and gives each alias its own copy.
        document = json.loads(json.dumps(document, allow_nan=False, ensure_ascii=False).encode())
    if not isinstance(document, dict):
        raise ApiError(tr("the document must be a mapping, with `name`, and `nodes` or `tasks`"), code="syntax")
    return document


def parse_exactly(content: bytes, *, is_json: bool, limit: int) -> Any:
    """For data: each number is a `msgspec.Raw` of its digits. The limit on values grows with that on bytes."""
    with _reading(is_json):
        if is_json:
            document = json.loads(content, object_pairs_hook=_unique, parse_int=msgspec.Raw, parse_float=msgspec.Raw)
        else:
            document = _load_yaml(content, _ExactLoader, limit)
        _measure(document, limit)
        # Refuses NaN, and half of a surrogate pair.
        json.dumps(document, allow_nan=False, ensure_ascii=False, default=len).encode()
    return document


@contextmanager
def _reading(is_json: bool) -> Iterator[None]:
    try:
        yield
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and meets its own limit first.
            raise _too_deep() from None
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = next((f". {hint}" for words, hint in _HINTS.items() if words in str(error.problem)), "")
        raise ApiError(
            tr("the document is not valid YAML{line}: {problem}{hint}", line=line, problem=error.problem, hint=hint),
            code="syntax",
        ) from None
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace(tr('in "<byte string>",'), "at").split())
        raise ApiError(
            tr("the document is not UTF-8 text ({cause}). Save it as UTF-8", cause=cause), code="syntax"
        ) from None
    except UnicodeError as error:
        raise ApiError(
            tr("the document is not UTF-8 text ({error}). Save it as UTF-8", error=error), code="syntax"
        ) from None
    except (ValueError, TypeError) as error:
        raise ApiError(
            f"the document cannot be read as {'JSON' if is_json else 'YAML'}: {error}", code="syntax"
        ) from None
    except RecursionError:
        raise _too_deep() from None


def _load_yaml(content: bytes, loader: type[_Loader] = _Loader, limit: int = MAX_BYTES) -> Any:
    # The parser is iterative but the composer recurses in C, and merge keys multiply while it constructs:
    # so depth and expanded size are measured on the events first.
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    values = 0
    for event in yaml.parse(content, _Loader):
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if getattr(event, "tag", None) not in (None, f"{_TAG}str"):
            problem = tr(
                "tags are not supported. Quote a text that begins with !, and name a secret as {{secret: NAME}}"
            )
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=cast(Any, event.start_mark))
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        if len(opened) > MAX_DEPTH:
            raise _too_deep()
        if values > 3 * _most_values(limit):
            raise _too_many(limit)
    return yaml.load(content, loader)


def _measure(document: Any, limit: int = MAX_BYTES) -> None:
    pending, values, characters = [(document, 1)], 0, 0
    while pending:
        value, depth = pending.pop()
        values += 1
        if isinstance(value, str | msgspec.Raw):
            characters += len(value)
        elif isinstance(value, dict | list):
            if depth > MAX_DEPTH:
                raise _too_deep()
            children = [*value, *value.values()] if isinstance(value, dict) else value
            pending.extend((child, depth + 1) for child in children)
        if values > _most_values(limit) or characters > limit:
            raise _too_many(limit)


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(tr("{key} is given twice", key=repr(key)))
        mapping[key] = value
    return mapping


def _too_deep() -> ApiError:
    return ApiError(
        tr("the document is nested more than {max_depth} levels deep", max_depth=MAX_DEPTH), code="too_deep"
    )


def _most_values(limit: int) -> int:
    return MAX_VALUES * limit // MAX_BYTES


def _too_many(limit: int) -> ApiError:
    return TooLarge(
        f"with its aliases expanded, the document has over {_most_values(limit):,} values or {limit:,} characters"
    )
