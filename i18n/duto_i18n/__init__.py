"""Gives every text that a user reads an id and parameters, so that it can be translated.

    raise Misconfigured(tr("the table {table} does not exist", table=name))

The id is the English template, as in GNU gettext, and `locale/duto.pot` lists them all. A `Text` is a string that reads
as English. It is translated only when it is shown, because one error may have readers in several languages.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from gettext import NullTranslations
from string import Formatter
from typing import Any, Self

Parameter = str | int | float

NUMBER_FORMAT = re.compile(r",?(\.\d)?[fg%]?")
"""The only formats that a template may give a parameter, as in `{count:,}` and `{seconds:.0f}`."""


class Text(str):
    """An English text that remembers its id and parameters. String operations, such as `+`, return a plain string."""

    id: str
    """Empty for the result of `join`, whose parameters are its parts in order."""
    plural: str | None
    parameters: Mapping[str, Parameter]

    def __new__(cls, english: str, id: str, parameters: Mapping[str, Parameter], plural: str | None = None) -> Self:
        text = super().__new__(cls, english)
        text.id, text.parameters, text.plural = id, parameters, plural
        return text

    def __str__(self) -> str:
        """Returns itself, so that `str(error)` keeps the id of the text that the error was raised with."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Text, (plain(self), self.id, self.parameters, self.plural)


def tr(id: str, /, **parameters: object) -> str:
    """Marks a text for translation, and fills in its parameters. `id` must be a literal, with other braces doubled."""
    return _fill(id, None, parameters)


def trn(singular: str, plural: str, count: int, /, **parameters: object) -> str:
    """Works like `tr`, for a text whose words depend on the parameter `count`."""
    return _fill(singular, plural, {"count": count, **parameters})


def join(separator: str, parts: Iterable[object]) -> str:
    """Works like `str.join`, but each part keeps its id."""
    pieces = [piece for part in parts for piece in (separator, str(part))][1:]
    return _fill("", None, {str(index): piece for index, piece in enumerate(pieces)})


def plain(text: str) -> str:
    """Drops the id. msgspec and PyYAML refuse a subclass of `str`, so use this to store a text, or as an `enc_hook`."""
    return str.__str__(text)


def edited(text: str, edit: Callable[[str], str]) -> str:
    """Returns `edit(text)`. The id stays only if editing each parameter gives that same result.

    So a secret that an edit blanks never survives in a parameter.
    """
    if (whole := edit(text)) == text:
        return text
    if isinstance(text, Text):
        parameters = {
            name: edited(each, edit) if isinstance(each, str) else each for name, each in text.parameters.items()
        }
        if (filled := _fill(text.id, text.plural, parameters)) == whole:
            return filled
    return whole


def translate(text: str, translations: NullTranslations) -> str:
    """Returns the text in another language. A plain string, such as a driver's error, stays as it is."""
    if not isinstance(text, Text):
        return text
    if not text.id:
        return "".join(translate(str(part), translations) for part in text.parameters.values())
    if text.plural is None:
        template = translations.gettext(text.id)
    else:
        template = translations.ngettext(text.id, text.plural, int(text.parameters.get("count", 0)))
    return _Template(lambda part: translate(part, translations)).vformat(template, (), text.parameters)


def _fill(id: str, plural: str | None, given: Mapping[str, object]) -> Text:
    # Only texts and numbers are kept, since an exception would keep its traceback alive.
    parameters = {name: each if isinstance(each, int | float) else str(each) for name, each in given.items()}
    if not id:
        return Text("".join(map(str, parameters.values())), id, parameters)
    template = id if plural is None or parameters.get("count") == 1 else plural
    return Text(_ENGLISH.vformat(template, (), parameters), id, parameters, plural)


class _Template(Formatter):
    """Fills in names and numbers alone. An id may come from a process that runs users' code, so it gets no more."""

    def __init__(self, convert: Callable[[str], str]) -> None:
        self._convert = convert

    def get_field(self, field_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, str]:
        return kwargs.get(field_name, ""), field_name

    def format_field(self, value: Any, format_spec: str) -> str:
        is_number = isinstance(value, int | float) and NUMBER_FORMAT.fullmatch(format_spec)
        return self._convert(format(value, format_spec) if is_number else str(value))


_ENGLISH = _Template(str)


def any_of(choices: Iterable[object]) -> str:
    """Lists alternatives in a message, like `a or b or c`."""
    return _pair_up(list(map(str, choices)), lambda left, right: tr("{left} or {right}", left=left, right=right))


def all_of(items: Iterable[object]) -> str:
    """Lists items in a message, like `a and b and c`."""
    return _pair_up(list(map(str, items)), lambda left, right: tr("{left} and {right}", left=left, right=right))


def _pair_up(items: list[str], pair: Callable[[str, str], str]) -> str:
    """Combines one or more items in halves, so that the texts of a long list are not deeply nested."""
    half = len(items) // 2
    return pair(_pair_up(items[:half], pair), _pair_up(items[half:], pair)) if half else items[0]
