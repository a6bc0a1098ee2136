"""Sorts rows in the same order in every warehouse."""

from collections.abc import Iterable

from sqlglot import exp

from duto_medallion.base.tables import Shape
from duto_medallion.sql.dialects import Dialect, by_code_point


def ordered(names: Iterable[str], shape: Shape, dialect: Dialect, *, descending: bool = False) -> list[exp.Ordered]:
    """Returns the ORDER BY terms for these columns, with nulls last."""
    texts = {column.name for column in shape.columns if column.type == "text"}
    keys = (by_code_point(exp.column(name), dialect) if name in texts else exp.column(name) for name in names)
    return [exp.Ordered(this=key, desc=descending or None, nulls_first=False) for key in keys]
