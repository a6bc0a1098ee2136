"""A project's `dashboard`."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from duto_i18n import tr
from duto_medallion.base.tables import Table, sanitised
from duto_runtime import Settings, setting

Kind = Literal["bar", "kpi", "line", "table"]
Format = Literal["number", "currency", "percent"]

ColumnName = Annotated[str, AfterValidator(sanitised)]


def _unprefixed(value: Any) -> Any:
    return value.removeprefix("gold:") if isinstance(value, str) else value


class Tile(Settings):
    title: str = setting(description=tr("Its heading."), plain=True, max_length=200)
    mart: Annotated[str, BeforeValidator(_unprefixed), AfterValidator(sanitised)] = setting(
        description=tr("The Gold task that it shows."), example="gold_receita_uf", plain=True
    )
    kind: Kind = setting("table", description=tr("How it is drawn."))
    x: ColumnName | None = setting(
        None, description=tr("The labels of a bar or line; the order of a table."), plain=True
    )
    y: ColumnName | None = setting(
        None, description=tr("The figures. A kpi without it shows every column of its mart's one row."), plain=True
    )
    format: Format = setting("number", description=tr("How `y` is displayed. As a `percent`, 0.25 is 25%."))
    currency: str = setting("BRL", description=tr("Of the format `currency`."), pattern=r"^[A-Z]{3}$", plain=True)

    @property
    def table(self) -> Table:
        return Table("gold", self.mart)

    @model_validator(mode="after")
    def _has_axes(self) -> Self:
        if self.kind in ("bar", "line") and (self.x is None or self.y is None):
            raise ValueError(tr("a {kind} needs both `x` and `y`", kind=self.kind))
        return self
