"""Resolves references to secrets in settings, and keeps their values out of texts."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pydantic import BaseModel

from duto_i18n import edited
from duto_runtime.secrets.credentials import masked, parts_of, plain_text_credentials
from duto_runtime.secrets.encodings import SHORTEST, Form, find, forms_of

SettingPath = tuple[str | int, ...]


def replace_secrets(value: Any, lookup: Callable[[str, SettingPath], Any], path: SettingPath = ()) -> Any:
    """Returns a copy of `value` with each `{secret: NAME}` replaced by `lookup(NAME, path)`."""
    if isinstance(value, dict):
        if value.keys() == {"secret"} and isinstance(value["secret"], str):
            return lookup(value["secret"], path)
        return {key: replace_secrets(item, lookup, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [replace_secrets(item, lookup, (*path, index)) for index, item in enumerate(value)]
    return value


def secret_references(config: Any) -> dict[SettingPath, str]:
    """Returns the name of the secret at each path that refers to one."""
    references: dict[SettingPath, str] = {}
    replace_secrets(config, lambda name, path: references.setdefault(path, name))
    return references


def flagged(settings: BaseModel, flag: str, path: SettingPath = ()) -> Iterator[tuple[SettingPath, Any]]:
    """Yields the path and value of each setting, at any depth, that has this flag: `secret` or `plain`."""
    for name, field in type(settings).model_fields.items():
        value, here = getattr(settings, name), (*path, field.alias or name)
        if isinstance(field.json_schema_extra, dict) and field.json_schema_extra.get(f"x-{flag}"):
            yield here, value
        elif isinstance(value, BaseModel):
            yield from flagged(value, flag, here)
        elif isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if isinstance(item, BaseModel):
                    yield from flagged(item, flag, (*here, key))


class Redactor:
    """Redacts known secrets and their parts, such as a password or a field of JSON, in their usual encodings."""

    def __init__(self) -> None:
        self._forms: frozenset[Form] = frozenset()

    def add(self, secrets: Iterable[str]) -> None:
        parts = {part for secret in secrets for part in parts_of(secret) if len(part.strip()) >= SHORTEST}
        self._forms |= {form for part in parts for form in forms_of(part)}

    def add_plain_text(self, settings: Any, checked: BaseModel | None) -> None:
        """Adds the credentials that are in plain text in `settings`, or in their validated model, `checked`."""
        self.add(plain_text_credentials(settings))
        self.add(value for _, value in (flagged(checked, "secret") if checked else ()) if isinstance(value, str))

    def __call__(self, text: str) -> str:
        return edited(text, self._in_text)

    def _in_text(self, text: str) -> str:
        content = text.encode(errors="surrogatepass")
        return text if (redacted := self.in_bytes(content)) is content else redacted.decode(errors="replace")

    def in_bytes(self, content: bytes) -> bytes:
        spans = find(self._forms, content) if self._forms else []
        return masked(content, spans, b"***") if spans else content
