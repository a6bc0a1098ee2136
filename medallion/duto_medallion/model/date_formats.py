"""Compiles a date's `format` to a regular expression."""

import re
from typing import NamedTuple

from duto_i18n import tr

_FIELD_WIDTHS = {"Y": 4, "y": 2, "m": 2, "d": 2, "H": 2, "M": 2, "S": 2, "f": 6}
_DIRECTIVES = {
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


class CompiledFormat(NamedTuple):
    pattern: str
    fields: tuple[str, ...]
    """The `strftime` letter of each of the pattern's groups."""


def compile_format(text: str) -> CompiledFormat:
    """Compiles a format that is written like `%d/%m/%Y` or like `DD/MM/YYYY`."""
    tokens = re.findall(r"%.?|[^%]", text if "%" in text else _to_directives(text), re.DOTALL)
    fields = [token[1:] for token in tokens if token[0] == "%"]
    has_unknown_field = bool(set(fields) - set(_FIELD_WIDTHS))
    has_repeated_field = len({*fields}) < len(fields)
    has_month_and_one_year = "m" in fields and ("Y" in fields) != ("y" in fields)
    if has_unknown_field or has_repeated_field or not has_month_and_one_year:
        raise ValueError(
            tr(
                "a format has a year and a month, and each of %Y %y %m %d %H %M %S %f at most once, like "
                "%d/%m/%Y; or it is one of {epochs}",
                epochs=", ".join(EPOCHS),
            )
        )
    padded = ["", *tokens, ""]
    return CompiledFormat("".join(_token_pattern(*padded[at : at + 3]) for at in range(len(tokens))), tuple(fields))


def _to_directives(text: str) -> str:
    """Rewrites `DD/MM/YYYY` as `%d/%m/%Y`. After an hour `mm` is the minute, and elsewhere it is the month."""
    text = re.sub(r"(hh(?:24)?\W?)mm", r"\1mi", text, flags=re.IGNORECASE)
    directives = _DIRECTIVES | {"mm": "%m"}
    return re.sub("|".join(directives), lambda match: directives[match[0].lower()], text, flags=re.IGNORECASE)


def _token_pattern(before: str, token: str, after: str) -> str:
    """Returns a token's pattern. A field may omit its leading zero only if text separates it from other fields."""
    if token[0] != "%":
        return _SPECIAL.sub(r"\\\1", token)
    width = _FIELD_WIDTHS[token[1]]
    touches_a_field = "%" in (before[:1], after[:1])
    has_fixed_width = token[1] in "YyMS" or (token[1] != "f" and touches_a_field)
    return f"([0-9]{{{width}}})" if has_fixed_width else f"([0-9]{{1,{width}}})"
