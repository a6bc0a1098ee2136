"""Defines the request and the response of a trial, which runs a draft's Transforms on sample messages."""

import re
from base64 import b64decode
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, model_validator

from duto_i18n import tr
from duto_i18n.fields import Translatable

MAX_MESSAGES = 1000
DEFAULT_MESSAGES = 100


def _check_base64(text: str) -> str:
    try:
        b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise ValueError(tr("is not base64")) from None
    return text


def _check_field_path(text: str) -> str:
    if not re.fullmatch(r"key|headers(\..+)?|value([.\[].+)?", text):
        raise ValueError(tr("name a part of a message, like value.updated_at, value.items[*].id, headers.x-id or key"))
    return text


def _check_utf8(text: str) -> str:
    if re.search("[\ud800-\udfff]", text):
        raise ValueError(tr("has half of a surrogate pair. Give such bytes as base64"))
    return text


Base64 = Annotated[str, AfterValidator(_check_base64)]
Utf8Text = Annotated[str, AfterValidator(_check_utf8)]
IgnoredParts = Annotated[list[Annotated[str, AfterValidator(_check_field_path)]], Field(max_length=100)]


class Content(BaseModel):
    """Holds a message's key, value and headers.

    Bytes that are not UTF-8 are under `key_base64`, `value_base64` or `headers_base64`, with null in their place.
    """

    key: Utf8Text | None = None
    value: Utf8Text | None = None
    headers: dict[Utf8Text, Utf8Text | None] = {}
    key_base64: Base64 | None = None
    value_base64: Base64 | None = None
    headers_base64: dict[Utf8Text, Base64] | None = None

    def has(self, part: str) -> bool:
        """Tells whether `key`, `value` or `headers` was given, even as null."""
        return not self.model_fields_set.isdisjoint((part, f"{part}_base64"))

    def parts(self) -> tuple[bytes | None, bytes | None, list[tuple[str, bytes | None]]]:
        """Returns the key, the value and the headers as bytes."""
        encoded = self.headers_base64 or {}
        headers = [(name, _to_bytes(self.headers.get(name), encoded.get(name))) for name in self.headers | encoded]
        return _to_bytes(self.key, self.key_base64), _to_bytes(self.value, self.value_base64), headers

    @model_validator(mode="after")
    def _check_one_form(self) -> Self:
        for part in ("key", "value"):
            if getattr(self, part) is not None and getattr(self, f"{part}_base64") is not None:
                raise ValueError(tr("give either {part} or {part}_base64", part=part))
        return self


def _to_bytes(text: str | None, encoded: str | None) -> bytes | None:
    if encoded is not None:
        return b64decode(encoded)
    return None if text is None else text.encode()


class Given(Content):
    """Holds a message that a user gives to run. If `key` is left out, it gets the one that its Input would give it."""

    model_config = ConfigDict(extra="forbid")

    topic: str | None = Field(
        None, description=tr("The topic where it enters, like n1 or n1-out, if there are several.")
    )
    time: AwareDatetime | None = Field(None, description=tr("Its Kafka timestamp, like 2026-03-01T10:15:00Z."))

    @model_validator(mode="after")
    def _check_value(self) -> Self:
        if not self.has("value"):
            raise ValueError(tr("give its `value`, which may be null"))
        return self


class _DraftRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    document: dict[str, Any] | None = Field(
        None, description=tr("A document to try in place of the draft. It is not saved.")
    )


class PreviewRequest(_DraftRequest):
    """Requests a run of one Transform alone."""

    messages: list[Given] = Field(
        min_length=1, max_length=MAX_MESSAGES, description=tr("Messages of the topics that the Transform reads.")
    )


class SamplesRequest(_DraftRequest):
    """Requests the messages that reach a Transform. By default, they come from the newest of its Inputs' topics."""

    messages: list[Given] | None = Field(
        None, min_length=1, max_length=MAX_MESSAGES, description=tr("The messages to try.")
    )
    topic: str | None = Field(
        None, description=tr("The topic where messages are read or enter, like n2 or n1-dbo-pedidos.")
    )
    limit: int = Field(DEFAULT_MESSAGES, ge=1, le=MAX_MESSAGES, description=tr("How many messages to read."))


class TrialRequest(SamplesRequest):
    """Requests a trial. By default, the draft is tried on the newest messages of its Inputs' topics."""

    dead_letters: bool = Field(False, description=tr("Try the Transforms' oldest dead letters."))
    ignore: IgnoredParts = Field([], description=tr("The parts that are not compared, like value.updated_at."))


class Taken(Content):
    """Holds a message that was tried. One that was read from Kafka has a partition and an offset."""

    topic: str
    partition: int | None
    offset: int | None
    time: datetime
    converted: bool = False
    """The Input split or converted it, so it is a request's body and has no key of its own."""


class Delivery(Content):
    """Holds a result that leaves the Transforms: an Output reads its topic, or no node does."""

    topic: str
    outputs: list[int]


class Rejection(BaseModel):
    node: int
    error: Translatable
    halts: bool = Field(description=tr("Whether the node has `on_error: halt`, and would stop here."))


class Handling(BaseModel):
    """Lists what one version's Transforms made of one message."""

    results: list[Delivery]
    rejections: list[Rejection]


class Difference(BaseModel):
    """Describes one part that differs. `before` and `after` are JSON or `base64:…`, or null if the part is absent."""

    result: int | None = Field(description=tr("The number of the result, from 1, if there are several."))
    path: str = Field(
        description=tr("The part, like value.items[0].total, key, headers.x-id, route, outputs, result or rejected.")
    )
    before: str | None
    after: str | None


Verdict = Literal["same", "changed", "newly_rejected", "no_longer_rejected", "dropped", "new"]


class TrialItem(BaseModel):
    verdict: Verdict = Field(description=tr("It is `new` if there is no published version to compare with."))
    input: Taken
    published: Handling | None
    draft: Handling
    differences: list[Difference]


class Printed(BaseModel):
    """Holds one line that a Transform printed."""

    node: int
    text: str


class Trial(BaseModel):
    version: int | None = Field(description=tr("The published version."))
    published_error: Translatable | None = Field(description=tr("Why the published version could not be run."))
    counts: dict[Verdict, int]
    items: list[TrialItem]
    printed: list[Printed] = Field(description=tr("The first lines that each of the draft's Transforms printed."))
    secrets: list[str] = Field(description=tr("The names of the secrets that the draft's Transforms use."))
    stateful: bool = Field(description=tr("Whether a Transform of the draft keeps state, which began empty."))


class Samples(BaseModel):
    items: list[Taken] = Field(description=tr("The messages that reach the Transform, oldest first."))
    rejections: list[Rejection] = Field(description=tr("What the nodes before it rejected."))
    proposed: dict[str, Any] = Field(description=tr("The settings that its type proposes for these messages."))
    notes: list[Translatable] = Field(description=tr("What the proposal leaves out, and why."))


class Preview(BaseModel):
    topics: list[str] = Field(description=tr("The Transform's topics, the main one first."))
    items: list[TrialItem] = Field(description=tr("Each message with its results, whose `outputs` are left empty."))
