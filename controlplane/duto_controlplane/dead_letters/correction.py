"""An edit to a dead letter's message."""

import hashlib
from base64 import b64decode
from collections.abc import Sequence
from typing import Annotated, Self

import msgspec
from msgspec.structs import replace
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, model_validator

from duto_controlplane.errors import PreconditionFailed, TooLarge
from duto_i18n import tr
from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.sdk.message import MAX_RECORD_BYTES, record_size


def _unicode(text: str) -> str:
    try:
        text.encode()
    except UnicodeError:
        raise ValueError(tr("it holds half of a surrogate pair. Send such bytes as base64")) from None
    return text


def _base64(text: str) -> str:
    try:
        b64decode(text, validate=True)
    except ValueError:
        raise ValueError(tr("it is not base64")) from None
    return text


_Text = Annotated[str, AfterValidator(_unicode)]
_Base64 = Annotated[str, AfterValidator(_base64)]
_HeaderName = Annotated[str, StringConstraints(pattern=r"^[^\x00]+$", max_length=255)]


def etag(letter: DeadLetter) -> str:
    """It changes when the letter is corrected or rejected again."""
    content = msgspec.msgpack.encode((letter.key, letter.value, letter.headers, letter.rejected_at))
    return f'"{hashlib.sha256(content).hexdigest()[:20]}"'


class Correction(BaseModel):
    """What is left out stays as it is. A null key or value is a null one, and a null header is removed."""

    model_config = ConfigDict(extra="forbid")

    key: _Text | None = None
    value: _Text | None = Field(
        None, description=tr("The whole value as text, as it is listed; JSON goes in a string.")
    )
    headers: dict[_HeaderName, _Text | None] = {}
    key_base64: _Base64 | None = None
    value_base64: _Base64 | None = None
    headers_base64: dict[_HeaderName, _Base64] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        for part in ("key", "value"):
            if getattr(self, part) is not None and getattr(self, f"{part}_base64") is not None:
                raise ValueError(tr("give {part} or {part}_base64, and not both", part=part))
        if not self.parts():
            raise ValueError(tr("it changes nothing. Give key, value or headers"))
        return self

    def parts(self) -> list[str]:
        """Those that it sets."""
        given = [p for p in ("key", "value") if p in self.model_fields_set or getattr(self, f"{p}_base64") is not None]
        return [*given, "headers"] if self.headers or self.headers_base64 else given

    def require_unchanged(self, letter: DeadLetter, expected: Sequence[str] | None, actor: str) -> None:
        """`expected` are the ETags of `If-Match`. Without any, it only must not replace another person's correction."""
        if expected is None:
            changed = any(letter.corrected_by.get(part, actor) != actor for part in self._replaces())
        else:
            changed = not {etag(letter).strip('"'), "*"}.intersection(tag.strip('"') for tag in expected)
        if changed:
            who = ", ".join(sorted(set(letter.corrected_by.values())))
            raise PreconditionFailed(
                f"the letter has been {f'corrected by {who}' if who else 'rejected again'} meanwhile. Read it again, "
                "and redo your edit with its etag in If-Match, or in --if-match",
                code="letter_changed",
            )

    def _replaces(self) -> list[str]:
        headers = (tr("header {name}", name=name) for name in self.headers | self.headers_base64)
        return [*(part for part in self.parts() if part != "headers"), *headers]

    def applied(self, letter: DeadLetter, actor: str) -> DeadLetter:
        """It may now be about another row, so a redrive judges it afresh."""
        parts = self.parts()
        key = _bytes(self.key, self.key_base64) if "key" in parts else letter.key
        value = _bytes(self.value, self.value_base64) if "value" in parts else letter.value
        named = {
            name: _bytes(self.headers.get(name), self.headers_base64.get(name))
            for name in self.headers | self.headers_base64
        }
        headers = [header for header in letter.headers if header[0] not in named]
        headers += [(name, content) for name, content in named.items() if content is not None]
        if (size := record_size(key, value, headers)) > MAX_RECORD_BYTES:
            raise TooLarge(
                tr(
                    "key, value and headers would have {size:,} bytes, and the limit is {max_record_bytes:,}",
                    size=size,
                    max_record_bytes=MAX_RECORD_BYTES,
                )
            )
        by = letter.corrected_by | dict.fromkeys(self._replaces(), actor)
        return replace(letter, key=key, value=value, headers=headers, corrected=True, corrected_by=by, skip=None)


def _bytes(text: str | None, encoded: str | None) -> bytes | None:
    if encoded is not None:
        return b64decode(encoded)
    return None if text is None else text.encode()
