"""How one of a Silver's columns is made from one of its input's."""

from dataclasses import dataclass

from sqlglot import exp

from duto_medallion.base.tables import Column
from duto_medallion.model.locales import LocaleName
from duto_medallion.model.silver import Typing
from duto_medallion.silver.row_validator import named
from duto_medallion.sql.dialects import Dialect


@dataclass(frozen=True)
class Conversion:
    source: Column
    to: Column
    typing: Typing
    dialect: Dialect
    rewritten: str | None = None
    """The column that has the source's text in the locale's form, if the source itself does not."""

    @property
    def locale(self) -> LocaleName | None:
        """What has a type already is not written in any locale."""
        return self.typing.locale if self.source.type == "text" else None

    @property
    def is_typed(self) -> bool:
        same = self.source.type == self.to.type != "text"
        return same and self.typing.digits in (None, (self.source.precision, self.source.scale))

    @property
    def raw(self) -> exp.Expr:
        column = named(self.source.name)
        return column if self.source.type == "text" else exp.cast(column, "text")

    @property
    def text(self) -> exp.Expr:
        return named(self.rewritten) if self.rewritten else self.raw
