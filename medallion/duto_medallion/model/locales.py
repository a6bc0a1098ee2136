"""Lists how each locale writes numbers, dates and booleans."""

from typing import Literal, NamedTuple

LocaleName = Literal["pt-BR", "pt-PT", "en-US", "en-GB", "es-ES", "de-DE"]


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
