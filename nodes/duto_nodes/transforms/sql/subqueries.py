"""Makes a subquery that does not read `messages` give the same result in every batch.

DuckDB runs it as a join with all the messages, whose order depends on the batch. So wherever order matters, ties
are broken by the values themselves.
"""

import copy

from duto_i18n import tr
from duto_nodes.transforms.sql.plans import operands
from duto_nodes.transforms.sql.syntax import Parser, QueryError, Tree, outside_subqueries, walk

RANDOM = {"random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid"}
_ORDERED_AGGREGATES = {
    *("list", "array_agg", "string_agg", "group_concat", "listagg", "first", "last", "any_value", "arbitrary"),
    *("arg_min", "arg_max", "argmin", "argmax", "min_by", "max_by", "mode"),
}


def make_repeatable(parser: Parser, select: Tree) -> None:
    """Rewrites one SELECT in place, or raises `QueryError`."""
    expressions = list(outside_subqueries([select["select_list"], select["where_clause"], select["having"]]))
    for each in outside_subqueries([select["select_list"], select["where_clause"], select["modifiers"]]):
        if (name := each.get("function_name", "").lower()) in RANDOM:
            raise QueryError.at(
                each, tr("in a subquery, {name}() may give many messages one value. Call it outside", name=name)
            )
    if select["sample"]:
        raise QueryError.at(select, tr("a sample would differ from batch to batch. Use `order by` and `limit`"))
    if _reads_one_array(select):
        return
    for each in expressions:
        if each.get("class") == "FUNCTION" and each["function_name"].lower() in _ORDERED_AGGREGATES:
            each["order_bys"]["orders"] += [_order(parser, part) for part in operands(each) if _has_column(part)]
    if any(modifier["type"].startswith("LIMIT") for modifier in select["modifiers"]):
        has_star = any(each.get("class") == "STAR" for each in expressions)
        places = "COLUMNS(*)" if has_star else ", ".join(map(str, range(1, len(select["select_list"]) + 1)))
        (added,) = parser.query(f"SELECT 1 ORDER BY {places}")["modifiers"]
        if ordering := next((each for each in select["modifiers"] if each["type"] == "ORDER_MODIFIER"), None):
            ordering["orders"] += added["orders"]
        else:
            select["modifiers"].insert(-1, added)


def _reads_one_array(select: Tree) -> bool:
    """Such rows need no join, so they keep the array's order."""
    table = select["from_table"]
    has_subquery = any(each.get("class") == "SUBQUERY" for each in walk(select))
    return table["type"] == "TABLE_FUNCTION" and _has_column(table) and not has_subquery


def _has_column(tree: Tree) -> bool:
    return any("column_names" in each for each in walk(tree))


def _order(parser: Parser, expression: Tree) -> Tree:
    (modifier,) = parser.query("SELECT 1 ORDER BY 1")["modifiers"]
    return dict(modifier["orders"][0], expression=copy.deepcopy(expression))
