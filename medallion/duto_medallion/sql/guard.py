"""Restricts a user's SQL to one SELECT over the workspace's own tables, which reads nothing else and changes nothing.

Every list here is an allowlist, so syntax that SQLGlot learns later is refused.
"""

import logging
from collections.abc import Collection

import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError, SqlglotError

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import LAYERS, Table, sanitised
from duto_medallion.sql.names import suggest_name

MAX_SQL_LENGTH = 100_000

FUNCTIONS: dict[type[exp.Expr], str] = {
    exp.Upper: "upper",
    exp.Lower: "lower",
    exp.Trim: "trim",
    exp.Length: "length",
    exp.Substring: "substring",
    exp.Left: "left",
    exp.Right: "right",
    exp.Replace: "replace",
    exp.SplitPart: "split_part",
    exp.Pad: "lpad",
    exp.StrPosition: "strpos",
    exp.Contains: "contains",
    exp.StartsWith: "starts_with",
    exp.EndsWith: "ends_with",
    exp.Concat: "concat",
    exp.RegexpLike: "regexp_matches",
    exp.RegexpReplace: "regexp_replace",
    exp.Abs: "abs",
    exp.Sign: "sign",
    exp.Round: "round",
    exp.Floor: "floor",
    exp.Ceil: "ceil",
    exp.Sqrt: "sqrt",
    exp.Pow: "power",
    exp.Ln: "ln",
    exp.Exp: "exp",
    exp.Coalesce: "coalesce",
    exp.Nullif: "nullif",
    exp.Greatest: "greatest",
    exp.Least: "least",
    exp.Year: "year",
    exp.Quarter: "quarter",
    exp.Month: "month",
    exp.Week: "week",
    exp.Day: "day",
    exp.DayOfWeekIso: "isodow",
    exp.Hour: "hour",
    exp.Minute: "minute",
    exp.Extract: "date_part",
    exp.TimestampTrunc: "date_trunc",
    exp.DateTrunc: "date_trunc",
    exp.DateDiff: "date_diff",
    exp.TimeToStr: "strftime",
    exp.StrToTime: "strptime",
    exp.LastDay: "last_day",
    exp.Date: "date",
    exp.CurrentDate: "current_date",
    exp.Count: "count",
    exp.CountIf: "count_if",
    exp.Sum: "sum",
    exp.Avg: "avg",
    exp.Min: "min",
    exp.Max: "max",
    exp.Median: "median",
    exp.Stddev: "stddev",
    exp.StddevSamp: "stddev",
    exp.LogicalAnd: "bool_and",
    exp.LogicalOr: "bool_or",
    exp.GroupConcat: "string_agg",
    exp.RowNumber: "row_number",
    exp.Rank: "rank",
    exp.DenseRank: "dense_rank",
    exp.Ntile: "ntile",
    exp.Lag: "lag",
    exp.Lead: "lead",
    exp.FirstValue: "first_value",
    exp.LastValue: "last_value",
}
COMPILED_FUNCTIONS = ("unaccent", "strip_accents", "digits", "squeeze", "share", "each_row", "date_part")
"""The functions that only Duto's compiler has, and that never reach a warehouse by name."""

_SYNTAX = {
    *(exp.Select, exp.Union, exp.Intersect, exp.Except, exp.Subquery, exp.With, exp.CTE, exp.From, exp.Join, exp.Where),
    *(exp.Group, exp.Having, exp.Qualify, exp.Order, exp.Ordered, exp.Limit, exp.Offset, exp.Distinct, exp.Star),
    *(exp.Table, exp.TableAlias, exp.Column, exp.Identifier, exp.Alias, exp.Literal, exp.Boolean, exp.Null, exp.Paren),
    *(exp.Add, exp.Sub, exp.Mul, exp.Div, exp.IntDiv, exp.Mod, exp.Neg, exp.DPipe, exp.And, exp.Or, exp.Not),
    *(exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Is, exp.In, exp.Between),
    *(exp.Like, exp.ILike, exp.Exists, exp.Case, exp.If, exp.Cast, exp.TryCast, exp.DataType, exp.DataTypeParam),
    *(exp.Window, exp.WindowSpec, exp.Filter, exp.Interval, exp.Var),
}
_UNITS = {"year", "quarter", "month", "week", "day", "dow", "isodow", "hour", "minute", "second", "epoch"}
TYPES = {
    **dict.fromkeys(("TEXT", "VARCHAR"), "text"),
    **dict.fromkeys(("SMALLINT", "INT", "BIGINT"), "integer"),
    **dict.fromkeys(("FLOAT", "DOUBLE"), "float"),
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMPNTZ", "DATETIME"), "timestamp"),
    "DECIMAL": "decimal",
    "BOOLEAN": "boolean",
    "DATE": "date",
}

logging.getLogger("sqlglot").setLevel(logging.ERROR)  # It would log the text of each statement that it cannot parse.


