"""Steps, as a project writes them."""

from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, field_validator, model_validator

from duto_i18n import tr
from duto_medallion.model.silver import Locale
from duto_runtime import Settings, setting

FORMAT = 1
"""A change to what a step means takes the next number, and the earlier meanings stay."""

SPELLINGS = {
    "substituir": "replace",
    "texto": "text",
    "datas": "dates",
    "dividir": "split",
    "condicional": "conditional",
}


def _known_format(number: int) -> int:
    if number > FORMAT:
        raise ValueError(tr("this Duto reads steps up to format {format}. Upgrade Duto", format=FORMAT))
    return number


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _by_name(value: Any) -> Any:
    """`[uf, {mes: month(data)}]` as a mapping, in which a bare name has no expression."""
    if not isinstance(value := _listed(value), list):
        return value
    return dict(pair for item in value for pair in (item.items() if isinstance(item, dict) else [(str(item), None)]))


Format = Annotated[int, Field(ge=1), AfterValidator(_known_format)]
Name = Annotated[str, StringConstraints(min_length=1, max_length=500)]
Names = Annotated[list[Name], BeforeValidator(_listed), Field(min_length=1, max_length=1000)]
Formula = Annotated[str, StringConstraints(min_length=1, max_length=10_000)]
Named = Annotated[dict[Name, str | None], BeforeValidator(_by_name), Field(max_length=1000)]
Scalar = str | bool | int | float | date | None


class Replace(Settings):
    column: Name = setting(description=tr("The column."), example="uf")
    values: dict[str, Scalar] = setting(
        description=tr("Each value with what it becomes."), example={"Sampa": "SP"}, min_length=1, max_length=1000
    )
    match: Literal["whole", "part"] = setting("whole", description=tr("`part` replaces within a text, in order."))
    into: Name | None = setting(None, description=tr("A column for the result; by default the same one."))


TextOperation = Literal["trim", "upper", "lower", "squeeze", "unaccent", "digits"]


class Text(Settings):
    column: Names = setting(description=tr("One column, or several."), example="uf")
    apply: Annotated[list[TextOperation], BeforeValidator(_listed)] = setting(
        description=tr("In order."), example=["trim", "upper"], min_length=1, max_length=10
    )
    into: Name | None = setting(None, description=tr("A column for the result; by default the same one."))

    @model_validator(mode="after")
    def _one_result(self) -> Self:
        if self.into and len(self.column) > 1:
            raise ValueError(tr("`into` takes the result of one column. Write a step for each"))
        return self


class Dates(Settings):
    column: Name = setting(description=tr("A date, a timestamp, or text to read as a date."), example="data_pedido")
    locale: Locale | None = setting(None, description=tr("How that text is written."), example="pt-BR")
    parse: str | None = setting(None, description=tr("That text's own format."), example="%Y%m%d", max_length=100)
    truncate: Literal["year", "quarter", "month", "week", "day"] | None = setting(
        None, description=tr("Gives the first day of that period.")
    )
    extract: Literal["year", "quarter", "month", "week", "day", "weekday", "hour"] | None = setting(
        None, description=tr("Gives that part, as a number.")
    )
    format: str | None = setting(None, description=tr("Gives text."), example="%Y-%m", min_length=1, max_length=100)
    into: Name | None = setting(None, description=tr("A column for the result; by default the same one."))

    @model_validator(mode="after")
    def _one_result(self) -> Self:
        if self.extract and self.format:
            raise ValueError(tr("give `extract` or `format`, and not both"))
        return self


class Split(Settings):
    column: Name = setting(description=tr("A text column."), example="local")
    separator: str = Field(description=tr("Literal text."), examples=["/"], min_length=1, max_length=100)
    into: Names = setting(description=tr("A column for each part, in order."), example=["cidade", "uf"])


class Computed(Settings):
    expression: Formula = setting(description=tr("In place of a literal value."), example="preco * 0.9")


class Case(Settings):
    when: Formula = setting(description=tr("A condition."), example="preco >= 100")
    then: Scalar | Computed = Field(description=tr("A literal value, or `{{expression: ...}}`."), examples=["alto"])


