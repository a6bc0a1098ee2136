"""Fills in a text's fields, like `{key}`, from a message."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any

import msgspec

from duto_i18n import tr
from duto_runtime.sdk.errors import Rejected
from duto_runtime.sdk.message import Message
from duto_runtime.sdk.settings import checked_by

_TOKEN = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")
_FIELD = re.compile(r"schema|table|topic|date|key|value(\.[^.]+)+|header\..+")
_HEADERS = {"schema": "duto-schema", "table": "duto-table"}
_decode = msgspec.json.Decoder(float_hook=Decimal).decode


class Template:
    """A text with the fields `{schema}`, `{table}`, `{topic}`, `{date}`, `{key}`, `{value.a.b}` and `{header.x}`.

    `{{` and `}}` are literal braces. `literals` holds the text around `fields`, so it has one more item.
    """

    def __init__(self, text: str) -> None:
        self.literals = [""]
        self.fields: list[str] = []
        position = 0
        for token in _TOKEN.finditer(text):
            self.literals[-1] += text[position : token.start()]
            position = token.end()
            if token[0] in ("{{", "}}"):
                self.literals[-1] += token[0][0]
            elif token[1] is not None and _FIELD.fullmatch(token[1]):
                self.fields.append(token[1])
                self.literals.append("")
            else:
                raise ValueError(
                    tr(
                        "{field} is not a template field. Use {{schema}}, {{table}}, {{topic}}, {{date}}, {{key}}, "
                        "{{value.a.b}} or {{header.x}}, or double a brace to keep it",
                        field=token[0],
                    )
                )
        self.literals[-1] += text[position:]

    def render(self, message: Message, escape: Callable[[str], str] = str) -> str:
        """Fills in the fields, each through `escape`. Raises `Rejected` when the message lacks one."""
        text = self.literals[0]
        for name, literal in zip(self.fields, self.literals[1:], strict=True):
            text += escape(field_text(message, name)) + literal
        return text


def field_text(message: Message, name: str) -> str:
    """Returns one template field of a message as text. `date` is the day in UTC on which the broker appended it."""
    try:
        value = _field_value(message, name)
        if isinstance(value, bytes):
            return value.decode()
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise Rejected(tr("{{{field}}} cannot be read from the message: {error}", field=name, error=error)) from None
    if value is None:
        raise Rejected(tr("the message has no {{{field}}}", field=name))
    if isinstance(value, dict | list):
        raise Rejected(tr("{{{field}}} is a JSON object or array, where one value is needed", field=name))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _field_value(message: Message, name: str) -> Any:
    if name == "topic":
        return message.topic
    if name == "key":
        return message.key
    if name == "date":
        return datetime.fromtimestamp(message.timestamp // 1000, UTC).date()
    kind, _, path = name.partition(".")
    if kind != "value":
        header = _HEADERS.get(kind, path)
        exact = message.header(header)
        return message.header(header.lower()) if exact is None else exact
    value = None if message.value is None else _decode(message.value)
    for step in path.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value


TemplateText = Annotated[str, checked_by(Template)]
"""The type of a setting that holds a template."""
