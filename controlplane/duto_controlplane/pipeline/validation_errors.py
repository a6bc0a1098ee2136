"""Turns pydantic's validation errors into problems, each with a place, a cause and a fix."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from duto_controlplane.errors import Problem
from duto_controlplane.pipeline.names import SECRET_NAME
from duto_i18n import Text, edited, tr, trn
from duto_runtime.sdk.settings import Suffix, Unresolved
from duto_runtime.secrets.credentials import without_credentials

_SUFFIX_PATTERN = get_args(Suffix)[1].pattern
_TYPE_MESSAGES = {
    "missing": tr("Field required"),
    "extra_forbidden": tr("Extra inputs are not permitted"),
    "string_type": tr("must be text"),
    "bool_type": tr("must be a valid boolean"),
    "bool_parsing": tr("must be a valid boolean, unable to interpret input"),
    "int_type": tr("must be a valid integer"),
    "int_parsing": tr("must be a valid integer, unable to parse string as an integer"),
    "int_from_float": tr("must be a valid integer, got a number with a fractional part"),
    "float_type": tr("must be a valid number"),
    "float_parsing": tr("must be a valid number, unable to parse string as a number"),
    "finite_number": tr("must be a finite number"),
    "list_type": tr("must be a valid list"),
    "dict_type": tr("must be a valid dictionary"),
    "datetime_type": tr("must be a valid datetime"),
    "timezone_aware": tr("must have timezone info"),
}
"""The messages of the pydantic error types that have no parameters."""


def dotted_path(path: Iterable[str | int]) -> str:
    return ".".join(map(str, path))


def suggest_choice(wrong: str, names: Iterable[str]) -> str:
    """Returns the hint for an unknown name: the closest choice if one is close, or else all of them."""
    names = sorted(names)
    if closest := get_close_matches(wrong[:100].lower(), names, n=1):
        return tr("Did you mean {choice}?", choice=closest[0])
    return tr("Choose from: {names}", names=", ".join(names)) if names else tr("Remove it")


def explain_errors(
    error: ValidationError, model: type[BaseModel], node: int | None, *prefix: str | int
) -> Iterator[Problem]:
    """Yields one problem for each of pydantic's errors. None repeats the value, which may be a credential."""
    for details in error.errors():
        code, message, hint = _explain(details, model)
        path = dotted_path([*prefix, *(without_credentials(str(key)) for key in details["loc"])])
        yield Problem(code=code, node=node, path=path, message=without_credentials(message), hint=hint)


def error_message(error: Mapping[str, Any]) -> str:
    """Returns the message of one pydantic error. A common error gets a text from Duto's own catalogue."""
    kind, context = error["type"], error.get("ctx", {})
    if isinstance(context.get("error"), Text):  # A custom error keeps its text's id by passing it as context.
        return str(context["error"])
    if kind == "value_error" and "error" in context:
        return edited(str(context["error"]), _reword_pydantic)  # A validator may pass on a message of pydantic's.
    return (
        _TYPE_MESSAGES.get(kind)
        or _bound_message(kind, context)
        or _length_message(kind, context)
        or _allowed_values_message(kind, context)
        or _reword_pydantic(error["msg"])
    )


def secret_problem(name: str, path: str, secrets: Collection[str] | None, *, misplaced: bool) -> Problem | None:
    """Returns the problem with a `{secret: NAME}`, if it has one. If `secrets` is None, any secret may exist."""
    if misplaced:
        message = tr("Duto reads this itself, so it cannot be a secret")
        return Problem(code="invalid_setting", path=path, message=message, hint=tr("Write the value itself"))
    if not re.fullmatch(SECRET_NAME, name):
        hint = tr("Give the secret's name, of letters, digits, dots, hyphens and underscores, and not its value")
        return Problem(code="missing_secret", path=path, message=tr("this cannot be the name of a secret"), hint=hint)
    if secrets is not None and name not in secrets:
        message = tr('secret "{name}" does not exist', name=name)
        hint = tr("Create it with: duto secret set {name}", name=name)
        return Problem(code="missing_secret", path=path, message=message, hint=hint)
    return None


def plain_credential_warning(path: str, node: int | None = None) -> Problem:
    """Returns the warning for a credential that is written in plain text, and not as a secret."""
    return Problem(
        code="plain_credential",
        node=node,
        path=path,
        message=tr("this is in plain text, so it is stored unencrypted in the version, where every editor can read it"),
        hint=tr("Store it with `duto secret set NAME`, and write {{secret: NAME}}"),
    )


