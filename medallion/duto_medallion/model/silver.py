"""A Silver's `columns`, `rules`, `locale` and `max_rejected`."""

import re
from decimal import Decimal
from typing import Annotated, Any, Self, cast, get_args

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictInt, model_validator

from duto_i18n import tr
from duto_medallion.base.tables import ColumnType
from duto_medallion.model.date_formats import EPOCHS, compile_format
from duto_medallion.model.locales import LocaleName
from duto_medallion.model.regex import portable
from duto_runtime import Settings, setting
from duto_runtime.sdk.settings import checked_by

MOST_DIGITS = 38

_SYNONYMS = {
    **dict.fromkeys(("string", "varchar"), "text"),
    **dict.fromkeys(("int", "bigint"), "integer"),
    "numeric": "decimal",
    "double": "float",
    "bool": "boolean",
    "datetime": "timestamp",
}
_TYPE = re.compile(r"([a-z]+)(?:\(([0-9]{1,3})(?:,([0-9]{1,3}))?\))?")


def _locale(value: Any) -> Any:
    spelled = str(value).replace("_", "-").lower()
    return next((name for name in get_args(LocaleName) if name.lower() == spelled), value)


def _type(text: str) -> str:
    match = _TYPE.fullmatch(text.lower().replace(" ", ""))
    name = match and _SYNONYMS.get(match[1], match[1])
    if not match or name not in get_args(ColumnType) or (match[2] and name != "decimal"):
        raise ValueError(tr("choose text, integer, decimal, decimal(p,s), float, boolean, date or timestamp"))
    if not match[2]:
        return str(name)
    precision, scale = int(match[2]), int(match[3] or 0)
    if not max(scale, 1) <= precision <= MOST_DIGITS or scale == MOST_DIGITS:
        raise ValueError(
            tr(
                "decimal(p,s) has 1 to {most_digits} digits in all, of which s follow the point",
                most_digits=MOST_DIGITS,
            )
        )
    return f"decimal({precision},{scale})"


def _format(text: str) -> str:
    if text not in EPOCHS:
        compile_format(text)
    return text


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _limit(value: Any) -> int | str:
    """A count, or a percentage as text."""
    match = re.fullmatch(r"([0-9]+(?:[.,][0-9]+)?(?:e-[0-9]{1,2})?) *(%?)", str(value).strip())
    if match and match[1].isdigit() and not match[2]:
        return int(match[1])
    percent = match and Decimal(match[1].replace(",", ".")) * (1 if match[2] else 100)
    if percent is None or percent > 100:
        raise ValueError(tr("give a number of rows like 10, a share like 5%, or a fraction like 0.05"))
    return f"{percent.normalize():f}%"


Locale = Annotated[LocaleName, BeforeValidator(_locale)]
MaxRejected = Annotated[int | str, BeforeValidator(_limit, json_schema_input_type=float | str)]
Constant = StrictBool | StrictInt | Annotated[float, Field(strict=True, allow_inf_nan=False)] | str


class Typing(Settings):
    type: Annotated[str, AfterValidator(_type)] = setting(
        "text", description=tr("What its values are; money is a decimal."), plain=True
    )
    locale: Locale | None = setting(None, description=tr("By default the task's."), example="en-US")
    format: Annotated[str, AfterValidator(_format)] | None = setting(
        None, description=tr("How a date or a timestamp is written."), example="%Y%m%d", plain=True, max_length=100
    )
    source: str | None = setting(None, alias="from", description=tr("The column to read, if its name differs."))

    @model_validator(mode="after")
    def _format_fits(self) -> Self:
        if self.format is not None and self.type not in ("date", "timestamp"):
            raise ValueError(tr("only a date or a timestamp has a `format`. For a number, set `locale`"))
        return self

    @property
    def kind(self) -> ColumnType:
        return cast(ColumnType, self.type.partition("(")[0])

    @property
    def digits(self) -> tuple[int, int] | None:
        """A decimal's precision and scale, if they are declared."""
        found = re.findall("[0-9]+", self.type)
        return (int(found[0]), int(found[1])) if found else None


def _in_full(value: Any) -> Any:
    """In `{a: decimal(10,2)}`, YAML ends the value at the comma."""
    if isinstance(value, str) and value.count("(") > value.count(")"):
        raise ValueError(tr('within braces, YAML needs quotes around a type with a comma: "decimal(10,2)"'))
    return {"type": value} if isinstance(value, str) else value


ColumnSpec = Annotated[Typing, BeforeValidator(_in_full, json_schema_input_type=str | Typing)]
_Values = Annotated[list[Constant], BeforeValidator(_listed), Field(min_length=1, max_length=1000)]


class Rule(Settings):
    """Only `not_null` rejects a null."""

    not_null: Annotated[list[str], BeforeValidator(_listed)] = setting([], description=tr("Columns that need a value."))
    check: str | None = setting(
        None, description=tr("A condition in SQL."), example="preco > 0", plain=True, max_length=10_000
    )
    among: dict[str, _Values] = setting(
        {}, alias="in", description=tr("For a column, the values that it may have."), example={"uf": ["SP", "RJ"]}
    )
    matches: dict[str, Annotated[str, Field(min_length=1, max_length=1000), checked_by(portable)]] = setting(
        {}, description=tr("For a column, a regular expression that all its text fits."), example={"cep": "[0-9]{8}"}
    )
    between: dict[str, tuple[Constant | None, Constant | None]] = setting(
        {}, description=tr("For a column, its least and its greatest value."), example={"nota": [0, 10]}
    )
    name: str | None = setting(None, description=tr("What a rejected row's reason calls the rule."), max_length=200)

    @model_validator(mode="before")
    @classmethod
    def _known(cls, value: Any) -> Any:
        if isinstance(value, dict) and "unique" in value:
            raise ValueError(tr("name the columns that must be unique in the task's `key`"))
        return value

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(map(bool, [self.not_null, self.check, self.among, self.matches, self.between])) != 1:
            raise ValueError(tr("a rule has exactly one of not_null, check, in, matches and between"))
        if (None, None) in self.between.values():
            raise ValueError(tr("`between` needs a least value, a greatest, or both"))
        return self
