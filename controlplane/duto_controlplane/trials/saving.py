"""Implements `duto try --save`, which adds a trial's messages and the draft's results to a cases file."""

import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from duto_controlplane.documents.files import read_bytes
from duto_controlplane.documents.parsing import to_yaml
from duto_controlplane.errors import ApiError, Invalid, TooLarge
from duto_controlplane.trials.cases import MAX_CASES_BYTES, Case, Cases, parse_cases
from duto_controlplane.trials.comparing import to_handling
from duto_controlplane.trials.models import MAX_MESSAGES, Content, Given, Handling, Trial, TrialItem
from duto_controlplane.trials.testing import CaseRunner
from duto_i18n import tr
from duto_runtime.secrets.redaction import Redactor

_HEADING = "# Cases for `duto test`: each input, with what the pipeline's Transforms must make of it.\n"  # verbatim


class SaveResult(BaseModel):
    """Reports what was saved. Its field names are those of the command's JSON."""

    file: str
    added: int
    known: int
    """The number of messages for which the file already had a case."""
    stand_ins: dict[str, str]
    """The placeholder values that were added for secrets, by name."""
    rerun_differs: int
    """The number of cases whose results differ from the trial's, because of placeholders or earlier cases' state."""


def save_cases(path: Path, trial: Trial, ignore: list[str], document: Callable[[], dict[str, Any]]) -> SaveResult:
    """Adds a case for each message that the file lacks. What the file already has stays, including its comments."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise ApiError(tr("cases are saved as YAML. Name a file like {name}", name=path.with_suffix(".yaml").name))
    content = read_bytes(path, MAX_CASES_BYTES) if path.exists() else _HEADING.encode()
    old = parse_cases(content, path)
    items = _new_items(trial, old)
    if len(old.cases) + len(items) > MAX_MESSAGES:
        message = tr(
            "{path} would have more than {limit:,} cases. Save them to another file", path=path, limit=MAX_MESSAGES
        )
        raise TooLarge(message)
    # Writing YAML is slow, so what cannot fit is refused first.
    values = (each.value or each.value_base64 or "" for item in items for each in (item.input, *item.draft.results))
    _check_size(path, len(content) + sum(map(len, values)))
    inputs = [_case_input(item, trial.stateful) for item in items]
    placeholders = {name: f"stand-in-for-{name}" for name in trial.secrets if name not in old.secrets}
    handlings = tried = list(map(_transform_results, items))
    # A result that was made with a real secret must never be saved.
    used_real_secrets = bool(trial.secrets)
    # The trial began with empty state, but `duto test` runs the file's earlier cases first.
    follows_earlier_cases = trial.stateful and bool(old.cases)
    if items and (used_real_secrets or follows_earlier_cases):
        handlings = _run_locally(document(), old, inputs, placeholders, path)
    more_ignored = [part for part in ignore if part not in old.ignore]
    cases = [_build_case(*each, more_ignored) for each in zip(items, inputs, handlings, strict=True)]
    if cases:
        _write(path, content, old, placeholders, cases)
    differs = sum(_expectation(one) != _expectation(other) for one, other in zip(tried, handlings, strict=True))
    known = len(trial.items) - len(items)
    return SaveResult(
        file=str(path), added=len(cases), known=known, stand_ins=placeholders if cases else {}, rerun_differs=differs
    )


def _check_size(path: Path, size: int) -> None:
    if size > MAX_CASES_BYTES:
        limit = MAX_CASES_BYTES // 2**20
        raise TooLarge(tr("nothing was saved: {path} would pass {limit} MiB. Lower --limit", path=path, limit=limit))


def _new_items(trial: Trial, old: Cases) -> list[TrialItem]:
    """Returns the items that have no case yet. For a stateful Transform, the timestamp is part of a message."""

    def identity(given: Given) -> str:
        return repr((given.topic, given.parts(), given.time))

    known = {identity(case.input) for case in old.cases}
    return [item for item in trial.items if identity(Given(**_case_input(item, trial.stateful))) not in known]


def _transform_results(item: TrialItem) -> Handling:
    """Returns the draft's results, without the message itself, which is listed if an Output reads it directly."""
    results = [result for result in item.draft.results if result.topic != item.input.topic]
    return Handling(results=results, rejections=item.draft.rejections)


def _run_locally(
    document: dict[str, Any], old: Cases, inputs: list[dict[str, Any]], placeholders: dict[str, str], path: Path
) -> list[Handling]:
    """Runs the new cases here, with placeholders for the secrets, to get the same results as `duto test`."""
    added = [Case.model_validate({"input": each, "expect": []}) for each in inputs]
    try:
        run, _ = CaseRunner(document).run(Cases(secrets=old.secrets | placeholders, cases=old.cases + added), path)
    except Invalid as error:
        message = tr(
            "nothing was saved: the Transforms do not run here with placeholder secrets. Set `secrets` in {path}",
            path=path,
        )
        raise ApiError(message, code="trial_failed", problems=error.details["problems"]) from None
    return [to_handling(outcome, Redactor()) for outcome in run.outcomes[len(old.cases) :]]


