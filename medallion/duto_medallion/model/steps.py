"""Defines the transformation steps of a Silver or a Gold."""

from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, field_validator, model_validator

from duto_i18n import tr
from duto_nodes.formats.locales import Locale
from duto_runtime import Settings, setting

FORMAT = 1
"""The version of the step language. A change to a step's meaning takes the next number, and earlier meanings stay."""

PORTUGUESE_NAMES = {
    "substituir": "replace",
    "texto": "text",
    "datas": "dates",
    "dividir": "split",
    "condicional": "conditional",
}


def _check_format(number: int) -> int:
    if number > FORMAT:
        raise ValueError(tr("this Duto reads steps up to format {format}. Upgrade Duto", format=FORMAT))
    return number


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_mapping(value: Any) -> Any:
    """Converts a list like `[uf, {mes: month(data)}]` to a mapping, in which a bare name has no expression."""
    if not isinstance(value := _as_list(value), list):
        return value
    return dict(pair for item in value for pair in (item.items() if isinstance(item, dict) else [(str(item), None)]))


Format = Annotated[int, Field(ge=1), AfterValidator(_check_format)]
Name = Annotated[str, StringConstraints(min_length=1, max_length=500)]
Names = Annotated[list[Name], BeforeValidator(_as_list), Field(min_length=1, max_length=1000)]
Formula = Annotated[str, StringConstraints(min_length=1, max_length=10_000)]
Named = Annotated[dict[Name, str | None], BeforeValidator(_as_mapping), Field(max_length=1000)]
Scalar = str | bool | int | float | date | None


class Replace(Settings):
    """Replaces values in a column."""

    column: Name = setting(description=tr("The column whose values are replaced."), example="uf")
    values: dict[str, Scalar] = setting(
        description=tr("Each old value, with the value that replaces it."),
        example={"Sampa": "SP"},
        min_length=1,
        max_length=1000,
    )
    match: Literal["whole", "part"] = setting(
        "whole", description=tr("`whole` replaces whole values. `part` replaces within a text, in order.")
    )
    into: Name | None = setting(None, description=tr("The column for the result. The default is the same column."))


TextOperation = Literal["trim", "upper", "lower", "squeeze", "unaccent", "digits"]


class Text(Settings):
    """Cleans the text in one or more columns."""

    column: Names = setting(description=tr("The column or columns to clean."), example="uf")
    apply: Annotated[list[TextOperation], BeforeValidator(_as_list)] = setting(
        description=tr("The operations to apply, in order."), example=["trim", "upper"], min_length=1, max_length=10
    )
    into: Name | None = setting(None, description=tr("The column for the result. The default is the same column."))

    @model_validator(mode="after")
    def _check_one_result(self) -> Self:
        if self.into and len(self.column) > 1:
            raise ValueError(tr("`into` takes the result of one column. Write a step for each"))
        return self


class Dates(Settings):
    """Reads, truncates or formats the dates in a column."""

    column: Name = setting(
        description=tr("A column of dates, of timestamps, or of text to read as dates."), example="data_pedido"
    )
    locale: Locale | None = setting(
        None, description=tr("The locale in which a text column is written."), example="pt-BR"
    )
    parse: str | None = setting(
        None, description=tr("The format in which a text column is written."), example="%Y%m%d", max_length=100
    )
    truncate: Literal["year", "quarter", "month", "week", "day"] | None = setting(
        None, description=tr("Gives the first day of this period.")
    )
    extract: Literal["year", "quarter", "month", "week", "day", "weekday", "hour"] | None = setting(
        None, description=tr("Gives this part of the date, as a number.")
    )
    format: str | None = setting(
        None, description=tr("Gives the date as text in this format."), example="%Y-%m", min_length=1, max_length=100
    )
    into: Name | None = setting(None, description=tr("The column for the result. The default is the same column."))

    @model_validator(mode="after")
    def _check_one_result(self) -> Self:
        if self.extract and self.format:
            raise ValueError(tr("give `extract` or `format`, and not both"))
        return self


class Split(Settings):
    """Splits a text column into several columns."""

    column: Name = setting(description=tr("The text column to split."), example="local")
    separator: str = Field(
        description=tr("The literal text between the parts."), examples=["/"], min_length=1, max_length=100
    )
    into: Names = setting(description=tr("A column for each part, in order."), example=["cidade", "uf"])


class Computed(Settings):
    """Gives a result by an expression."""

    expression: Formula = setting(description=tr("An expression, in place of a literal value."), example="preco * 0.9")


class Case(Settings):
    """Gives a result for the rows that meet a condition."""

    when: Formula = setting(description=tr("A condition in SQL."), example="preco >= 100")
    then: Scalar | Computed = Field(
        description=tr("The result: a literal value, or `{{expression: ...}}`."), examples=["alto"]
    )