def _explain(error: ErrorDetails, model: type[BaseModel]) -> tuple[str, str, str]:
    """Returns the code, the message and the hint. The hint is usually the setting's own description."""
    kind, value, location = error["type"], error["input"], error["loc"]
    fields = _fields_at(model, location[:-1])
    field = fields.get(str(location[-1])) if location else None
    description = (field.description or "") if field else ""
    if kind == "missing":
        hint = description or tr("Set `{setting}`", setting=location[-1])
        return "required", tr("a required setting is missing or blank"), hint
    if kind == "extra_forbidden":
        return "unknown_setting", tr("there is no such setting"), suggest_choice(str(location[-1]), fields)
    if isinstance(value, Unresolved):
        return "invalid_setting", tr("only a text setting can be a secret"), tr("Write the value itself")
    if kind == "string_type" and isinstance(value, dict):
        hint = tr('Quote a template ("{{table}}"), or name a secret as {{secret: NAME}}')
        if "file" in value:
            hint = tr("Only the CLI reads `source: {{file: …}}`; send the API the text itself")
        return "invalid_setting", tr("must be text"), hint
    if kind in ("model_type", "dict_type"):
        names = _fields_at(model, location) if field or not location else {}
        hint = tr("Its settings are: {names}", names=", ".join(names)) if names else tr("Write it as {{name: value}}")
        return "invalid_setting", tr("must be a mapping of settings"), description or hint
    if kind == "int_type":
        hint = description or tr("Write digits alone, with no quotes or decimal point")
        return "invalid_setting", tr("must be an integer"), hint
    if kind == "list_type":
        return "invalid_setting", tr("must be a list, like [a, b]"), description or tr("Put it in square brackets")
    return "invalid_setting", error_message(error), description or tr("Correct the value")


def _bound_message(kind: str, context: Mapping[str, Any]) -> str | None:
    match kind, context:
        case "greater_than", {"gt": limit}:
            return tr("must be greater than {limit}", limit=_without_zero_fraction(limit))
        case "greater_than_equal", {"ge": limit}:
            return tr("must be greater than or equal to {limit}", limit=_without_zero_fraction(limit))
        case "less_than", {"lt": limit}:
            return tr("must be less than {limit}", limit=_without_zero_fraction(limit))
        case "less_than_equal", {"le": limit}:
            return tr("must be less than or equal to {limit}", limit=_without_zero_fraction(limit))
    return None


def _without_zero_fraction(limit: object) -> object:
    return int(limit) if isinstance(limit, float) and limit.is_integer() else limit


def _length_message(kind: str, context: Mapping[str, Any]) -> str | None:
    match kind, context:
        case "string_too_short", {"min_length": limit}:
            return trn("must have at least {count} character", "must have at least {count} characters", limit)
        case "string_too_long", {"max_length": limit}:
            return trn("must have at most {count} character", "must have at most {count} characters", limit)
        case "too_short", {"field_type": "List", "min_length": limit, "actual_length": int(length)}:
            return trn(
                "must have at least {count} item after validation, not {length}",
                "must have at least {count} items after validation, not {length}",
                limit,
                length=length,
            )
        case "too_long", {"field_type": "List", "max_length": limit, "actual_length": int(length)}:
            return trn(
                "must have at most {count} item after validation, not {length}",
                "must have at most {count} items after validation, not {length}",
                limit,
                length=length,
            )
    return None


def _allowed_values_message(kind: str, context: Mapping[str, Any]) -> str | None:
    match kind, context:
        case "string_pattern_mismatch", {"pattern": pattern} if pattern == _SUFFIX_PATTERN:
            return tr(
                "must have only lower-case letters, digits, hyphens and underscores, and begin with a letter or digit"
            )
        case "string_pattern_mismatch", {"pattern": pattern}:
            return tr("must match pattern '{pattern}'", pattern=pattern)
        case "literal_error" | "enum", {"expected": expected}:
            # pydantic gives the values only as one string, like `'a', 'b' or 'c'`.
            others, _, last = expected.rpartition(" or ")
            if others:
                return tr("must be {values} or {last_value}", values=others, last_value=last)
            return tr("must be {value}", value=last)
    return None


def _reword_pydantic(message: str) -> str:
    """Drops the subject of a pydantic message that has no template here, since "Input" is a kind of node in Duto."""
    message = re.sub(r"^(Input|String|List) should", "must", message.removeprefix("Value error, "))
    return message.replace("a valid string", "text")  # verbatim


def _fields_at(model: type[BaseModel], path: Iterable[str | int]) -> dict[str, Any]:
    """Returns the fields of the nested model at `path`, by the names that users write."""
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    for key in path:
        if key in fields:
            nested = _models_in(fields[str(key)].annotation)
            fields = {field.alias or name: field for each in nested for name, field in each.model_fields.items()}
    return fields


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
