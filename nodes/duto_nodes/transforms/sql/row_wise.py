"""Checks that a query treats each message alone and reaches nothing else, and makes each row name its message.

The rewritten query has one more column, `POSITION`: a list whose first number is the row's message. Further numbers
give the row's place among that message's rows, such as its item's place in an array, because a join keeps no order.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NamedTuple

from duto_i18n import tr
from duto_nodes.transforms.sql.config import MESSAGES, RESERVED_PREFIX
from duto_nodes.transforms.sql.subqueries import make_repeatable
from duto_nodes.transforms.sql.syntax import Parser, QueryError, Tree, identifier, outside_subqueries, walk
from duto_nodes.transforms.sql.syntax import replace as replace_tree

POSITION = "_duto_position"

_ORDINALS = {
    **dict.fromkeys(("unnest", "range", "generate_series"), "ordinality"),
    **dict.fromkeys(("json_each", "json_tree"), "id"),
}
"""The table functions that a query may call, each with the column that numbers its rows."""
_QUERIES = ("SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE")


class Functions(NamedTuple):
    """The names of DuckDB's functions that need care."""

    aggregates: Collection[str]
    refused: Collection[str]


@dataclass(frozen=True)
class Stream:
    """Describes a relation whose rows each come from one message."""

    passed: Mapping[str, str]
    """The columns that hold a declared column unchanged: its name, by theirs in lower case."""
    has_rest: bool
    """Whether `*` has carried the undeclared fields this far."""
    hidden: tuple[str, ...] = (POSITION,)
    """The columns that `*` must leave out."""


@dataclass
class Sources:
    """Describes a FROM clause."""

    stream: Stream | None = None
    alias: str = ""
    """The name of the stream in this clause."""
    others: list[Tree] = field(default_factory=list)
    """The other relations whose rows are joined to the stream's."""
    is_first: bool = True
    """Whether the stream comes before them."""


Scope = Mapping[str, Stream | None]
"""The tables that a query can name, in lower case. One that holds no messages has None."""


def across_messages(tree: Tree | list[Any], what: str) -> QueryError:
    return QueryError.at(
        tree,
        tr(
            "{what} works across messages, so its result would depend on which of them arrive together. Use a Faust "
            "node for that. A subquery can work on one message's own array, or on a lookup",
            what=what,
        ),
    )