class Conditional(Settings):
    """Chooses a column's value by conditions."""

    into: Name = setting(description=tr("The column for the result."), example="faixa")
    cases: list[Case] = setting(
        description=tr("The cases, in order. The first whose condition is true gives the result."),
        min_length=1,
        max_length=200,
    )
    otherwise: Scalar | Computed = setting(None, alias="else", description=tr("The result when no condition is true."))


class GroupBy(Settings):
    """Aggregates the rows into one row for each group."""

    by: Named = setting(
        {}, description=tr("The columns to group by, or `name: expression`. Without any, the result is one row.")
    )
    measures: dict[Name, Formula] = setting(
        {},
        description=tr("The name and the aggregate expression of each measure."),
        example={"receita": "sum(preco_unitario)"},
        max_length=200,
    )

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not self.by and not self.measures:
            raise ValueError(tr("give `by`, `measures`, or both"))
        return self


def _parse_table(text: str) -> str:
    layer, _, name = (part.strip() for part in text.partition(":"))
    if layer.lower() not in ("bronze", "silver", "gold") or not name:
        raise ValueError(tr("name the table with its layer, like silver:clientes"))
    return f"{layer.lower()}:{name}"


class Join(Settings):
    """Adds the columns of another table."""

    table: Annotated[str, AfterValidator(_parse_table)] = setting(
        alias="with", description=tr("The table to join."), example="silver:clientes", plain=True
    )
    on: Named = setting(
        description=tr("The key columns: names that both tables have, or `ours: theirs`."),
        example=["cliente_id"],
        min_length=1,
    )
    how: Literal["left", "inner"] = setting(
        "left", description=tr("The type of join. `inner` drops the rows that have no match.")
    )
    columns: Named | None = setting(
        None, description=tr("The other table's columns to add, or `new_name: theirs`. The default is all of them.")
    )

    @field_validator("on")
    @classmethod
    def _refuse_condition(cls, on: dict[str, str | None]) -> dict[str, str | None]:
        if any("=" in name for name in on):
            raise ValueError(tr("it names columns, and takes no condition"))
        return on


class Top(Settings):
    """Keeps the first rows in a sort order."""

    n: int = setting(description=tr("The number of rows to keep."), example=10, ge=1, le=1_000_000_000)
    by: Names = setting(
        description=tr("The columns to sort by, largest first. Add `asc` for smallest first."), example="receita"
    )
    per: Names | None = setting(None, description=tr("Keeps `n` rows for each value of these columns."))


class Step(Settings):
    """Transforms the rows. A step has exactly one of these settings."""

    replace: Replace | None = setting(None, description=tr("Replaces values. It may be written `substituir`."))
    text: Text | None = setting(None, description=tr("Cleans text. It may be written `texto`."))
    dates: Dates | None = setting(None, description=tr("Reads, truncates or formats dates. It may be written `datas`."))
    split: Split | None = setting(None, description=tr("Splits text into columns. It may be written `dividir`."))
    conditional: Conditional | None = setting(
        None, description=tr("Chooses a value by conditions. It may be written `condicional`.")
    )
    derive: dict[Name, Formula] | None = setting(
        None,
        description=tr("Adds or replaces columns, each computed by an expression."),
        example={"total": "preco * quantidade"},
        min_length=1,
        max_length=200,
    )
    filter: Formula | None = setting(
        None, description=tr("Keeps the rows for which this condition is true."), example="status = 'pago'"
    )
    select: Names | None = setting(None, description=tr("Keeps these columns, in this order."))
    drop: Names | None = setting(None, description=tr("Removes these columns."))
    rename: dict[Name, Name] | None = setting(
        None, description=tr("Renames columns, each written as `old: new`."), min_length=1
    )
    join: Join | None = setting(None, description=tr("Adds the columns of another table."))
    group_by: GroupBy | None = setting(None, description=tr("Aggregates the rows into one row for each group."))
    top: Top | None = setting(None, description=tr("Keeps the first rows in a sort order."))

    @model_validator(mode="before")
    @classmethod
    def _normalise_name(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        settings = {name: each for name, each in value.items() if each is not None}
        if len(settings) != 1:
            raise ValueError(
                tr("a step has exactly one of these, with its settings: {kinds}", kinds=", ".join(cls.model_fields))
            )
        return {PORTUGUESE_NAMES.get(key, key): each for key, each in settings.items()}

    @property
    def kind(self) -> str:
        return next(name for name, value in self if value is not None)

    def formulas(self) -> list[str]:
        """Returns every expression in the step."""
        formulas = [self.filter, *(self.derive or {}).values()]
        if self.group_by:
            formulas += [*self.group_by.by.values(), *self.group_by.measures.values()]
        if self.conditional:
            results = [*(case.then for case in self.conditional.cases), self.conditional.otherwise]
            formulas += [case.when for case in self.conditional.cases]
            formulas += [each.expression for each in results if isinstance(each, Computed)]
        return [each for each in formulas if each is not None]