def _case_input(item: TrialItem, stateful: bool) -> dict[str, Any]:
    message = item.input
    fields = (
        {"topic": message.topic} | _case_content(message) | ({"time": message.time.isoformat()} if stateful else {})
    )
    if not message.headers:
        del fields["headers"]
    rejected_by_input = any(message.topic.startswith(f"n{rejection.node}-") for rejection in item.draft.rejections)
    if rejected_by_input or message.converted:
        del fields["key"]  # A case without a key goes through the Input again, which does the same with it.
    return fields


def _build_case(item: TrialItem, input: dict[str, Any], handled: Handling, ignore: list[str]) -> dict[str, Any]:
    name = {"name": f"key {item.input.key[:80]}"} if item.input.key else {}  # verbatim
    return name | {"input": input} | _expectation(handled) | ({"ignore": list(ignore)} if ignore else {})


def _expectation(handled: Handling) -> dict[str, Any]:
    expect = [{"topic": result.topic} | _case_content(result) for result in handled.results]
    rejected = [f"n{each.node}: {each.error}" for each in handled.rejections]
    if not rejected:
        return {"expect": expect}
    return {"expect": expect, "rejected": rejected} if expect else {"rejected": rejected}


def _case_content(content: Content) -> dict[str, Any]:
    """Returns a message's parts for the file. A value is saved as text, so that it is read back byte for byte."""
    fields: dict[str, Any] = {}
    for part in ("key", "value"):
        name = part if getattr(content, f"{part}_base64") is None else f"{part}_base64"
        fields[name] = getattr(content, name)
    binary = {"headers_base64": dict(content.headers_base64)} if content.headers_base64 else {}
    return fields | {"headers": dict(content.headers)} | binary


def _write(path: Path, content: bytes, old: Cases, placeholders: dict[str, str], cases: list[dict[str, Any]]) -> None:
    """Adds the entries to the file's text, and replaces the file only if it then parses to the intended cases."""
    layout_error = ApiError(
        tr("nothing was saved: cases cannot be added to {path} as it is laid out. Name another file", path=path)
    )
    try:
        text = content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise ApiError(tr("nothing was saved: {path} is not UTF-8. Save it as UTF-8", path=path)) from None
    text = _append_entries(_append_entries(text, "secrets", placeholders), "cases", cases)
    updated = (text.replace("\n", "\r\n") if b"\r\n" in content else text).encode()
    _check_size(path, len(updated))
    try:
        new = parse_cases(updated, path)
    except ApiError:
        raise layout_error from None
    if new.cases != old.cases + list(map(Case.model_validate, cases)) or new.secrets != old.secrets | placeholders:
        raise layout_error
    try:
        temporary = path.with_name(f".{path.name}.part")
        temporary.write_bytes(updated)
        temporary.replace(path)
    except OSError as error:
        raise ApiError(tr("{path} cannot be written: {error}", path=path, error=error.strerror)) from None


def _append_entries(text: str, name: str, entries: list[Any] | dict[str, Any]) -> str:
    """Returns the YAML with more entries at the end of its top-level list or mapping of this name."""
    if not entries:
        return text
    root = yaml.compose(text, yaml.SafeLoader)
    sections = [value for key, value in root.value if key.value == name] if isinstance(root, yaml.MappingNode) else []
    added = to_yaml(entries).removesuffix("...\n")
    if not sections:
        end = root.end_mark.index if isinstance(root, yaml.MappingNode) else len(text)
        return f"{_with_final_newline(text[:end])}{name}:\n{textwrap.indent(added, '  ')}{text[end:]}"
    start, end = sections[0].start_mark, sections[0].end_mark.index
    if isinstance(sections[0], yaml.CollectionNode) and not sections[0].flow_style:
        return _with_final_newline(text[:end]) + textwrap.indent(added, " " * start.column) + text[end:]
    # A list or mapping in flow style, such as `[]` or `{token: abc}`, is rewritten as a block.
    existing = "".join(_block_entry(text, entry) for entry in sections[0].value)
    return f"{text[: start.index].rstrip(' ')}\n{textwrap.indent(existing + added, '  ').rstrip()}{text[end:]}"


def _block_entry(text: str, entry: yaml.Node | tuple[yaml.Node, yaml.Node]) -> str:
    """Returns an item or a key-value pair of a flow collection as a line of a block."""
    first, last = entry if isinstance(entry, tuple) else (entry, entry)
    return f"{'- ' if first is last else ''}{text[first.start_mark.index : last.end_mark.index]}\n"


def _with_final_newline(text: str) -> str:
    return text if not text or text.endswith("\n") else f"{text}\n"
