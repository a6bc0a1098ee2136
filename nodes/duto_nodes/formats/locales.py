"""Lists how each locale writes numbers, dates and booleans."""

from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import BeforeValidator

LocaleName = Literal["pt-BR", "pt-PT", "en-US", "en-GB", "es-ES", "de-DE"]


def _parse_locale(value: Any) -> Any:
    spelled = str(value).replace("_", "-").lower()
    return next((name for name in get_args(LocaleName) if name.lower() == spelled), value)


Locale = Annotated[LocaleName, BeforeValidator(_parse_locale)]
"""The type of a setting that holds a locale, in any letter case."""


class Conventions(NamedTuple):
    """Describes how one locale writes values."""

    point: str
    groups: str
    """The characters that may separate thousands."""
    currency: str
    """A regular expression for the currency symbol."""
    order: Literal["dmy", "mdy"] | None
    """The order of day, month and year in a date that does not begin with its year."""
    yes: tuple[str, ...] = ()
    no: tuple[str, ...] = ()


_PORTUGUESE = ("sim", "s", "verdadeiro", "v"), ("não", "nao", "falso")

CONVENTIONS: dict[LocaleName | None, Conventions] = {
    None: Conventions(".", "", "", None),
    "pt-BR": Conventions(",", ".", "R[$]", "dmy", *_PORTUGUESE),
    "pt-PT": Conventions(",", ". \u00a0\u202f", "€", "dmy", *_PORTUGUESE),
    "en-US": Conventions(".", ",", "(US)?[$]", "mdy"),
    "en-GB": Conventions(".", ",", "£", "dmy"),
    "es-ES": Conventions(",", ".", "€", "dmy", ("sí", "si", "s", "verdadero", "v"), ("falso",)),
    "de-DE": Conventions(",", ".", "€", "dmy", ("ja", "j", "wahr"), ("nein", "falsch")),
}
