"""Defines the tiles of a project's `dashboard`."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from duto_i18n import tr
from duto_medallion.base.tables import Table, sanitised
from duto_runtime import Settings, setting

Kind = Literal["bar", "kpi", "line", "table"]
Format = Literal["number", "currency", "percent"]

ColumnName = Annotated[str, AfterValidator(sanitised)]


def _without_layer(value: Any) -> Any:
    return value.removeprefix("gold:") if isinstance(value, str) else value


class Tile(Settings):
    """Shows one mart on the dashboard."""

    title: str = setting(description=tr("The heading of the tile."), plain=True, max_length=200)
    mart: Annotated[str, BeforeValidator(_without_layer), AfterValidator(sanitised)] = setting(
        description=tr("The Gold task that the tile shows."), example="gold_receita_uf", plain=True
    )
    kind: Kind = setting("table", description=tr("How the tile is drawn."))
    x: ColumnName | None = setting(
        None, description=tr("The column that labels a bar or line chart, or that sorts a table."), plain=True
    )
    y: ColumnName | None = setting(
        None,
        description=tr("The column of figures. Without it, a kpi shows every column of its mart's one row."),
        plain=True,
    )
    format: Format = setting("number", description=tr("How `y` is displayed. As a `percent`, 0.25 is 25%."))
    currency: str = setting(
        "BRL", description=tr("The currency code, for the format `currency`."), pattern=r"^[A-Z]{3}$", plain=True
    )

    @property
    def table(self) -> Table:
        return Table("gold", self.mart)

    @model_validator(mode="after")
    def _check_axes(self) -> Self:
        if self.kind in ("bar", "line") and (self.x is None or self.y is None):
            raise ValueError(tr("a {kind} needs both `x` and `y`", kind=self.kind))
        return self
