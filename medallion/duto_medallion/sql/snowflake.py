"""The SQL that Snowflake lacks: rewritten where another form means the same, and otherwise refused."""

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError

_FRAMELESS = (exp.RowNumber, exp.Rank, exp.DenseRank, exp.Ntile, exp.Lag, exp.Lead)


def fit_to_snowflake(tree: exp.Expr) -> exp.Expr:
    """Changes a user's tree in place. It finds a correlated subquery only by the columns that name their table."""
    for window in list(tree.find_all(exp.Window)):
        _fit_window(window)
    for bound in list(tree.find_all(exp.Limit, exp.Offset)):
        _fit_bound(bound)
    return tree


def cumulative_boolean(window: exp.Window) -> exp.Expr:
    """BOOLOR_AGG and BOOLAND_AGG take neither an order nor a frame, but MAX and MIN do."""
    if not (isinstance(window.this, exp.LogicalOr | exp.LogicalAnd) and window.args.get("order")):
        return window
    extreme = exp.Max if isinstance(window.this, exp.LogicalOr) else exp.Min
    window.set("this", extreme(this=exp.case(exp.paren(window.this.this)).when("TRUE", "1").when("FALSE", "0")))
    return exp.paren(window.eq(1))


def _fit_window(window: exp.Window) -> None:
    order, frame = window.args.get("order"), window.args.get("spec")
    call = window.this.this if isinstance(window.this, exp.Filter) else window.this
    if order and isinstance(call.this, exp.Distinct):
        raise MedallionError(tr("Snowflake has no DISTINCT in a window with an ORDER BY. Remove one of the two"))
    if frame is None:
        return
    kind, counted = frame.text("kind").upper(), frame.find(exp.Literal) is not None
    whole = frame.text("start").upper() == frame.text("end").upper() == "UNBOUNDED"
    if isinstance(call, _FRAMELESS) or (not order and (whole or (kind != "ROWS" and not counted))):
        frame.pop()
    elif not order:
        raise MedallionError(
            tr("Snowflake needs an ORDER BY in a window that has a frame, like ORDER BY dia ROWS 2 PRECEDING")
        )
    elif kind == "GROUPS":
        if counted:
            raise MedallionError(
                tr("Snowflake has no GROUPS frame. Use RANGE over a dense_rank() from an earlier step")
            )
        frame.set("kind", "RANGE")


def _fit_bound(bound: exp.Expr) -> None:
    query = bound.parent
    assert query is not None
    own = {each.alias_or_name.lower() for each in query.find_all(exp.Table, exp.Subquery)}
    if all(column.table.lower() in own for column in query.find_all(exp.Column) if column.table):
        return
    some = isinstance(bound, exp.Limit) and bound.expression.is_int and bound.expression.to_py() > 0
    if not (some and isinstance(query.parent, exp.Exists)):
        raise MedallionError(
            tr(
                "Snowflake has no LIMIT or OFFSET in a subquery that uses the outer row. Use min or max, or "
                "join to a CTE that has QUALIFY row_number() OVER (...) = 1"
            )
        )
    bound.pop()