class RowWiseQuery:
    """Rewrites a query in place, or raises `QueryError`."""

    def __init__(
        self,
        parser: Parser,
        functions: Functions,
        query: Tree,
        columns: Collection[str],
        metadata: Collection[str],
        lookups: Collection[str],
    ) -> None:
        self._parser = parser
        self._functions = functions
        self._top = query
        self._numbers = count(1)
        self._lookups = {name.lower() for name in lookups}
        self._has_unnamed_use = False
        """Whether a column may be used without its name."""
        self._passed_on: list[tuple[Tree, str]] = []
        """The items of a SELECT that only pass on a declared column, each with that column."""
        self.defined: set[str] = set()
        """The names that a SELECT gives to columns, in lower case. They take the place of undeclared fields."""
        self.is_ordered = True
        """Whether DuckDB gives the rows in the order of their positions."""
        self.names = set(_column_names(walk(query)))
        """Every part of a column's name in the query, in lower case."""
        self._refuse_outside_reach(query)
        messages = Stream({name.lower(): name for name in columns}, has_rest=True, hidden=(POSITION, *metadata))
        stream = self._visit_query(query, {MESSAGES: messages} | dict.fromkeys(self._lookups), nested=False)
        if stream is None:
            raise QueryError(tr("the query must select from `messages`"), 0)
        self.passed, self.has_rest = stream.passed, stream.has_rest
        named = self._names_used()
        self.used = [name for name in columns if self._has_unnamed_use or name.lower() in named]
        """The columns that the query computes with, and does not merely pass on."""
        self.used += [name for name in metadata if name in named]

    def _refuse_outside_reach(self, query: Tree) -> None:
        for each in walk(query):
            if each.get("class") == "PARAMETER":
                raise QueryError.at(each, tr("a query has no parameters. Write the value in it"))
            if (name := each.get("function_name", "").lower()) in self._functions.refused:
                raise QueryError.at(each, _out_of_reach(name))
            names = [each.get("alias"), *each.get("column_names", ()), *each.get("column_name_alias", ())]
            if any(name and name.lower().startswith(RESERVED_PREFIX) for name in names):
                raise QueryError.at(each, tr("names that start with _duto are Duto's own. Choose another"))
            is_star = each.get("class") == "STAR"
            self._has_unnamed_use |= bool(
                (is_star and (each["columns"] or each["expr"] or each["rename_list"]))
                or each.get("class") == "POSITIONAL_REFERENCE"
                or each.get("ref_type") == "NATURAL"
            )

    def _names_used(self) -> set[str]:
        passed_on = {id(item) for item, _ in self._passed_on}
        names = set(_column_names(each for each in walk(self._top) if id(each) not in passed_on))
        # A column may be used by the alias that it was passed on under.
        return names | {column.lower() for item, column in self._passed_on if item["alias"].lower() in names}

    def _visit_query(self, node: Tree, scope: Scope, *, nested: bool = True) -> Stream | None:
        if node["type"] not in _QUERIES:
            raise QueryError.at(node, tr("write one SELECT statement, like select * from messages"))
        scope = dict(scope)
        for entry in node["cte_map"]["map"]:
            definition = entry["value"]
            stream = self._visit_query(definition["query_node"], scope)
            scope[entry["key"].lower()] = self._renamed(stream, definition["aliases"])
        if node["type"] == "SELECT_NODE":
            stream = self._visit_select(node, scope)
        elif node["type"] == "SET_OPERATION_NODE":
            stream = self._visit_union(node, scope)
        else:
            self._visit_recursion(node, scope | {node["cte_name"].lower(): None})
            stream = None
        self._visit_subqueries(node["modifiers"], scope)
        if stream is None:
            return None
        for modifier in node["modifiers"]:
            word = modifier["type"].partition("_")[0]
            raise across_messages([modifier, node], "ORDER BY" if word == "ORDER" else word)
        if nested:
            self._number_rows(node, f"* REPLACE (list_append({POSITION}, row_number() OVER ()) AS {POSITION})")
        return stream

    def _visit_recursion(self, node: Tree, scope: Scope) -> None:
        self._visit_subqueries([part for name, part in node.items() if name not in ("left", "right")], scope)
        if any([self._visit_query(node["left"], scope), self._visit_query(node["right"], scope)]):
            raise across_messages(node, "WITH RECURSIVE")

    def _visit_union(self, node: Tree, scope: Scope) -> Stream | None:
        branches = [self._visit_query(child, scope) for child in node["children"]]
        if not any(branches):
            return None
        if not (node["setop_type"].startswith("UNION") and node["setop_all"]):
            raise across_messages(node, node["setop_type"].partition("_")[0])
        streams = [branch for branch in branches if branch]
        if len(streams) < len(branches):
            raise QueryError.at(node, tr("each part of this UNION ALL must select from `messages`"))
        if len({stream.has_rest for stream in streams}) > 1:
            raise QueryError.at(node, tr("use * in every part of this UNION ALL, or in none of them"))
        for number, child in enumerate(node["children"]):
            self._number_rows(
                child, f"* REPLACE (list_concat({POSITION}[:1], [{number}], {POSITION}[2:]) AS {POSITION})"
            )
        self._has_unnamed_use = True
        return Stream({}, streams[0].has_rest)

    def _visit_select(self, node: Tree, scope: Scope) -> Stream | None:
        sources = self._visit_from(node["from_table"], scope)
        clauses = [node[name] for name in ("select_list", "where_clause", "group_expressions", "having", "qualify")]
        self._visit_subqueries(clauses, scope)
        if sources.stream is None:
            make_repeatable(self._parser, node)
            return None
        self._refuse_grouping(node, clauses)
        stream = self._lineage(node, sources, sources.stream)
        hidden = {sources.alias: sources.stream.hidden}
        ordinals = [self._ordinal(relation, hidden) for relation in sources.others]
        self._hide(node, hidden)
        position = f"{identifier(sources.alias)}.{POSITION}"
        if ordinals:
            self.is_ordered = False
            position = f"list_concat({position}, [{', '.join(f'coalesce({each}, 0)::BIGINT' for each in ordinals)}])"
        node["select_list"].append(self._parser.expression(f"{position} AS {POSITION}"))
        return stream

    def _visit_subqueries(self, tree: Any, scope: Scope) -> None:
        for expression in outside_subqueries(tree):
            if expression.get("class") == "SUBQUERY":
                self.is_ordered = False
                if self._visit_query(expression["subquery"]["node"], scope):
                    raise across_messages(expression, tr("a subquery on `messages`"))

    def _visit_from(self, table: Tree, scope: Scope) -> Sources:
        if table["type"] == "JOIN":
            sources = self._visit_join(table, scope)
        elif stream := self._renamed(self._visit_relation(table, scope), table.get("column_name_alias")):
            sources = Sources(stream, self._alias(table))
        else:
            sources = Sources(others=[table])
        if table["sample"]:
            raise QueryError.at(table, _out_of_reach("SAMPLE"))
        return sources

    def _visit_relation(self, table: Tree, scope: Scope) -> Stream | None:
        match table["type"]:
            case "SUBQUERY":
                return self._visit_query(table["subquery"]["node"], scope)
            case "BASE_TABLE":
                path = table["qualified_name"]["path"]
                if len(path) > 1 or path[0].lower() not in scope:
                    message = tr(
                        'there is no table "{table}". A query reads only `messages` and its `lookups`',
                        table=".".join(path),
                    )
                    raise QueryError.at(table, message)
                return scope[path[0].lower()]
            case "TABLE_FUNCTION":
                if (name := table["function"].get("function_name", "").lower()) not in _ORDINALS:
                    raise QueryError.at(table, _out_of_reach(name))
                self._visit_subqueries(table["function"], scope)
            case "EXPRESSION_LIST" | "EMPTY":
                self._visit_subqueries(table.get("values"), scope)
            case other:
                raise QueryError.at(table, _out_of_reach(other.removesuffix("_REF")))
        return None

    def _visit_join(self, join: Tree, scope: Scope) -> Sources:
        left, right = self._visit_from(join["left"], scope), self._visit_from(join["right"], scope)
        self._visit_subqueries([part for name, part in join.items() if name not in ("left", "right")], scope)
        if not left.stream and not right.stream:
            return Sources(others=left.others + (right.others if join["join_type"] not in ("SEMI", "ANTI") else []))
        if left.stream and right.stream:
            raise across_messages(join, tr("a join of `messages` with itself"))
        keeps_stream = join["join_type"] in (("INNER", "LEFT", "SEMI", "ANTI") if left.stream else ("INNER", "RIGHT"))
        if not keeps_stream or join["ref_type"] not in ("REGULAR", "CROSS", "NATURAL", "ASOF" if left.stream else ""):
            raise across_messages(join, tr("this kind of join"))
        self.is_ordered = False
        if join["join_type"] in ("SEMI", "ANTI"):
            return left
        others = left.others + right.others
        return replace(left, others=others) if left.stream else replace(right, others=others, is_first=False)

    def _refuse_grouping(self, node: Tree, clauses: list[Any]) -> None:
        for expression in outside_subqueries(clauses):
            if expression.get("class") == "WINDOW":
                raise across_messages(expression, f"{expression['function_name']}() OVER")  # verbatim
            if (name := expression.get("function_name", "").lower()) in self._functions.aggregates:
                raise across_messages(expression, "count(*)" if name == "count_star" else f"{name}()")
        if node["group_sets"] or node["having"] or node["aggregate_handling"] != "STANDARD_HANDLING":
            raise across_messages([node["group_expressions"], node["having"], node], "GROUP BY")
        if node["sample"]:
            raise across_messages(node, "SAMPLE")

    def _lineage(self, node: Tree, sources: Sources, source: Stream) -> Stream:
        """Works out which of the declared columns a SELECT passes on unchanged."""
        alias = sources.alias.lower()
        passed: dict[str, str] = {}
        named: dict[str, str] = {}
        items: dict[str, Tree] = {}
        has_rest = may_shadow = False
        for place, item in enumerate(node["select_list"]):
            *qualifier, name = map(str.lower, item.get("column_names") or [""])
            if item["class"] == "STAR":
                relation, is_plain = item["relation_name"].lower(), not item["columns"] and not item["expr"]
                if is_plain and relation in ("", alias):
                    passed |= _passed_by_star(item, source, alias)
                    has_rest = source.has_rest
                may_shadow |= bool(sources.others) and relation != alias and not (place == 0 and sources.is_first)
                continue
            output = item["alias"].lower() or name
            if output in items:
                raise QueryError.at(item, repeated_column(output))
            if qualifier in ([], [alias]) and name in source.passed:
                named[output] = source.passed[name]
                self._passed_on.append((item, source.passed[name]))
            items |= {output: item} if output else {}
        self.defined.update(items)
        for name in items.keys() & passed.keys():
            raise QueryError.at(items[name], repeated_column(name))
        if may_shadow and node is not self._top:
            # DuckDB renames the later of two columns with one name, and a lookup's names are not known yet.
            self._has_unnamed_use = True
            return Stream({}, has_rest)
        return Stream(passed | named, has_rest)

    def _renamed(self, stream: Stream | None, aliases: list[str] | None) -> Stream | None:
        """Forgets the lineage of a relation whose columns get new names by their places."""
        if stream is None or not aliases:
            return stream
        self._has_unnamed_use = True
        return replace(stream, passed={})

    def _alias(self, table: Tree) -> str:
        """Returns the name by which a relation's columns can be qualified. Gives it one if it has none."""
        name = table["alias"] or table.get("table_name") or table.get("function", {}).get("function_name")
        table["alias"] = alias = str(name or f"{RESERVED_PREFIX}_{next(self._numbers)}")
        return alias

    def _ordinal(self, table: Tree, hidden: dict[str, tuple[str, ...]]) -> str:
        """Returns an expression that numbers a joined relation's rows. Notes in `hidden` a column that it adds."""
        alias, aliases = self._alias(table), table.get("column_name_alias") or []
        if table["type"] == "TABLE_FUNCTION":
            column = _ORDINALS[function := table["function"]["function_name"].lower()]
            if column == "ordinality" and table["with_ordinality"] != "WITH_ORDINALITY":
                table["with_ordinality"] = "WITH_ORDINALITY"
                column = f"{RESERVED_PREFIX}_{next(self._numbers)}"
                # As in PostgreSQL, `unnest(…) AS item` names the column too.
                first = function if function in self.names else alias
                table["column_name_alias"] = [aliases[0] if aliases else first, column]
                hidden[alias] = (column,)
            elif len(aliases) > (place := 1 if column == "ordinality" else 4):
                column = aliases[place]
        elif table.get("table_name", "").lower() in self._lookups - self._cte_names():
            column = "rowid"
        else:
            column = f"{RESERVED_PREFIX}_{next(self._numbers)}"
            wrapper = self._parser.query(f"FROM (SELECT *, row_number() OVER () AS {column} FROM _)")["from_table"]
            wrapper["subquery"]["node"]["from_table"] = dict(table)
            replace_tree(table, wrapper | {"alias": alias})
            hidden[alias] = (column,)
        return f"{identifier(alias)}.{identifier(column)}"

    def _cte_names(self) -> set[str]:
        return {entry["key"].lower() for each in walk(self._top) for entry in each.get("cte_map", {}).get("map", ())}

    def _hide(self, node: Tree, hidden: Mapping[str, tuple[str, ...]]) -> None:
        """Keeps the columns that Duto added out of the SELECT's stars."""
        clauses = [node["select_list"], node["where_clause"]]
        for star in [each for each in outside_subqueries(clauses) if each.get("class") == "STAR"]:
            self._has_unnamed_use |= not any(star is item for item in node["select_list"])
            relation = star["relation_name"].lower()
            for alias, columns in hidden.items():
                if relation in ("", alias.lower()):
                    names = ", ".join(f"{identifier(alias)}.{identifier(column)}" for column in columns)
                    star["qualified_exclude_list"] += self._parser.expression(f"* EXCLUDE ({names})")[
                        "qualified_exclude_list"
                    ]

    def _number_rows(self, node: Tree, select_list: str) -> None:
        """Replaces a query, in place, by one that selects from it."""
        self.is_ordered = False
        wrapper = self._parser.query(f"SELECT {select_list} FROM (SELECT 1)")
        wrapper["from_table"]["subquery"]["node"] = dict(node)
        replace_tree(node, wrapper)


