"""Parses a user's YAML or JSON into plain JSON values, within limits on size and depth, and writes YAML."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import msgspec
import yaml

from duto_controlplane.errors import ApiError, TooLarge
from duto_i18n import join, tr

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 32
MAX_VALUES = 50_000
"""The most values that a document may have, once its YAML aliases are expanded."""

_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.CSafeLoader):
    """Loads YAML without its surprises: `no`, `on`, `0042`, `12:30` and dates are text. A repeated key is an error."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._flattened: set[yaml.MappingNode] = set()

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        # A mapping is checked only once, because after a merge the keys that it overrides would look repeated.
        if node in self._flattened:
            return
        self._flattened.add(node)
        keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != f"{_TAG}merge":
                if key.value in keys:
                    problem = tr("{key} is given twice", key=repr(key.value))
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                keys.add(key.value)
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
    """Loads every value that is a number in JSON as a `msgspec.Raw`, which keeps its digits."""


_ExactLoader.yaml_implicit_resolvers = {
    None: [
        ("!number", re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?\Z")),
        *_Loader.yaml_implicit_resolvers[None],
    ]
}
_ExactLoader.add_constructor("!number", lambda _, node: msgspec.Raw(node.value))


class _Dumper(yaml.SafeDumper):
    """Writes a text of several lines as a `|` block."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        if re.search("[\x85\u2028\u2029]", value):  # YAML takes these for line ends unless they are escaped.
            return super().represent_scalar(tag, value, '"')
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)

    def analyze_scalar(self, scalar: str) -> Any:
        """Allows a block for code that is indented with tabs, which PyYAML would quote."""
        analysis = super().analyze_scalar(scalar)
        if "\t" in scalar and not scalar[0].isspace():
            analysis.allow_block = super().analyze_scalar(scalar.replace("\t", "x")).allow_block
        return analysis


def to_yaml(document: Any) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def parse_document(content: bytes, *, is_json: bool) -> dict[str, Any]:
    """Parses a pipeline's or a project's document. Raises `ApiError` for bad syntax, or if it is over a limit."""
    if len(content) > MAX_BYTES:
        message = tr("the document has {size:,} bytes, and the limit is {limit:,}", size=len(content), limit=MAX_BYTES)
        raise TooLarge(message)
    with _syntax_errors(is_json):
        document = json.loads(content, object_pairs_hook=_without_repeated_keys) if is_json else _load_yaml(content)
        _check_limits(document)
        # The round trip refuses what JSON cannot hold, and gives each alias its own copy.
        document = json.loads(json.dumps(document, allow_nan=False, ensure_ascii=False).encode())
    if not isinstance(document, dict):
        raise ApiError(tr("the document must be a mapping, with `name`, and `nodes` or `tasks`"), code="syntax")
    return document


def parse_with_exact_numbers(content: bytes, *, is_json: bool, limit: int) -> Any:
    """Parses message data, keeping each number as a `msgspec.Raw` of its digits. `limit` is in bytes."""
    with _syntax_errors(is_json):
        if is_json:
            document = json.loads(
                content, object_pairs_hook=_without_repeated_keys, parse_int=msgspec.Raw, parse_float=msgspec.Raw
            )
        else:
            document = _load_yaml(content, _ExactLoader, limit)
        _check_limits(document, limit)
        # Encoding it refuses NaN, and half of a surrogate pair.
        json.dumps(document, allow_nan=False, ensure_ascii=False, default=len).encode()
    return document


@contextmanager
def _syntax_errors(is_json: bool) -> Iterator[None]:
    """Turns the errors of the YAML and JSON parsers into `ApiError`."""
    try:
        yield
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and meets its own limit first.
            raise _too_deep() from None
        raise ApiError(_yaml_error_message(error), code="syntax") from None
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<byte string>",', "at").split())  # verbatim
        raise _not_utf8(cause) from None
    except UnicodeError as error:
        raise _not_utf8(str(error)) from None
    except (ValueError, TypeError) as error:
        message = tr(
            "the document cannot be read as {format}: {error}", format="JSON" if is_json else "YAML", error=error
        )
        raise ApiError(message, code="syntax") from None
    except RecursionError:
        raise _too_deep() from None


def _yaml_error_message(error: yaml.MarkedYAMLError) -> str:
    if error.problem_mark:
        line = error.problem_mark.line + 1
        message = tr("the document is not valid YAML at line {line}: {error}", line=line, error=error.problem)
    else:
        message = tr("the document is not valid YAML: {error}", error=error.problem)
    hint = _yaml_hint(str(error.problem))
    return join(". ", [message, hint]) if hint else message


def _yaml_hint(libyaml_error: str) -> str | None:
    if "cannot start any token" in libyaml_error:
        return tr("Indent with spaces and not tabs, and quote a text that begins with a symbol")
    if "mapping values are not allowed" in libyaml_error:
        return tr("Check the indentation and the space after each colon, here and just above")
    if "did not find expected key" in libyaml_error:
        return tr('Check the indentation, and quote a template, like "{{schema}}.{{table}}"')
    return None


def _not_utf8(error: str) -> ApiError:
    return ApiError(tr("the document is not UTF-8 text ({error}). Save it as UTF-8", error=error), code="syntax")


def _load_yaml(content: bytes, loader: type[_Loader] = _Loader, limit: int = MAX_BYTES) -> Any:
    # The parser is iterative, but the composer recurses in C, and merge keys multiply the values that it constructs,
    # so the depth and the expanded size are measured on the parser's events first.
    anchor_sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    values = 0
    for event in yaml.parse(content, _Loader):
        values += anchor_sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if getattr(event, "tag", None) not in (None, f"{_TAG}str"):
            problem = tr(
                "tags are not supported. Quote a text that begins with !, and name a secret as {{secret: NAME}}"
            )
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=cast(Any, event.start_mark))
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before = open_collections.pop()
            anchor_sizes[anchor] = values - values_before
        if len(open_collections) > MAX_DEPTH:
            raise _too_deep()
        if values > 3 * _max_values(limit):
            raise _too_large(limit)
    return yaml.load(content, loader)


def _check_limits(document: Any, limit: int = MAX_BYTES) -> None:
    """Raises if the document is nested too deeply, or has too many values or characters."""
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
        if values > _max_values(limit) or characters > limit:
            raise _too_large(limit)


def _without_repeated_keys(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(tr("{key} is given twice", key=repr(key)))
        mapping[key] = value
    return mapping


def _too_deep() -> ApiError:
    return ApiError(tr("the document is nested more than {limit} levels deep", limit=MAX_DEPTH), code="too_deep")


def _max_values(limit: int) -> int:
    """Returns the limit on values, which grows in proportion to the limit on bytes."""
    return MAX_VALUES * limit // MAX_BYTES


def _too_large(limit: int) -> ApiError:
    message = tr(
        "with its aliases expanded, the document has over {values:,} values or {characters:,} characters",
        values=_max_values(limit),
        characters=limit,
    )
    return TooLarge(message)
