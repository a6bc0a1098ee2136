"""Profiles a stored table on demand, from a sample of its rows."""

from sqlglot import exp

from duto_medallion.base.tables import Relation, Table
from duto_medallion.profiles.masking import Masks, visible
from duto_medallion.profiles.profile import MAX_COLUMNS, Profile, profile
from duto_medallion.sql.dialects import Dialect, ordered
from duto_medallion.warehouses.base import Warehouse, select_all

SAMPLE_ROWS = 2000


def profile_table(warehouse: Warehouse, table: Table) -> Profile:
    relation = warehouse.relation(table)
    shape = Masks(warehouse.catalog).shape(table)
    names = [column.name for column in visible(shape)[:MAX_COLUMNS]]
    rows = warehouse.fetch(_sample(relation, names, warehouse.dialect)).rows if names else []
    return profile([dict(zip(names, row, strict=True)) for row in rows], shape, relation.rows)


def _sample(relation: Relation, names: list[str], dialect: Dialect) -> exp.Select:
    """Selects the same rows each time: those whose keys hash lowest or, without a key, every nth sorted row."""
    rows = select_all(relation.table, names)
    if relation.rows <= SAMPLE_ROWS:
        return rows.limit(SAMPLE_ROWS)
    if key := relation.shape.grain or (["_row"] if relation.shape.find("_row") else None):
        parts = (exp.func("coalesce", exp.cast(exp.column(name), "text"), exp.Literal.string("")) for name in key)
        digest = exp.MD5(this=exp.ConcatWs(expressions=[exp.Literal.string("|"), *parts]))
        return rows.order_by(digest, *ordered(key, relation.shape, dialect)).limit(SAMPLE_ROWS)
    number = exp.Window(this=exp.RowNumber(), order=exp.Order(expressions=ordered(names, relation.shape, dialect)))
    numbered = rows.select(number.as_("_duto_number")).subquery("numbered")
    stride = -(-relation.rows // SAMPLE_ROWS)  # The division rounds up.
    picked = (exp.column("_duto_number") % stride).eq(0)
    return exp.select(*map(exp.column, names)).from_(numbered).where(picked)