def _column_names(trees: Iterable[Tree]) -> Iterator[str]:
    for each in trees:
        receiver = each["qualified_name"]["path"][:-1] if each.get("class") == "FUNCTION" else ()  # `nome.upper()`
        yield from map(str.lower, [*each.get("column_names", ()), *each.get("using_columns", ()), *receiver])


def repeated_column(name: str) -> str:
    return tr(
        'the result has two columns named "{name}". Rename one, or write * replace (… as {name}) or * exclude ({name})',
        name=name,
    )


def _out_of_reach(name: str) -> str:
    return tr("{name} is not available. A query sees only its message and its `lookups`", name=name)


def _passed_by_star(star: Tree, source: Stream, alias: str) -> dict[str, str]:
    def of_stream(column: Tree) -> bool:
        return column.get("table", "").lower() in ("", alias.lower())

    excluded = [each["column"] for each in star["qualified_exclude_list"] if of_stream(each)]
    dropped = set(map(str.lower, [*star["exclude_list"], *excluded, *(each["key"] for each in star["replace_list"])]))
    renamed = {
        each["key"]["column"].lower(): each["value"].lower() for each in star["rename_list"] if of_stream(each["key"])
    }
    return {renamed.get(name, name): column for name, column in source.passed.items() if name not in dropped}
