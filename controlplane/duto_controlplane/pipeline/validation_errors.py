"""Saying what pydantic found in the user's terms."""

import re
from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from duto_controlplane.errors import Problem
from duto_controlplane.pipeline.names import SECRET_NAME
from duto_i18n import tr
from duto_runtime.sdk.settings import Suffix, Unresolved
from duto_runtime.secrets.credentials import without_credentials

_SUFFIX_PATTERN = tr("match pattern '{pattern}'", pattern=get_args(Suffix)[1].pattern)
_SUFFIX_RULE = tr("have only lower-case letters, digits, hyphens and underscores, and begin with a letter or digit")


def dotted(path: Iterable[str | int]) -> str:
    return ".".join(map(str, path))


def choices(wrong: str, known: Iterable[str]) -> str:
    known = sorted(known)
    if close := get_close_matches(wrong[:100].lower(), known, n=1):
        return f"Did you mean {close[0]}?"
    return tr("Choose from: {known}", known=", ".join(known)) if known else tr("Remove it")


def reworded(message: str) -> str:
    """Pydantic's message without its subject, since "Input" means a kind of node here."""
    message = message.removeprefix("Value error, ").replace(_SUFFIX_PATTERN, _SUFFIX_RULE)
    return re.sub(r"^(Input|String|List) should", "must", message).replace(tr("a valid string"), "text")


def explain(error: ValidationError, model: type[BaseModel], node: int | None, *prefix: str | int) -> Iterator[Problem]:
    """One problem for each error. None repeats the value, which may be a credential."""
    for each in error.errors():
        code, message, hint = _words(each, model)
        path = dotted([*prefix, *(without_credentials(str(step)) for step in each["loc"])])
        yield Problem(code=code, node=node, path=path, message=without_credentials(message), hint=hint)


def secret_problem(name: str, path: str, known: Collection[str] | None, *, misplaced: bool) -> Problem | None:
    """What is wrong with a `{secret: NAME}`. Without `known`, any may exist."""
    if misplaced:
        message = tr("Duto reads this itself, so it cannot be a secret")
        return Problem(code="invalid_setting", path=path, message=message, hint=tr("Write it out"))
    if not re.fullmatch(SECRET_NAME, name):
        hint = tr("Give the secret's name, of letters, digits, dots, hyphens and underscores, and not its value")
        return Problem(code="missing_secret", path=path, message=tr("this cannot be the name of a secret"), hint=hint)
    if known is not None and name not in known:
        hint = tr("Create it with: duto secret set {name}", name=name)
        return Problem(
            code="missing_secret", path=path, message=tr('secret "{name}" does not exist', name=name), hint=hint
        )
    return None


def written_out(path: str, node: int | None = None) -> Problem:
    """The warning for a credential that is not a secret."""
    return Problem(
        code="plain_credential",
        node=node,
        path=path,
        message=tr("this is written out, so it is stored unencrypted in the version, where every editor can read it"),
        hint=tr("Store it with `duto secret set NAME`, and write {{secret: NAME}}"),
    )


def _words(error: ErrorDetails, model: type[BaseModel]) -> tuple[str, str, str]:
    kind, value, place = error["type"], error["input"], error["loc"]
    fields = _fields(model, place[:-1])
    field = fields.get(str(place[-1])) if place else None
    about = (field.description or "") if field else ""
    if kind == "missing":
        return "required", tr("a required setting is missing or blank"), about or f"Set `{place[-1]}`"
    if kind == "extra_forbidden":
        return "unknown_setting", tr("there is no such setting"), choices(str(place[-1]), fields)
    if isinstance(value, Unresolved):
        return "invalid_setting", tr("only a text setting can be a secret"), tr("Write the value itself")
    if kind == "string_type" and isinstance(value, dict):
        hint = tr('Quote a template ("{{table}}"), or name a secret as {{secret: NAME}}')
        if "file" in value:
            hint = tr("Only the CLI reads `source: {{file: …}}`; send the API the text itself")
        return "invalid_setting", tr("must be text"), hint
    if kind in ("model_type", "dict_type"):
        inner = _fields(model, place) if field or not place else {}
        hint = about or (
            tr("Its settings are: {inner}", inner=", ".join(inner)) if inner else tr("Write it as {{name: value}}")
        )
        return "invalid_setting", tr("must be a mapping of settings"), hint
    if kind == "int_type":
        return (
            "invalid_setting",
            tr("must be an integer"),
            about or tr("Write digits alone, with no quotes or decimal point"),
        )
    if kind == "list_type":
        return "invalid_setting", tr("must be a list, like [a, b]"), about or tr("Put it in square brackets")
    return "invalid_setting", reworded(error["msg"]), about or tr("Correct the value")


def _fields(model: type[BaseModel], path: Iterable[str | int]) -> dict[str, Any]:
    """The fields of the model that stands at `path`, by the names that users write."""
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    for step in path:
        if step in fields:
            nested = _models(fields[str(step)].annotation)
            fields = {field.alias or name: field for each in nested for name, field in each.model_fields.items()}
    return fields


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models(argument)
