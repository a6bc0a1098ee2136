"""Keeps DuckDB from rounding a decimal unasked.

It would do so in a cast to a plain `DECIMAL`, which has three places, and where two decimals must have one type that
would need more than 38 digits, as in the branches of a CASE.
"""

import re
from collections.abc import Iterator

from duto_i18n import tr
from duto_nodes.formats.column_types import MAX_DIGITS
from duto_nodes.transforms.sql.plans import Plan, operands, type_info
from duto_nodes.transforms.sql.syntax import Parser, QueryError, Tree, walk

_MAX_PASSES = 10
_PLAIN_TYPE = "DECIMAL(27,9)"

MACROS = rf"""
CREATE MACRO _duto_nine_places(n) AS [
    if(typeof(n) NOT IN ('DOUBLE', 'FLOAT') AND (regexp_matches(t, '\.\d{{9}}\d*[1-9]\d*\s*$')
        OR (t ILIKE '%e%' AND TRY_CAST(t AS DOUBLE) <> TRY_CAST(t AS {_PLAIN_TYPE})::VARCHAR::DOUBLE)),
    t || ' (more than nine places: cast it to a type like decimal(38,18))', t)
    FOR t IN [trim(_duto_text(n::VARCHAR), '"')]][1];
"""  # verbatim
"""Defines a function that makes a number's text invalid if it has too many places, so that its cast fails."""


def rewrite_plain_decimals(parser: Parser, query: Tree) -> None:
    """Gives a cast to a plain `DECIMAL` nine places. Refuses that type within another."""
    for cast in [each for each in walk(query) if each.get("class") == "CAST"][::-1]:
        if _is_plain_decimal(cast["type_expr"]):
            cast["type_expr"] = parser.expression(f"NULL::{_PLAIN_TYPE}")["type_expr"]
            parser.wrap(cast["child"], "nullif(_duto_nine_places(_), 'null')")
    for each in walk(query):
        is_conversion = each.get("function_name", "").lower().startswith(("from_json", "json_transform"))
        texts = [part["text"] for part in walk(operands(each)[1:]) if "text" in part] if is_conversion else []
        if _is_plain_decimal(each) or any(
            re.search(r'"(decimal|numeric)"\s*([],}]|$)', text.lower()) for text in texts
        ):
            raise QueryError.at(each, tr("here a plain decimal would keep three places. Write it like decimal(18,6)"))


def _is_plain_decimal(tree: Tree) -> bool:
    return tree.get("type_name", "").lower() in ("decimal", "numeric", "dec") and not tree.get("children")


def with_exact_decimals(parser: Parser, text: str) -> str:
    """Returns a query in which no implicit cast rounds a decimal. Raises `QueryError` if there is none."""
    for _ in range(_MAX_PASSES):
        plan = Plan(parser, text)
        if not any(_rounds(plan, each) for each in plan.bound):
            return text
        for expression, scale in list(_widenings(plan)):
            parser.wrap(expression, f"_::DECIMAL({MAX_DIGITS},{scale})")
        text = parser.text(plan.query)
    raise QueryError(
        tr("DuckDB would round a decimal to give two values one type. Cast both to one type, like decimal(38,6)")
    )


def _widenings(plan: Plan) -> Iterator[tuple[Tree, int]]:
    """Yields the operands that must share a larger scale, each with that scale."""
    for written, bound in plan.pairs():
        is_function = written.get("function_name") in ("greatest", "least", "list_value")
        if is_function or written["type"] in ("CASE_EXPR", "OPERATOR_COALESCE", "ARRAY_CONSTRUCTOR"):
            scales = [_scale(plan.before_cast(each)) for each in operands(bound) if _rounds(plan, each)]
            yield from ((operand, max(scales)) for operand in operands(written) if scales)


def _rounds(plan: Plan, bound: Tree) -> bool:
    return type_info(bound).get("width") == MAX_DIGITS and _scale(plan.before_cast(bound)) > _scale(bound)


def _scale(bound: Tree) -> int:
    return int(type_info(bound).get("scale", 0))
