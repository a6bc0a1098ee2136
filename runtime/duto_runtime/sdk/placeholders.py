"""Refusing a field in braces that nothing would fill in, and that would therefore be sent as it is written."""

import re
from typing import Any

from pydantic import AfterValidator, ValidationInfo

from duto_i18n import tr

DRAFT = {"draft": True}
"""The context for validating a document that may yet be published. What is published already runs as it always has."""

_GUID = r"[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-"
_NAME = r"[^\W\d][\w.+-]*"
_FIELD = re.compile(
    r"\{(?!" + _GUID + ")" + _NAME + r"(:[^{}%]*%[^{}]*)?\}|\{\{ +" + _NAME + r" +\}\}|\{ *tick\b[^{}]*\}"
)
"""Like `{last_tick}`, `{day:%Y}`, `{{ ds }}` or `{ tick }`. Neither JSON nor GraphQL's `{ id }` is one."""


def fields_in(text: str) -> list[str]:
    return [found[0] for found in _FIELD.finditer(text)]


def only_fields(*known: str, fix: str) -> AfterValidator:
    """For `Annotated`, on a text or an object of texts: a draft may have no field in it but the `known` ones."""

    def check(value: Any, info: ValidationInfo) -> Any:
        if info.context == DRAFT and (unknown := [field for field in fields_in(str(value)) if field not in known]):
            takes = tr("only {known}", known=", ".join(known)) if known else tr("no field")
            raise ValueError(f"{unknown[0][:100]} would be sent as it is, since this setting takes {takes}. {fix}")
        return value

    return AfterValidator(check)


IN_URL = tr("Write the value itself, or %7B and %7D for braces that are meant")
IN_TEXT = tr("Write the value itself, or put a space after a brace that is meant")
NO_FIELDS = only_fields(fix=tr("Write the value itself"))
NO_FIELDS_IN_FOLDER = only_fields(fix=tr("Fields belong in `path`"))
