"""Defines a Silver's `columns`, `rules`, `locale` and `max_rejected`."""

import re
from decimal import Decimal
from typing import Annotated, Any, Self, cast

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictInt, model_validator

from duto_i18n import tr
from duto_medallion.base.tables import ColumnType
from duto_medallion.model.date_formats import EPOCHS, compile_format
from duto_medallion.model.regex import portable_regex
from duto_nodes.formats.column_types import parse_type
from duto_nodes.formats.locales import Locale
from duto_runtime import Settings, setting
from duto_runtime.sdk.settings import checked_by


def _parse_type(text: str) -> str:
    if declared := parse_type(text):
        return str(declared)
    raise ValueError(tr("choose text, integer, decimal, decimal(p,s), float, boolean, date or timestamp"))


def _check_format(text: str) -> str:
    if text not in EPOCHS:
        compile_format(text)
    return text


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _parse_max_rejected(value: Any) -> int | str:
    """Returns a number of rows, or a percentage as text."""
    match = re.fullmatch(r"([0-9]+(?:[.,][0-9]+)?(?:e-[0-9]{1,2})?) *(%?)", str(value).strip())
    if match and match[1].isdigit() and not match[2]:
        return int(match[1])
    percent = match and Decimal(match[1].replace(",", ".")) * (1 if match[2] else 100)
    if percent is None or percent > 100:
        raise ValueError(tr("give a number of rows like 10, a share like 5%, or a fraction like 0.05"))
    return f"{percent.normalize():f}%"


MaxRejected = Annotated[int | str, BeforeValidator(_parse_max_rejected, json_schema_input_type=float | str)]
Constant = StrictBool | StrictInt | Annotated[float, Field(strict=True, allow_inf_nan=False)] | str


class Typing(Settings):
    """Says how one column of a Silver is typed."""

    type: Annotated[str, AfterValidator(_parse_type)] = setting(
        "text", description=tr("The type of the column's values. Use a decimal for money."), plain=True
    )
    locale: Locale | None = setting(
        None, description=tr("The locale of this column. The default is the task's."), example="en-US"
    )
    format: Annotated[str, AfterValidator(_check_format)] | None = setting(
        None,
        description=tr("The format in which a date or a timestamp is written."),
        example="%Y%m%d",
        plain=True,
        max_length=100,
    )
    source: str | None = setting(None, alias="from", description=tr("The column to read, if its name differs."))

    @model_validator(mode="after")
    def _check_format_applies(self) -> Self:
        if self.format is not None and self.type not in ("date", "timestamp"):
            raise ValueError(tr("only a date or a timestamp has a `format`. For a number, set `locale`"))
        return self

    @property
    def kind(self) -> ColumnType:
        return cast(ColumnType, self.type.partition("(")[0])

    @property
    def digits(self) -> tuple[int, int] | None:
        """A decimal's precision and scale, if they are declared."""
        numbers = re.findall("[0-9]+", self.type)
        return (int(numbers[0]), int(numbers[1])) if numbers else None


def _expand_bare_type(value: Any) -> Any:
    """Expands `integer` to `{type: integer}`. It refuses `{a: decimal(10,2)}`, which YAML splits at the comma."""
    if isinstance(value, str) and value.count("(") > value.count(")"):
        raise ValueError(tr('within braces, YAML needs quotes around a type with a comma: "decimal(10,2)"'))
    return {"type": value} if isinstance(value, str) else value


ColumnSpec = Annotated[Typing, BeforeValidator(_expand_bare_type, json_schema_input_type=str | Typing)]
_Values = Annotated[list[Constant], BeforeValidator(_as_list), Field(min_length=1, max_length=1000)]


class Rule(Settings):
    """Rejects the rows that fail one test. Only `not_null` rejects a null."""

    not_null: Annotated[list[str], BeforeValidator(_as_list)] = setting(
        [], description=tr("The columns that must have a value.")
    )
    check: str | None = setting(
        None,
        description=tr("A condition in SQL that must not be false."),
        example="preco > 0",
        plain=True,
        max_length=10_000,
    )
    among: dict[str, _Values] = setting(
        {}, alias="in", description=tr("The values that each of these columns may have."), example={"uf": ["SP", "RJ"]}
    )
    matches: dict[str, Annotated[str, Field(min_length=1, max_length=1000), checked_by(portable_regex)]] = setting(
        {},
        description=tr("A regular expression for each of these columns, which the whole value must match."),
        example={"cep": "[0-9]{8}"},
    )
    between: dict[str, tuple[Constant | None, Constant | None]] = setting(
        {}, description=tr("The least and the greatest value of each of these columns."), example={"nota": [0, 10]}
    )
    name: str | None = setting(None, description=tr("The name of the rule in a rejected row's reason."), max_length=200)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unique(cls, value: Any) -> Any:
        if isinstance(value, dict) and "unique" in value:
            raise ValueError(tr("name the columns that must be unique in the task's `key`"))
        return value

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        if sum(map(bool, [self.not_null, self.check, self.among, self.matches, self.between])) != 1:
            raise ValueError(tr("a rule has exactly one of not_null, check, in, matches and between"))
        if (None, None) in self.between.values():
            raise ValueError(tr("`between` needs a least value, a greatest, or both"))
        return self