class Conditional(Settings):
    into: Name = setting(description=tr("The column for the result."), example="faixa")
    cases: list[Case] = setting(description=tr("The first that holds decides."), min_length=1, max_length=200)
    otherwise: Scalar | Computed = setting(None, alias="else", description=tr("The value when none holds."))


class GroupBy(Settings):
    by: Named = setting({}, description=tr("Columns, or `name: expression`. Without any, there is one row."))
    measures: dict[Name, Formula] = setting(
        {}, description=tr("Each figure."), example={"receita": "sum(preco_unitario)"}, max_length=200
    )

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not self.by and not self.measures:
            raise ValueError(tr("give `by`, `measures`, or both"))
        return self


def _table(text: str) -> str:
    layer, _, name = (part.strip() for part in text.partition(":"))
    if layer.lower() not in ("bronze", "silver", "gold") or not name:
        raise ValueError(tr("name the table with its layer, like silver:clientes"))
    return f"{layer.lower()}:{name}"


class Join(Settings):
    table: Annotated[str, AfterValidator(_table)] = setting(
        alias="with", description=tr("The other table."), example="silver:clientes", plain=True
    )
    on: Named = setting(description=tr("Columns of both, or `ours: theirs`."), example=["cliente_id"], min_length=1)
    how: Literal["left", "inner"] = setting("left", description=tr("`inner` drops the rows that have no match."))
    columns: Named | None = setting(None, description=tr("Its columns to take, or `new_name: theirs`; by default all."))

    @field_validator("on")
    @classmethod
    def _no_condition(cls, on: dict[str, str | None]) -> dict[str, str | None]:
        if any("=" in name for name in on):
            raise ValueError(tr("it names columns, and takes no condition"))
        return on


class Top(Settings):
    n: int = setting(description=tr("How many rows stay."), example=10, ge=1, le=1_000_000_000)
    by: Names = setting(description=tr("Columns, the largest first; add `asc` for the smallest."), example="receita")
    per: Names | None = setting(None, description=tr("Keeps that many for each value of these columns."))


class Step(Settings):
    """Exactly one of these."""

    replace: Replace | None = setting(None, description=tr("Replaces values. Also `substituir`."))
    text: Text | None = setting(None, description=tr("Cleans text. Also `texto`."))
    dates: Dates | None = setting(None, description=tr("Reads, truncates or formats dates. Also `datas`."))
    split: Split | None = setting(None, description=tr("Splits text into columns. Also `dividir`."))
    conditional: Conditional | None = setting(None, description=tr("Chooses a value. Also `condicional`."))
    derive: dict[Name, Formula] | None = setting(
        None, description=tr("Computed columns."), example={"total": "preco * quantidade"}, min_length=1, max_length=200
    )
    filter: Formula | None = setting(None, description=tr("The rows that stay."), example="status = 'pago'")
    select: Names | None = setting(None, description=tr("The columns that stay, in order."))
    drop: Names | None = setting(None, description=tr("The columns that go."))
    rename: dict[Name, Name] | None = setting(None, description=tr("Each `old: new`."), min_length=1)
    join: Join | None = setting(None, description=tr("Adds the columns of another table."))
    group_by: GroupBy | None = setting(None, description=tr("One row for each group."))
    top: Top | None = setting(None, description=tr("The first rows in an order."))

    @model_validator(mode="before")
    @classmethod
    def _spelled(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        given = {key: each for key, each in value.items() if each is not None}
        if len(given) != 1:
            raise ValueError(
                tr(
                    "a step has exactly one of these, with its settings: {model_fields}",
                    model_fields=", ".join(cls.model_fields),
                )
            )
        return {SPELLINGS.get(key, key): each for key, each in given.items()}

    @property
    def kind(self) -> str:
        return next(name for name, value in self if value is not None)

    def formulas(self) -> list[str]:
        """Every expression that it holds."""
        found = [self.filter, *(self.derive or {}).values()]
        if self.group_by:
            found += [*self.group_by.by.values(), *self.group_by.measures.values()]
        if self.conditional:
            results = [*(case.then for case in self.conditional.cases), self.conditional.otherwise]
            found += [case.when for case in self.conditional.cases]
            found += [each.expression for each in results if isinstance(each, Computed)]
        return [each for each in found if each is not None]
