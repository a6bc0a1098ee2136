"""Keeps DuckDB from losing digits, which it would do in three places.

- Its JSON functions read a fraction as a double. So it gets each such number as a string that starts with a mark. The
  mark is white space, which a cast to a number skips, and it is removed wherever JSON becomes text.
- A cast to a plain `DECIMAL` keeps three places.
- Where two types must become one, it rounds: JSON that is compared with an integer, or the branches of a CASE that
  together need more than 38 digits.
"""

import re
from collections.abc import Iterator

import msgspec
from msgspec import Raw

from duto_i18n import edited, tr
from duto_nodes.formats.column_types import MAX_DIGITS
from duto_nodes.formats.json_text import scan_json
from duto_nodes.transforms.sql.syntax import Parser, QueryError, Tree, walk
from duto_runtime.sdk.errors import Rejected

_MARK = "\f\f\r\t"
_ESCAPED_MARK = rb"\f\f\r\t"
_MARKED = re.escape(b'"' + _ESCAPED_MARK) + rb'([-+.0-9eE]+)"'
_unmark = re.compile(_MARKED).sub
_decode_marking = msgspec.json.Decoder(float_hook=_MARK.__add__).decode
_encode = msgspec.json.Encoder().encode
_MAX_PASSES = 10

MACROS = rf"""
CREATE MACRO _duto_json(j) AS regexp_replace(j::VARCHAR, '{_MARKED.decode()}', '\1', 'g');
CREATE MACRO _duto_text(t VARCHAR) AS replace(_duto_json(t), '{_MARK}', ''),
    (t VARCHAR[]) AS list_transform(t, lambda item: replace(_duto_json(item), '{_MARK}', ''));
CREATE MACRO "->>"(j, path) AS _duto_text(system.main.json_extract_string(j, path));
CREATE MACRO json_extract_string(j, path) AS j ->> path;
CREATE MACRO json_extract_path_text(j, path) AS j ->> path;
CREATE MACRO json_value(j, path) AS _duto_text(system.main.json_value(j, path));
CREATE MACRO json_type(j) AS system.main.json_type(_duto_json(j)),
    (j, path) AS system.main.json_type(_duto_json(j), path);
CREATE MACRO json_structure(j) AS system.main.json_structure(_duto_json(j));
CREATE MACRO json_contains(j, part) AS system.main.json_contains(_duto_json(j), _duto_json(part));
CREATE MACRO _duto_nine_places(n) AS CASE
    WHEN typeof(n) NOT IN ('DOUBLE', 'FLOAT') AND regexp_matches(n::VARCHAR, '\.\d{{9}}\d*[1-9]')
    THEN error(_duto_text(n::VARCHAR) || ' would be rounded. Cast it to a type with more places, like decimal(38,18)')
    ELSE n END;
"""  # verbatim
"""Defines the functions that this module's rewrites call, and replaces the built-in ones that would show a mark."""


def with_exact_numbers(value: bytes | Raw) -> bytes:
    """Returns JSON in which each number with a fraction or an exponent is marked, or raises `Rejected`."""
    if _ESCAPED_MARK in bytes(value):
        raise Rejected(tr(r"it holds the characters \f\f\r\t, which Duto uses to keep digits"))
    try:
        return _encode(_decode_marking(value))
    except (ValueError, RecursionError) as error:
        raise Rejected(str(error)) from None


def finished_json(value: bytes) -> bytes:
    """Turns the marked strings of JSON that DuckDB wrote back into numbers. Raises `QueryError` if it is not JSON."""
    try:
        scan_json(value)
    except (ValueError, RecursionError):
        raise QueryError(tr("a JSON value holds NaN or infinity, or is nested too deeply")) from None
    return _without_marks(value) if _ESCAPED_MARK in value else value


def readable(error: str) -> str:
    """Removes the marks from the values that an error quotes."""
    return edited(error, lambda part: _without_marks(part.encode(errors="replace")).decode())


def _without_marks(text: bytes) -> bytes:
    return _unmark(rb"\1", text).replace(_ESCAPED_MARK, b"")


