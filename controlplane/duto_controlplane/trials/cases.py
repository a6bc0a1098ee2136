"""A cases file: messages, each with what the Transforms must make of it."""

from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from duto_controlplane.documents.files import SUFFIXES, read_bytes
from duto_controlplane.documents.parsing import parse_exactly
from duto_controlplane.errors import ApiError, Invalid
from duto_controlplane.pipeline.validation_errors import explain
from duto_controlplane.trials.models import MAX_MESSAGES, Content, Given, Ignored
from duto_i18n import tr

MAX_CASES_BYTES = 16 * 1024 * 1024


def _text(value: Any) -> Any:
    """What is not written as text stands for its JSON, with each number's digits as they were written."""
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()


def _texts(mapping: Any) -> Any:
    return {name: _text(value) for name, value in mapping.items()} if isinstance(mapping, dict) else mapping


def _message(written: Any) -> Any:
    if not isinstance(written, dict):
        return written
    if written and not written.keys() & {*Content.model_fields, "topic", "time"}:
        raise ValueError(tr("put the message's fields under `value`, like {{value: {{pedido_id: 1}}}}"))
    return {name: _texts(part or {}) if name.startswith("headers") else _text(part) for name, part in written.items()}


def _listed(written: Any) -> Any:
    return written if isinstance(written, list) else [written]


def _rejections(written: Any) -> Any:
    return [] if written is False else [""] if written is True else list(map(_text, _listed(written)))


Words = Annotated[str, BeforeValidator(_text)]


class Expected(Content):
    """Only the parts that are given are checked."""

    model_config = ConfigDict(extra="forbid")

    topic: str | None = None


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _given(cls, written: Any) -> Any:
        """A key with nothing after it is a key left out."""
        return (
            {name: part for name, part in written.items() if part is not None} if isinstance(written, dict) else written
        )


class Case(_Part):
    name: Words | None = None
    input: Annotated[Given, BeforeValidator(_message)] = Field(
        description=tr("Give a message, like {{value: {{id: 1}}}}")
    )
    expect: Annotated[list[Annotated[Expected, BeforeValidator(_message)]], BeforeValidator(_listed)] = []
    rejected: Annotated[list[str], BeforeValidator(_rejections)] = []
    """For each rejection, a part of its error."""
    ignore: Annotated[Ignored, BeforeValidator(_listed)] = []

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        if "expect" not in self.model_fields_set and not self.rejected:
            raise ValueError(tr("say what must become of it, with `expect` or `rejected`. `expect: []` is no result"))
        return self


class Cases(_Part):
    secrets: dict[str, Words] = Field({}, description=tr("Give each secret a stand-in value, like {{token: not-real}}"))
    ignore: Annotated[Ignored, BeforeValidator(_listed)] = []
    cases: list[Case] = Field([], max_length=MAX_MESSAGES)


def read_cases(path: Path) -> Cases:
    return parse_cases(read_bytes(path, MAX_CASES_BYTES), path)


def parse_cases(content: bytes, path: Path) -> Cases:
    try:
        document = parse_exactly(content, is_json=path.suffix.lower() == ".json", limit=MAX_CASES_BYTES)
    except ApiError as refusal:
        raise ApiError(f"{path}: {refusal}", code=refusal.code) from None
    if not isinstance(document, dict | None):
        raise ApiError(tr("{path}: the file must be a mapping, with a list under `cases`", path=path), code="syntax")
    try:
        return Cases.model_validate(document or {})
    except ValidationError as error:
        problems = explain(error, Cases, None)
        raise Invalid([each.model_copy(update={"path": _place(path, each.path)}) for each in problems]) from None


def _place(path: Path, dotted: str) -> str:
    """Cases are counted from 1, as in the report."""
    match dotted.split(".", 2):
        case ["cases", index, *rest]:
            return " ".join([f"{path}: case {int(index) + 1}", *rest])
    return f"{path}: {dotted}"


def cases_beside(pipeline: Path) -> list[Path]:
    """Where a pipeline's cases may be. The first is where they are saved."""
    return [pipeline.with_name(f"{pipeline.stem}.test{suffix}") for suffix in SUFFIXES]


def pipeline_beside(cases: Path) -> Path:
    candidates = [cases.with_name(cases.stem.removesuffix(".test") + suffix) for suffix in SUFFIXES]
    if found := next(filter(Path.is_file, candidates), None):
        return found
    raise ApiError(
        tr(
            "{cases} has no pipeline {name} beside it. Run: duto test PIPELINE {cases}",
            cases=cases,
            name=candidates[0].name,
        )
    )
