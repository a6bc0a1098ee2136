"""Texts with fields that are filled in from a message."""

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
    """Fields are `{schema}`, `{table}`, `{topic}`, `{date}`, `{key}`, `{value.a.b}` and `{header.x}`.

    `{{` and `}}` are braces. `literals` holds the text around `fields`, so it is one longer.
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
                    f"{token[0]} is no template field. Use {{schema}}, {{table}}, {{topic}}, {{date}}, {{key}}, "
                    "{value.a.b} or {header.x}, or double a brace to keep it"
                )
        self.literals[-1] += text[position:]

    def render(self, message: Message, escape: Callable[[str], str] = str) -> str:
        """Fill in the fields, each through `escape`. Raises `Rejected` when the message lacks one."""
        text = self.literals[0]
        for name, literal in zip(self.fields, self.literals[1:], strict=True):
            text += escape(field_text(message, name)) + literal
        return text


def field_text(message: Message, name: str) -> str:
    """One template field of a message, as text. `date` is the day in UTC on which the broker took it."""
    try:
        found = _find(message, name)
        if isinstance(found, bytes):
            return found.decode()
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise Rejected(tr("{{{name}}} cannot be read from the message: {error}", name=name, error=error)) from None
    if found is None:
        raise Rejected(tr("the message has no {{{name}}}", name=name))
    if isinstance(found, dict | list):
        raise Rejected(tr("{{{name}}} is a JSON object or array, where one value is needed", name=name))
    return str(found).lower() if isinstance(found, bool) else str(found)


def _find(message: Message, name: str) -> Any:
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
    found = None if message.value is None else _decode(message.value)
    for step in path.split("."):
        found = found.get(step) if isinstance(found, dict) else None
    return found


TemplateText = Annotated[str, checked_by(Template)]
"""The type of a setting that holds a template."""