def rewrite_casts(parser: Parser, query: Tree) -> None:
    """Makes a cast to text remove marks, and gives a plain `DECIMAL` nine places, beyond which it fails."""
    for cast in [each for each in walk(query) if each.get("class") == "CAST"][::-1]:
        target = cast["type_expr"]
        name = target["type_name"].lower()
        if name in ("varchar", "text", "string"):
            parser.wrap(cast, "_duto_text(_)")
        elif name in ("decimal", "numeric", "dec") and not target.get("children"):
            cast["type_expr"] = parser.expression("NULL::DECIMAL(27,9)")["type_expr"]
            parser.wrap(cast["child"], "_duto_nine_places(_)")


def without_rounding(parser: Parser, text: str) -> str:
    """Returns a query in which no implicit cast rounds, with today's types. Raises `QueryError` if there is none."""
    for _ in range(_MAX_PASSES):
        plan, query = parser.plan(text), parser.query(text)
        expressions = {_place(each): each for each in walk(query) if "class" in each}
        fixes = list(_fixes(plan, expressions))
        for expression, sql_type in fixes:
            parser.wrap(expression, f"CAST(_ AS {sql_type})")
        if not fixes:
            break
        text = parser.text(query)
    if any(_rounds_decimal(each, expressions) for each in walk(plan)):
        raise QueryError(
            tr("DuckDB would round a decimal to give two values one type. Cast both to one type, like decimal(38,6)")
        )
    return text


def _fixes(plan: Tree, expressions: dict[object, Tree]) -> Iterator[tuple[Tree, str]]:
    """Yields expressions of the query, each with the type that it must be cast to."""
    for bound in walk(plan):
        written = expressions.get(_place(bound))
        if written is None or "expression_class" not in bound:
            continue
        if written["class"] in ("COMPARISON", "BETWEEN"):
            for operand, cast in zip(_operands(written), _bound_operands(bound), strict=False):
                if _rounds_json(cast, expressions):
                    yield operand, f"DECIMAL({MAX_DIGITS},18)"
        elif _is_choice(written) and not _is_cast(bound):
            rounded = [each for each in _bound_operands(bound) if _rounds_decimal(each, expressions)]
            if rounded:
                scale = max(_scale(cast["children"][0]) for cast in rounded)
                yield from ((operand, f"DECIMAL({MAX_DIGITS},{scale})") for operand in _operands(written))


def _is_choice(written: Tree) -> bool:
    is_function = written.get("function_name") in ("greatest", "least", "list_value")
    return is_function or written["type"] in ("CASE_EXPR", "OPERATOR_COALESCE", "ARRAY_CONSTRUCTOR")


def _operands(written: Tree) -> list[Tree]:
    """Returns the operands that are given one type."""
    if "case_checks" in written:
        return [*(check["then_expr"] for check in written["case_checks"]), written["else_expr"]]
    named = [written[name] for name in ("left", "right", "input", "lower", "upper") if name in written]
    return named or written.get("children") or [argument["expression"] for argument in written.get("arguments", ())]


def _bound_operands(bound: Tree) -> list[Tree]:
    return bound.get("children") or _operands(bound | {"arguments": []})


def _is_cast(bound: Tree) -> bool:
    return "expression_class" in bound and bound["type"] == "OPERATOR_CAST"


def _is_implicit_cast(bound: Tree, expressions: dict[object, Tree]) -> bool:
    """An implicit cast has the place of its operand."""
    is_written = expressions.get(_place(bound), {}).get("class") == "CAST"
    return _is_cast(bound) and (not is_written or _place(bound) == _place(bound["children"][0]))


def _rounds_decimal(bound: Tree, expressions: dict[object, Tree]) -> bool:
    if not _is_implicit_cast(bound, expressions):
        return False
    return _type_info(bound).get("width") == MAX_DIGITS and _scale(bound["children"][0]) > _scale(bound)


def _rounds_json(bound: Tree, expressions: dict[object, Tree]) -> bool:
    if not _is_implicit_cast(bound, expressions):
        return False
    is_exact_number = re.search("INT(EGER)?$|DECIMAL", bound["return_type"]["id"]) is not None
    return is_exact_number and _type_info(bound["children"][0]).get("alias") == "JSON"


def _type_info(bound: Tree) -> Tree:
    return bound.get("return_type", {}).get("type_info") or {}


def _scale(bound: Tree) -> int:
    return int(_type_info(bound).get("scale", 0))


def _place(tree: Tree) -> object:
    """Returns where an expression is in the query's text. One that DuckDB added equals no other."""
    length = tree.get("query_location_length")
    return (tree["query_location"], length) if length else object()
