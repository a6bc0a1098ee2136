"""Rewrites the SQL that Snowflake lacks where another form means the same, and otherwise refuses it."""

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError

_FRAMELESS = (exp.RowNumber, exp.Rank, exp.DenseRank, exp.Ntile, exp.Lag, exp.Lead)


def adapt_to_snowflake(tree: exp.Expr) -> exp.Expr:
    """Rewrites a user's tree in place. It detects a correlated subquery only by columns that name their table."""
    for window in list(tree.find_all(exp.Window)):
        _adapt_window(window)
    for bound in list(tree.find_all(exp.Limit, exp.Offset)):
        _adapt_limit(bound)
    return tree


def cumulative_boolean(window: exp.Window) -> exp.Expr:
    """Rewrites an ordered boolean aggregate with MAX or MIN, since BOOLOR_AGG and BOOLAND_AGG take no order."""
    if not (isinstance(window.this, exp.LogicalOr | exp.LogicalAnd) and window.args.get("order")):
        return window
    extreme = exp.Max if isinstance(window.this, exp.LogicalOr) else exp.Min
    window.set("this", extreme(this=exp.case(exp.paren(window.this.this)).when("TRUE", "1").when("FALSE", "0")))
    return exp.paren(window.eq(1))


def _adapt_window(window: exp.Window) -> None:
    order, frame = window.args.get("order"), window.args.get("spec")
    call = window.this.this if isinstance(window.this, exp.Filter) else window.this
    if order and isinstance(call.this, exp.Distinct):
        raise MedallionError(tr("Snowflake has no DISTINCT in a window with an ORDER BY. Remove one of the two"))
    if frame is None:
        return
    kind, has_row_count = frame.text("kind").upper(), frame.find(exp.Literal) is not None
    is_whole_partition = frame.text("start").upper() == frame.text("end").upper() == "UNBOUNDED"
    covers_partition = not order and (is_whole_partition or (kind != "ROWS" and not has_row_count))
    if isinstance(call, _FRAMELESS) or covers_partition:
        frame.pop()
    elif not order:
        raise MedallionError(
            tr("Snowflake needs an ORDER BY in a window that has a frame, like ORDER BY dia ROWS 2 PRECEDING")
        )
    elif kind == "GROUPS":
        if has_row_count:
            raise MedallionError(
                tr("Snowflake has no GROUPS frame. Use RANGE over a dense_rank() from an earlier step")
            )
        frame.set("kind", "RANGE")


def _adapt_limit(bound: exp.Expr) -> None:
    """Removes a LIMIT that changes nothing from a correlated subquery, and refuses any other LIMIT or OFFSET there."""
    query = bound.parent
    assert query is not None
    own_tables = {each.alias_or_name.lower() for each in query.find_all(exp.Table, exp.Subquery)}
    if all(column.table.lower() in own_tables for column in query.find_all(exp.Column) if column.table):
        return
    is_positive_limit = isinstance(bound, exp.Limit) and bound.expression.is_int and bound.expression.to_py() > 0
    if not (is_positive_limit and isinstance(query.parent, exp.Exists)):
        raise MedallionError(
            tr(
                "Snowflake has no LIMIT or OFFSET in a subquery that uses the outer row. Use min or max, or "
                "join to a CTE that has QUALIFY row_number() OVER (...) = 1"
            )
        )
    bound.pop()
