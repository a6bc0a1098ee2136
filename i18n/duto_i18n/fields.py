"""Lets a pydantic model hold a text with its id. A field of type `str` would keep only the English."""

from typing import Annotated, Any

from pydantic import ValidatorFunctionWrapHandler, WrapValidator

from duto_i18n import Text


def _keep(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    return value if isinstance(value, Text) else validate(value)


Translatable = Annotated[str, WrapValidator(_keep)]
