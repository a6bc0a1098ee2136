"""Refuses a placeholder in braces that nothing would fill in, and that would therefore be sent as it is written."""

import re
from typing import Any

from pydantic import AfterValidator, ValidationInfo

from duto_i18n import join, tr

DRAFT = {"draft": True}
"""The validation context for a draft. Published versions are not checked, so that they keep running as before."""

_GUID = r"[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-"
_NAME = r"[^\W\d][\w.+-]*"
_FIELD = re.compile(
    r"\{(?!" + _GUID + ")" + _NAME + r"(:[^{}%]*%[^{}]*)?\}|\{\{ +" + _NAME + r" +\}\}|\{ *tick\b[^{}]*\}"
)
"""Matches `{last_tick}`, `{day:%Y}`, `{{ ds }}` or `{ tick }`, but neither JSON nor GraphQL's `{ id }`."""


def fields_in(text: str) -> list[str]:
    return [match[0] for match in _FIELD.finditer(text)]


def only_fields(*known: str, fix: str) -> AfterValidator:
    """Makes an `Annotated` validator that refuses, in a draft, any field in braces except the `known` ones.

    It checks a text, or an object of texts. `fix` is the sentence that ends the error.
    """

    def check(value: Any, info: ValidationInfo) -> Any:
        if info.context != DRAFT:
            return value
        unknown = [field for field in fields_in(str(value)) if field not in known]
        if not unknown:
            return value
        field = unknown[0][:100]
        if known:
            problem = tr(
                "{field} would be sent as it is, since this setting takes only {fields}",
                field=field,
                fields=", ".join(known),
            )
        else:
            problem = tr("{field} would be sent as it is, since this setting takes no field", field=field)
        raise ValueError(join(". ", [problem, fix]))

    return AfterValidator(check)


IN_URL = tr("Write the value itself, or %7B and %7D for literal braces")
IN_TEXT = tr("Write the value itself, or put a space after a literal brace")
NO_FIELDS = only_fields(fix=tr("Write the value itself"))
NO_FIELDS_IN_FOLDER = only_fields(fix=tr("Fields belong in `path`"))
