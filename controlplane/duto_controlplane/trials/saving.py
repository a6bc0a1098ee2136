"""`duto try --save`: adding a trial's messages and the draft's results to a cases file."""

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
from duto_controlplane.trials.comparing import handling
from duto_controlplane.trials.models import MAX_MESSAGES, Content, Given, Handling, Trial, TrialItem
from duto_controlplane.trials.testing import Bench
from duto_i18n import tr
from duto_runtime.secrets.redaction import Redactor

_HEADING = "# Cases for `duto test`: each input, with what the pipeline's Transforms must make of it.\n"


class Saved(BaseModel):
    file: str
    added: int
    known: int
    """Messages that the file already had a case for."""
    stand_ins: dict[str, str]
    """Those that were added."""
    rerun_differs: int
    """Cases whose results differ from the trial's, because of stand-in secrets or the state left by earlier cases."""


def save_cases(path: Path, trial: Trial, ignore: list[str], document: Callable[[], dict[str, Any]]) -> Saved:
    """What the file has stays as it is, comments included."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise ApiError(tr("cases are saved as YAML. Name a file like {name}", name=path.with_suffix(".yaml").name))
    content = read_bytes(path, MAX_CASES_BYTES) if path.exists() else _HEADING.encode()
    old = parse_cases(content, path)
    items = _unknown(trial, old)
    if len(old.cases) + len(items) > MAX_MESSAGES:
        raise TooLarge(
            tr(
                "{path} would have more than {max_messages:,} cases. Save them to another file",
                path=path,
                max_messages=MAX_MESSAGES,
            )
        )
    # Writing YAML is slow, so what cannot fit is refused first.
    values = (each.value or each.value_base64 or "" for item in items for each in (item.input, *item.draft.results))
    _require_room(path, len(content) + sum(map(len, values)))
    inputs = [_input(item, trial.stateful) for item in items]
    stand_ins = {name: f"stand-in-for-{name}" for name in trial.secrets if name not in old.secrets}
    handlings = tried = list(map(_transformed, items))
    if items and (trial.secrets or (trial.stateful and old.cases)):
        handlings = _rerun(document(), old, inputs, stand_ins, path)
    more_ignored = [part for part in ignore if part not in old.ignore]
    cases = [_case(*each, more_ignored) for each in zip(items, inputs, handlings, strict=True)]
    if cases:
        _write(path, content, old, stand_ins, cases)
    differs = sum(_expectation(one) != _expectation(other) for one, other in zip(tried, handlings, strict=True))
    known = len(trial.items) - len(items)
    return Saved(
        file=str(path), added=len(cases), known=known, stand_ins=stand_ins if cases else {}, rerun_differs=differs
    )


def _require_room(path: Path, size: int) -> None:
    if size > MAX_CASES_BYTES:
        raise TooLarge(f"nothing was saved: {path} would pass {MAX_CASES_BYTES // 2**20} MiB. Lower --limit")


def _unknown(trial: Trial, old: Cases) -> list[TrialItem]:
    """To a stateful Transform the same message at another time is news."""

    def identity(given: Given) -> str:
        return repr((given.topic, given.parts(), given.time))

    known = {identity(case.input) for case in old.cases}
    return [item for item in trial.items if identity(Given(**_input(item, trial.stateful))) not in known]


def _transformed(item: TrialItem) -> Handling:
    """Without the message itself, which is listed for an Output that has ceased to read a Transform."""
    results = [result for result in item.draft.results if result.topic != item.input.topic]
    return Handling(results=results, rejections=item.draft.rejections)


def _rerun(
    document: dict[str, Any], old: Cases, inputs: list[dict[str, Any]], stand_ins: dict[str, str], path: Path
) -> list[Handling]:
    """The results as `duto test` will get them. None that was made with a real secret is saved."""
    added = [Case.model_validate({"input": each, "expect": []}) for each in inputs]
    try:
        run, _ = Bench(document).run(Cases(secrets=old.secrets | stand_ins, cases=old.cases + added), path)
    except Invalid as invalid:
        message = tr(
            "nothing was saved: the Transforms do not run here with stand-in secrets. Set `secrets` in {path}",
            path=path,
        )
        raise ApiError(message, code="trial_failed", problems=invalid.details["problems"]) from None
    return [handling(outcome, Redactor()) for outcome in run.outcomes[len(old.cases) :]]


def _input(item: TrialItem, stateful: bool) -> dict[str, Any]:
    taken = item.input
    written = {"topic": taken.topic} | _content(taken) | ({"time": taken.time.isoformat()} if stateful else {})
    if not taken.headers:
        del written["headers"]
    if any(taken.topic.startswith(f"n{rejection.node}-") for rejection in item.draft.rejections):
        del written["key"]  # Its Input found none, and must be asked again.
    return written


def _case(item: TrialItem, input: dict[str, Any], handled: Handling, ignore: list[str]) -> dict[str, Any]:
    name = {"name": f"key {item.input.key[:80]}"} if item.input.key else {}
    return name | {"input": input} | _expectation(handled) | ({"ignore": list(ignore)} if ignore else {})


def _expectation(handled: Handling) -> dict[str, Any]:
    expect = [{"topic": result.topic} | _content(result) for result in handled.results]
    rejected = [f"n{each.node}: {each.error}" for each in handled.rejections]
    return ({"expect": expect} if expect or not rejected else {}) | ({"rejected": rejected} if rejected else {})


def _content(content: Content) -> dict[str, Any]:
    """A value is saved as its text, so that it comes back byte for byte."""
    written: dict[str, Any] = {}
    for part in ("key", "value"):
        name = part if getattr(content, f"{part}_base64") is None else f"{part}_base64"
        written[name] = getattr(content, name)
    binary = {"headers_base64": dict(content.headers_base64)} if content.headers_base64 else {}
    return written | {"headers": dict(content.headers)} | binary


def _write(path: Path, content: bytes, old: Cases, stand_ins: dict[str, str], cases: list[dict[str, Any]]) -> None:
    refusal = ApiError(
        tr("nothing was saved: cases cannot be added to {path} as it is laid out. Name another file", path=path)
    )
    try:
        text = content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise ApiError(tr("nothing was saved: {path} is not UTF-8. Save it as UTF-8", path=path)) from None
    text = _extended(_extended(text, "secrets", stand_ins), "cases", cases)
    updated = (text.replace("\n", "\r\n") if b"\r\n" in content else text).encode()
    _require_room(path, len(updated))
    try:
        new = parse_cases(updated, path)
    except ApiError:
        raise refusal from None
    if new.cases != old.cases + list(map(Case.model_validate, cases)) or new.secrets != old.secrets | stand_ins:
        raise refusal
    try:
        unfinished = path.with_name(f".{path.name}.part")
        unfinished.write_bytes(updated)
        unfinished.replace(path)
    except OSError as error:
        raise ApiError(tr("{path} cannot be written: {strerror}", path=path, strerror=error.strerror)) from None


def _extended(text: str, name: str, entries: list[Any] | dict[str, Any]) -> str:
    """The YAML with more entries at the end of its top-level list or mapping of this name."""
    if not entries:
        return text
    root = yaml.compose(text, yaml.SafeLoader)
    found = [value for key, value in root.value if key.value == name] if isinstance(root, yaml.MappingNode) else []
    added = to_yaml(entries).removesuffix("...\n")
    if not found:
        end = root.end_mark.index if isinstance(root, yaml.MappingNode) else len(text)
        return f"{_ended(text[:end])}{name}:\n{textwrap.indent(added, '  ')}{text[end:]}"
    start, end = found[0].start_mark, found[0].end_mark.index
    if isinstance(found[0], yaml.CollectionNode) and not found[0].flow_style:
        return _ended(text[:end]) + textwrap.indent(added, " " * start.column) + text[end:]
    # What is written on one line, such as `[]` or `{token: abc}`, is continued as a block.
    kept = "".join(_block_entry(text, entry) for entry in found[0].value)
    return f"{text[: start.index].rstrip(' ')}\n{textwrap.indent(kept + added, '  ').rstrip()}{text[end:]}"


def _block_entry(text: str, entry: yaml.Node | tuple[yaml.Node, yaml.Node]) -> str:
    first, last = entry if isinstance(entry, tuple) else (entry, entry)
    return f"{'- ' if first is last else ''}{text[first.start_mark.index : last.end_mark.index]}\n"


def _ended(text: str) -> str:
    return text if not text or text.endswith("\n") else f"{text}\n"
