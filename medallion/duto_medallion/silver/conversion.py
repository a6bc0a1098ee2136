"""Describes how a Silver's column is cast from an input column, and explains why a value cannot be cast."""

from dataclasses import dataclass

from sqlglot import exp

from duto_medallion.base.tables import Column
from duto_medallion.model.locales import LocaleName
from duto_medallion.model.silver import Typing
from duto_medallion.silver.row_validator import column_ref
from duto_medallion.sql.dialects import Dialect


@dataclass(frozen=True)
class Conversion:
    source: Column
    to: Column
    typing: Typing
    dialect: Dialect
    rewritten_column: str | None = None
    """The column that has the source's text in the locale's form, if the source itself does not."""

    @property
    def locale(self) -> LocaleName | None:
        """The locale of the source's text. A value that already has a type has no locale."""
        return self.typing.locale if self.source.type == "text" else None

    @property
    def is_already_typed(self) -> bool:
        same = self.source.type == self.to.type != "text"
        return same and self.typing.digits in (None, (self.source.precision, self.source.scale))

    @property
    def raw(self) -> exp.Expr:
        """The source column as text."""
        column = column_ref(self.source.name)
        return column if self.source.type == "text" else exp.cast(column, "text")

    @property
    def text(self) -> exp.Expr:
        """The text to parse."""
        return column_ref(self.rewritten_column) if self.rewritten_column else self.raw
