"""Reads the cases files of `duto test`. A case is a message, with what the Transforms must make of it."""

from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from duto_controlplane.documents.files import SUFFIXES, read_bytes
from duto_controlplane.documents.parsing import parse_with_exact_numbers
from duto_controlplane.errors import ApiError, Invalid
from duto_controlplane.pipeline.validation_errors import explain_errors
from duto_controlplane.trials.models import MAX_MESSAGES, Content, Given, IgnoredParts
from duto_i18n import join, tr

MAX_CASES_BYTES = 16 * 1024 * 1024


def _as_text(value: Any) -> Any:
    """Returns a text or null as it is, and any other value as JSON, with each number's digits as they were written."""
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()


def _values_as_text(mapping: Any) -> Any:
    return {name: _as_text(value) for name, value in mapping.items()} if isinstance(mapping, dict) else mapping


def _parts_as_text(raw: Any) -> Any:
    """Turns the parts of a message into texts, so that a case can write them as plain YAML."""
    if not isinstance(raw, dict):
        return raw
    if raw and not raw.keys() & {*Content.model_fields, "topic", "time"}:
        raise ValueError(tr("put the message's fields under `value`, like {{value: {{pedido_id: 1}}}}"))
    return {
        name: _values_as_text(part or {}) if name.startswith("headers") else _as_text(part)
        for name, part in raw.items()
    }


def _as_list(raw: Any) -> Any:
    return raw if isinstance(raw, list) else [raw]


def _as_error_list(raw: Any) -> Any:
    if raw is True:
        return [""]  # The empty text is part of every error.
    return [] if raw is False else list(map(_as_text, _as_list(raw)))


AnyAsText = Annotated[str, BeforeValidator(_as_text)]


class Expected(Content):
    """Describes a result that a case expects. Only the parts that are given are checked."""

    model_config = ConfigDict(extra="forbid")

    topic: str | None = None


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, raw: Any) -> Any:
        """Drops the keys that have no value, since YAML reads `key:` as null."""
        if not isinstance(raw, dict):
            return raw
        return {name: part for name, part in raw.items() if part is not None}


class Case(_StrictModel):
    name: AnyAsText | None = None
    input: Annotated[Given, BeforeValidator(_parts_as_text)] = Field(
        description=tr("Give a message, like {{value: {{id: 1}}}}")
    )
    expect: Annotated[list[Annotated[Expected, BeforeValidator(_parts_as_text)]], BeforeValidator(_as_list)] = []
    rejected: Annotated[list[str], BeforeValidator(_as_error_list)] = []
    """A part of the error of each rejection that the case expects."""
    ignore: Annotated[IgnoredParts, BeforeValidator(_as_list)] = []

    @model_validator(mode="after")
    def _check_expectation(self) -> Self:
        if "expect" not in self.model_fields_set and not self.rejected:
            raise ValueError(tr("say what must become of it, with `expect` or `rejected`. `expect: []` is no result"))
        return self


class Cases(_StrictModel):
    secrets: dict[str, AnyAsText] = Field(
        {}, description=tr("Give each secret a placeholder value, like {{token: not-real}}")
    )
    ignore: Annotated[IgnoredParts, BeforeValidator(_as_list)] = []
    cases: list[Case] = Field([], max_length=MAX_MESSAGES)


def read_cases(path: Path) -> Cases:
    return parse_cases(read_bytes(path, MAX_CASES_BYTES), path)


def parse_cases(content: bytes, path: Path) -> Cases:
    try:
        document = parse_with_exact_numbers(content, is_json=path.suffix.lower() == ".json", limit=MAX_CASES_BYTES)
    except ApiError as error:
        raise ApiError(join(": ", [path, error]), code=error.code) from None
    if not isinstance(document, dict | None):
        raise ApiError(tr("{path}: the file must be a mapping, with a list under `cases`", path=path), code="syntax")
    try:
        return Cases.model_validate(document or {})
    except ValidationError as error:
        problems = explain_errors(error, Cases, None)
        raise Invalid(
            [each.model_copy(update={"path": _describe_place(path, each.path)}) for each in problems]
        ) from None


def _describe_place(path: Path, location: str) -> str:
    """Turns a path like `cases.0.input` into `FILE: case 1 input`. Cases are counted from 1, as in the report."""
    match location.split(".", 2):
        case ["cases", index, *rest]:
            return join(" ", [tr("{path}: case {number}", path=path, number=int(index) + 1), *rest])
    return f"{path}: {location}"


def cases_beside(pipeline: Path) -> list[Path]:
    """Returns the paths where a pipeline file's cases may be. New cases are saved to the first."""
    return [pipeline.with_name(f"{pipeline.stem}.test{suffix}") for suffix in SUFFIXES]


def pipeline_beside(cases: Path) -> Path:
    """Returns the pipeline file that a cases file belongs to, such as `p.yaml` for `p.test.yaml`."""
    candidates = [cases.with_name(cases.stem.removesuffix(".test") + suffix) for suffix in SUFFIXES]
    if pipeline := next(filter(Path.is_file, candidates), None):
        return pipeline
    name = candidates[0].name
    raise ApiError(tr("{path} has no pipeline {name} beside it. Run: duto test PIPELINE {path}", path=cases, name=name))