def guard_query(sql: str, prefix: str, *, functions: Collection[str] = ()) -> exp.Query:
    """Returns the query in a form that is safe to run. Its names are in lower case, and its tables have the prefix."""
    query = parse(sql, functions)
    if not isinstance(query, exp.Query):
        raise MedallionError(tr("only a SELECT is allowed"))
    for identifier in query.find_all(exp.Identifier):
        identifier.set("this", identifier.name.lower())
    if any(each.args.get("recursive") for each in query.find_all(exp.With)):
        raise MedallionError(tr("WITH RECURSIVE is not allowed"))
    # Duto renames each CTE, so that a reference outside its scope cannot resolve to a system table or a file.
    ctes: dict[str, str] = {}
    for cte in query.find_all(exp.CTE):
        cte.args["alias"].set("this", exp.to_identifier(ctes.setdefault(cte.alias, f"_duto_cte_{len(ctes) + 1}")))
    for table in list(query.find_all(exp.Table)):
        _confine_to_workspace(table, prefix, ctes)
    for column in query.find_all(exp.Column):
        column.set("db", None)
        column.set("catalog", None)
    return query


def tables_of(query: exp.Query) -> list[Table]:
    """Returns the workspace's tables that a guarded query reads."""
    return list(dict.fromkeys(table_of(each) for each in query.find_all(exp.Table) if each.db))


def table_of(table: exp.Table) -> Table:
    return Table.parse(f"{table.db.rpartition('_')[2]}:{table.name}")


def parse(sql: str, functions: Collection[str] = COMPILED_FUNCTIONS) -> exp.Expr:
    """Parses a statement or an expression, and refuses any syntax or function that is not allowed."""
    if len(sql) > MAX_SQL_LENGTH or "\0" in sql:
        raise MedallionError(tr("SQL has up to {limit:,} characters, and no NUL", limit=MAX_SQL_LENGTH))
    try:
        trees = [each for each in sqlglot.parse(sql, dialect="duckdb") if each and not isinstance(each, exp.Semicolon)]
    except ParseError as error:
        raise MedallionError(_describe_parse_error(error)) from None
    except (SqlglotError, ValueError, IndexError, AttributeError, TypeError):
        raise MedallionError(tr("the SQL cannot be read. Check its quotes and its functions' arguments")) from None
    except RecursionError:
        raise MedallionError(tr("the SQL is nested too deeply. Split it")) from None
    if len(trees) != 1:
        raise MedallionError(tr("give exactly one SELECT or expression"))
    for node in trees[0].walk():
        _check_node(node, functions)
    return trees[0]


def _describe_parse_error(error: ParseError) -> str:
    if not error.errors:
        return tr("the SQL cannot be read. Check its syntax")
    line, column = error.errors[0]["line"], error.errors[0]["col"]
    return tr(
        "the SQL cannot be read at line {line}, column {column}. Check its syntax there", line=line, column=column
    )


def time_unit(name: str) -> exp.Var:
    if (unit := name.lower().removesuffix("s")) not in _UNITS:
        raise MedallionError(
            tr(
                "{unit} is not known here. The units of time are {units}",
                unit=name[:100],
                units=", ".join(sorted(_UNITS)),
            )
        )
    return exp.var(unit.upper())


def _check_node(node: exp.Expr, functions: Collection[str]) -> None:
    if isinstance(node, exp.Table) and not isinstance(node.this, exp.Identifier):
        raise MedallionError(tr("FROM takes the workspace's tables, like silver.vendas, and no function or file"))
    if isinstance(node, exp.DataType) and node.this.name not in TYPES:
        raise MedallionError(tr("cast to text, integer, decimal(p,s), double, boolean, date or timestamp"))
    if isinstance(node, exp.Var):
        if isinstance(node.parent, exp.Ordered):
            raise MedallionError(tr("ORDER BY takes columns or their numbers, like ORDER BY 1, 2"))
        time_unit(node.name)
    if isinstance(node, exp.Interval) and not (isinstance(node.this, exp.Literal) and node.name.lstrip("-").isdigit()):
        raise MedallionError(tr("write an interval with a whole number, like INTERVAL 7 DAY"))
    if isinstance(node, exp.In) and node.args.get("field"):
        raise MedallionError(tr("IN takes a list or a SELECT, in parentheses"))
    if type(node) in _SYNTAX or type(node) in FUNCTIONS:
        return
    if not isinstance(node, exp.Func):
        raise MedallionError(
            tr(
                "{keyword} is not allowed. Use one SELECT, with CTEs, joins, unions and windows",
                keyword=node.key.upper(),
            )
        )
    name = (node.name if isinstance(node, exp.Anonymous) else node.sql_name()).lower()
    if not isinstance(node, exp.Anonymous) or name not in functions:
        hint = suggest_name(name, sorted({*FUNCTIONS.values(), *functions}))
        raise MedallionError(tr("the function {function} is not available. {hint}", function=name[:100], hint=hint))


def _confine_to_workspace(table: exp.Table, prefix: str, ctes: dict[str, str]) -> None:
    """Rewrites a table reference as a CTE or as a table of this workspace, and refuses any other."""
    name, layer = table.name, table.db.removeprefix(f"{prefix}_")
    if not table.alias:
        table.set("alias", exp.TableAlias(this=exp.to_identifier(name)))
    if not table.db and name in ctes:
        table.set("this", exp.to_identifier(ctes[name]))
    elif layer in LAYERS and not table.catalog:
        table.set("this", exp.to_identifier(sanitised(name)))
        table.set("db", exp.to_identifier(f"{prefix}_{layer}"))
    else:
        reference = ".".join(part.name for part in table.parts)[:200]
        raise MedallionError(
            tr(
                "{table} is not a table of this workspace. Name one like silver.vendas or {prefix}_silver.vendas",
                table=reference,
                prefix=prefix,
            )
        )
