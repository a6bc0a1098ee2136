"""A date's `format`, as a regular expression."""

import re
from typing import NamedTuple

from duto_i18n import tr

_FIELDS = {"Y": 4, "y": 2, "m": 2, "d": 2, "H": 2, "M": 2, "S": 2, "f": 6}
_LETTERS = {
    "yyyy": "%Y",
    "aaaa": "%Y",
    "yy": "%y",
    "aa": "%y",
    "dd": "%d",
    "hh24": "%H",
    "hh": "%H",
    "mi": "%M",
    "ss": "%S",
}
_SPECIAL = re.compile(r"([.^$*+?()\[\]{}|\\])")

EPOCHS = {"epoch": 1_000_000, "epoch_ms": 1_000, "epoch_us": 1}
"""The formats that count from 1970, each with the microseconds in its unit."""


class Format(NamedTuple):
    pattern: str
    fields: tuple[str, ...]
    """The `strftime` letter of each of the pattern's groups."""


def compile_format(text: str) -> Format:
    """Takes `%d/%m/%Y` or `DD/MM/YYYY`."""
    tokens = re.findall(r"%.?|[^%]", text if "%" in text else _directives(text), re.DOTALL)
    fields = [token[1:] for token in tokens if token[0] == "%"]
    if (
        set(fields) - set(_FIELDS)
        or len({*fields}) < len(fields)
        or "m" not in fields
        or ("Y" in fields) == ("y" in fields)
    ):
        raise ValueError(
            tr(
                "a format has a year and a month, and each of %Y %y %m %d %H %M %S %f at most once, like "
                "%d/%m/%Y; or it is one of {epochs}",
                epochs=", ".join(EPOCHS),
            )
        )
    padded = ["", *tokens, ""]
    return Format("".join(_piece(*padded[at : at + 3]) for at in range(len(tokens))), tuple(fields))


def _directives(text: str) -> str:
    """`mm` is the minute after an hour, and otherwise the month."""
    text = re.sub(r"(hh(?:24)?\W?)mm", r"\1mi", text, flags=re.IGNORECASE)
    letters = _LETTERS | {"mm": "%m"}
    return re.sub("|".join(letters), lambda match: letters[match[0].lower()], text, flags=re.IGNORECASE)


def _piece(before: str, token: str, after: str) -> str:
    """A field may lack its leading zero only where text parts it from its neighbours."""
    if token[0] != "%":
        return _SPECIAL.sub(r"\\\1", token)
    width = _FIELDS[token[1]]
    fixed = token[1] in "YyMS" or (token[1] != "f" and "%" in (before[:1], after[:1]))
    return f"([0-9]{{{width}}})" if fixed else f"([0-9]{{1,{width}}})"
