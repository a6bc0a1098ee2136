"""Applies an operator's correction to the message of a dead letter."""

import hashlib
from base64 import b64decode
from collections.abc import Sequence
from typing import Annotated, Self

import msgspec
from msgspec.structs import replace
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, model_validator

from duto_controlplane.errors import PreconditionFailed, TooLarge
from duto_i18n import join, tr
from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.sdk.message import MAX_RECORD_BYTES, record_size


def _require_unicode(text: str) -> str:
    try:
        text.encode()
    except UnicodeError:
        raise ValueError(tr("it holds half of a surrogate pair. Send such bytes as base64")) from None
    return text


def _require_base64(text: str) -> str:
    try:
        b64decode(text, validate=True)
    except ValueError:
        raise ValueError(tr("it is not base64")) from None
    return text


_Text = Annotated[str, AfterValidator(_require_unicode)]
_Base64 = Annotated[str, AfterValidator(_require_base64)]
_HeaderName = Annotated[str, StringConstraints(pattern=r"^[^\x00]+$", max_length=255)]


def etag(dead_letter: DeadLetter) -> str:
    """Returns the dead letter's ETag, which changes when it is corrected or rejected again."""
    content = msgspec.msgpack.encode((dead_letter.key, dead_letter.value, dead_letter.headers, dead_letter.rejected_at))
    return f'"{hashlib.sha256(content).hexdigest()[:20]}"'


class Correction(BaseModel):
    """An edit to a dead letter's message.

    Parts that are left out stay as they are. A null key or value sets it to null, and a null header is removed.
    """

    model_config = ConfigDict(extra="forbid")

    key: _Text | None = None
    value: _Text | None = Field(
        None, description=tr("The whole value as text, as it is listed. Put JSON inside a string.")
    )
    headers: dict[_HeaderName, _Text | None] = {}
    key_base64: _Base64 | None = None
    value_base64: _Base64 | None = None
    headers_base64: dict[_HeaderName, _Base64] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        for part in ("key", "value"):
            if getattr(self, part) is not None and getattr(self, f"{part}_base64") is not None:
                raise ValueError(tr("give {field} or {field}_base64, and not both", field=part))
        if not self.changed_parts():
            raise ValueError(tr("it changes nothing. Give key, value or headers"))
        return self

    def changed_parts(self) -> list[str]:
        """Returns which of `key`, `value` and `headers` the correction sets."""
        given = [p for p in ("key", "value") if p in self.model_fields_set or getattr(self, f"{p}_base64") is not None]
        return [*given, "headers"] if self.headers or self.headers_base64 else given

    def require_unchanged(self, dead_letter: DeadLetter, expected: Sequence[str] | None, actor: str) -> None:
        """Refuses to overwrite a change that the actor has not seen. `expected` are the ETags of `If-Match`."""
        if expected is None:
            # Without `If-Match`, it is enough that no part which someone else corrected is replaced.
            changed = any(dead_letter.corrected_by.get(part, actor) != actor for part in self._replaced_parts())
        else:
            changed = not {etag(dead_letter).strip('"'), "*"}.intersection(tag.strip('"') for tag in expected)
        if changed:
            if authors := ", ".join(sorted(set(dead_letter.corrected_by.values()))):
                cause = tr("the dead letter has been corrected by {authors} meanwhile", authors=authors)
            else:
                cause = tr("the dead letter has been rejected again meanwhile")
            fix = tr("Read it again, and redo your edit with its etag in If-Match, or in --if-match")
            raise PreconditionFailed(join(". ", [cause, fix]), code="letter_changed")

    def _replaced_parts(self) -> list[str]:
        """Returns the keys under which `corrected_by` stores the parts that the correction sets."""
        headers = (f"header {name}" for name in self.headers | self.headers_base64)  # verbatim
        return [*(part for part in self.changed_parts() if part != "headers"), *headers]

    def apply(self, dead_letter: DeadLetter, actor: str) -> DeadLetter:
        """Returns the corrected dead letter. It may now be about another row, so its `skip` is cleared."""
        changed_parts = self.changed_parts()
        key = _to_bytes(self.key, self.key_base64) if "key" in changed_parts else dead_letter.key
        value = _to_bytes(self.value, self.value_base64) if "value" in changed_parts else dead_letter.value
        new_headers = {
            name: _to_bytes(self.headers.get(name), self.headers_base64.get(name))
            for name in self.headers | self.headers_base64
        }
        headers = [header for header in dead_letter.headers if header[0] not in new_headers]
        headers += [(name, content) for name, content in new_headers.items() if content is not None]
        if (size := record_size(key, value, headers)) > MAX_RECORD_BYTES:
            raise TooLarge(
                tr(
                    "key, value and headers would have {size:,} bytes, and the limit is {limit:,}",
                    size=size,
                    limit=MAX_RECORD_BYTES,
                )
            )
        corrected_by = dead_letter.corrected_by | dict.fromkeys(self._replaced_parts(), actor)
        return replace(
            dead_letter, key=key, value=value, headers=headers, corrected=True, corrected_by=corrected_by, skip=None
        )


def _to_bytes(text: str | None, encoded: str | None) -> bytes | None:
    if encoded is not None:
        return b64decode(encoded)
    return None if text is None else text.encode()
