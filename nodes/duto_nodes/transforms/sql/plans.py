"""Matches the expressions of a query with those of its plan, which has their types."""

from collections.abc import Iterator

from duto_nodes.transforms.sql.syntax import Parser, Tree, position_of, walk


class Plan:
    """A *written* expression is one of the query, and a *bound* one is one of the plan."""

    def __init__(self, parser: Parser, text: str) -> None:
        self.query = parser.query(text)
        self.tree = parser.plan(text)
        self.bound = [each for each in walk(self.tree) if "expression_class" in each and "return_type" in each]
        self._written = {_place(each): each for each in walk(self.query) if "class" in each}

    def pairs(self) -> Iterator[tuple[Tree, Tree]]:
        """Yields written expressions, each with its bound one. A column, or a part of a macro, may have none."""
        for bound in self.bound:
            written = self._written.get(_place(bound))
            if written and (written["class"] == "CAST") == _is_cast(bound) and not self.is_implicit_cast(bound):
                yield written, bound

    def is_implicit_cast(self, bound: Tree) -> bool:
        """An implicit cast has the place of its operand."""
        is_written = self._written.get(_place(bound), {}).get("class") == "CAST"
        return _is_cast(bound) and (not is_written or _place(bound) == _place(bound["children"][0]))

    def before_cast(self, bound: Tree) -> Tree:
        """Returns the operand of an implicit cast, and any other expression as it is."""
        return operands(bound)[0] if self.is_implicit_cast(bound) else bound


def operands(expression: Tree) -> list[Tree]:
    """Returns the operands of a written or a bound expression. Those of a CASE are its results."""
    if "case_checks" in expression:
        return [*(check["then_expr"] for check in expression["case_checks"]), expression["else_expr"]]
    named = [expression[name] for name in ("left", "right", "input", "lower", "upper") if name in expression]
    arguments = [each["expression"] for each in expression.get("arguments", ()) if "expression" in each]
    return named or expression.get("children") or arguments


def type_info(bound: Tree) -> Tree:
    return bound.get("return_type", {}).get("type_info") or {}


def is_json(bound: Tree) -> bool:
    return type_info(bound).get("alias") == "JSON"


def holds(bound: Tree, type_name: str) -> bool:
    """Says whether an expression has this type, or is a list or a struct that has it somewhere."""
    return any(type_name in (each.get("id"), each.get("alias")) for each in walk(bound["return_type"]))


def _is_cast(bound: Tree) -> bool:
    return bool(bound["type"] == "OPERATOR_CAST")


def _place(expression: Tree) -> object:
    """Returns where an expression is in the query's text. One that DuckDB added equals no other."""
    position = position_of(expression)
    return object() if position is None else (position, expression["query_location_length"])
