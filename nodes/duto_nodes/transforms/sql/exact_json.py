"""Keeps the digits of numbers in JSON, which DuckDB's JSON functions would read as doubles.

Within a query, each number with a fraction or an exponent is a string that starts with a mark. The mark is white space,
which a cast to a decimal skips. It is removed wherever JSON becomes anything else, and from the results.
"""

import re
from collections.abc import Iterator

from duto_i18n import edited, tr
from duto_nodes.formats.column_types import MAX_DIGITS
from duto_nodes.formats.json_text import scan_json
from duto_nodes.transforms.sql.plans import Plan, holds, is_json, operands
from duto_nodes.transforms.sql.syntax import Parser, QueryError, Tree, walk

MARK = rb"\f\f\r\t"
"""The mark, as JSON writes it."""
_MARKED = re.escape(b'"' + MARK) + rb'([-+.0-9eE]+)"'
_unmark = re.compile(_MARKED).sub
_CONSTRUCTORS = ("json_object", "json_array", "to_json", "json_quote", "row_to_json", "array_to_json")

MACROS = rf"""
CREATE MACRO _duto_marked(j) AS replace(replace(replace(
    regexp_replace(j::VARCHAR, '("(?:[^"\\]|\\.)*")|(-?\d+[.eE][-+.\deE]*)', '\1' || chr(1) || '\2' || chr(2), 'g'),
    chr(1) || chr(2), ''), chr(1), '"{MARK.decode()}'), chr(2), '"')::JSON;
CREATE MACRO _duto_unmarked(j) AS regexp_replace(j::VARCHAR, '{_MARKED.decode()}', '\1', 'g');
CREATE MACRO _duto_quoted(j) AS replace(j::VARCHAR, '{MARK.decode()}', '');
CREATE MACRO _duto_text(t VARCHAR) AS replace(_duto_unmarked(t), e'{MARK.decode()}', ''),
    (t VARCHAR[]) AS list_transform(t, lambda item: replace(_duto_unmarked(item), e'{MARK.decode()}', ''));
CREATE MACRO "->>"(j, path) AS _duto_text(system.main.json_extract_string(j, path));
CREATE MACRO json_extract_string(j, path) AS j ->> path;
CREATE MACRO json_extract_path_text(j, path) AS j ->> path;
CREATE MACRO json_value(j, path) AS _duto_text(system.main.json_value(j, path));
CREATE MACRO json_structure(j) AS system.main.json_structure(_duto_unmarked(j));
CREATE MACRO _duto_shallow(j) AS if(length(j::VARCHAR) - length(translate(j::VARCHAR, '[{{', '')) > 10000,
    'more than 10,000 arrays and objects', _duto_unmarked(j));
CREATE MACRO json_contains(j, part) AS system.main.json_contains(_duto_shallow(j), _duto_shallow(part));
"""  # verbatim
"""Defines the functions that the rewrites call, and replaces the built-in ones that would show a mark.

`json_contains` also gets a limit, because deep JSON would overflow its stack.
"""


def finished_json(value: bytes) -> bytes:
    """Turns the marked strings of JSON that DuckDB wrote back into numbers. Raises `QueryError` if it is not JSON."""
    try:
        scan_json(value)
    except (ValueError, RecursionError):
        raise QueryError(tr("a JSON value holds NaN or infinity, or is nested too deeply")) from None
    return _without_marks(value) if MARK in value else value


def readable(error: str) -> str:
    """Removes the marks from the values that an error quotes."""
    return edited(error, lambda part: _without_marks(part.encode(errors="replace")).decode())


def _without_marks(text: bytes) -> bytes:
    return _unmark(rb"\1", text).replace(MARK, b"")


def with_exact_json(parser: Parser, text: str) -> str:
    """Returns a query that marks the JSON that it makes, and removes the marks from what leaves JSON."""
    plan = Plan(parser, text)
    wraps = {id(expression): (expression, template) for expression, template in _wraps(plan)}
    for expression in [each for each in walk(plan.query) if id(each) in wraps][::-1]:
        parser.wrap(*wraps[id(expression)])
    return parser.text(plan.query) if wraps else text


def _wraps(plan: Plan) -> Iterator[tuple[Tree, str]]:
    """Yields expressions of the query, each with what to put around it. For one expression, a later wrap wins."""
    pairs = list(plan.pairs())
    for written, bound in pairs:
        is_cast_to_json = written["class"] == "CAST" and is_json(bound) and not is_json(bound["children"][0])
        if is_cast_to_json or written.get("function_name", "").lower() in _CONSTRUCTORS:
            yield written, "_duto_marked(_)"
    for written, bound in pairs:
        if written["class"] == "CAST":
            if is_json(bound["children"][0]) and (template := _before_conversion(bound)):
                yield written["child"], template
        else:
            yield from _operand_wraps(plan, written, bound)


def _operand_wraps(plan: Plan, written: Tree, bound: Tree) -> Iterator[tuple[Tree, str]]:
    name = written.get("function_name", "").lower()
    if name.startswith(("from_json", "json_transform")):
        if template := _before_conversion(bound):
            yield operands(written)[0], template
        return
    is_comparison = written["type"].startswith("COMPARE")
    is_same_call = name == bound.get("qname", {}).get("path", [None])[-1]
    if holds(bound, "JSON") or not (is_comparison or is_same_call):
        return
    for operand, taken in zip(operands(written), operands(bound), strict=False):
        if is_json(plan.before_cast(taken)):
            # DuckDB would round the JSON to the type of the number that it is compared with.
            would_round = is_comparison and re.search("INT(EGER)?$|DECIMAL", taken["return_type"]["id"])
            yield operand, f"_::DECIMAL({MAX_DIGITS},18)" if would_round else "_duto_unmarked(_)::JSON"


def _before_conversion(bound: Tree) -> str | None:
    """Returns how to prepare JSON that becomes a value of this expression's type."""
    if holds(bound, "JSON") or holds(bound, "VARIANT"):
        return None
    needs_digits = holds(bound, "DECIMAL") or (holds(bound, "VARCHAR") and bound["return_type"]["id"] != "VARCHAR")
    return "_duto_quoted(_)::JSON" if needs_digits else "_duto_unmarked(_)::JSON"
