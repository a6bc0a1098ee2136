"""`duto test`: running cases on this machine, with no server and no broker."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from duto_controlplane.builds import Builds
from duto_controlplane.config.sandbox import node_environment
from duto_controlplane.config.settings import NodeSettings
from duto_controlplane.errors import ApiError
from duto_controlplane.pipeline.parsing import parse_pipeline
from duto_controlplane.trials.cases import Case, Cases, Expected, read_cases
from duto_controlplane.trials.differences import ABSENT, Differ, Fields, fields, pairing, without_lines
from duto_controlplane.trials.models import Difference, Printed
from duto_controlplane.trials.runner import Flow, Outcome, Run, Sample
from duto_controlplane.trials.wiring import Wiring
from duto_deploy.programs import Programs, default_cache
from duto_i18n import tr
from duto_runtime import Message
from duto_runtime.sdk.nodetype import installed_types
from duto_runtime.secrets.redaction import Redactor


class Checked(BaseModel):
    file: str
    case: int
    name: str | None
    ok: bool
    differences: list[Difference]
    """`before` is what was expected."""


class Report(BaseModel):
    ok: bool
    passed: int
    failed: int
    items: list[Checked]
    printed: list[Printed]


class Bench:
    """A pipeline that is compiled here."""

    def __init__(self, document: dict[str, Any]) -> None:
        parsed = parse_pipeline(document, installed_types())
        self._builds = Builds(Programs(default_cache()), NodeSettings())
        self._wiring = Wiring(parsed, None, self._builds.of(parsed)[1])

    def run(self, cases: Cases, path: Path) -> tuple[Run, Redactor]:
        """The cases go through in order, so a Transform's state carries from one to the next."""
        if missing := sorted(self._wiring.secrets - cases.secrets.keys()):
            example = ", ".join(f"{name}: VALUE" for name in missing)
            message = tr(
                "{path} must give a stand-in for each secret of a Transform. Add `secrets: {{{example}}}`",
                path=path,
                example=example,
            )
            raise ApiError(message, code="missing_secret")
        flow = Flow(self._builds, cases.secrets, node_environment(NodeSettings()))
        samples = [
            self._sample(case, tr("{path}: case {number}", path=path, number=number))
            for number, case in enumerate(cases.cases, 1)
        ]
        return flow.run(self._wiring, samples), flow.redact

    def _sample(self, case: Case, place: str) -> Sample:
        try:
            return Sample.of(case.input, self._wiring.entry(case.input.topic))
        except ApiError as refusal:
            raise ApiError(tr("{place} input: {refusal}", place=place, refusal=refusal), code=refusal.code) from None


def check_cases(document: dict[str, Any], paths: list[Path]) -> Report:
    files = {path: read_cases(path) for path in paths}
    if empty := [path for path, cases in files.items() if not cases.cases]:
        raise ApiError(f"{empty[0]} has no cases. Write some under `cases`, or use `duto try --save`", code="no_cases")
    bench = Bench(document)
    items, printed = [], []
    for path, cases in files.items():
        run, redact = bench.run(cases, path)
        printed += run.printed
        for number, (case, outcome) in enumerate(zip(cases.cases, run.outcomes, strict=True), 1):
            differ = Differ([*cases.ignore, *case.ignore], redact)
            found = [*_of_rejections(case, outcome, differ, redact), *_of_results(case, outcome, differ)]
            items.append(Checked(file=str(path), case=number, name=case.name, ok=not found, differences=found))
    passed = sum(item.ok for item in items)
    return Report(ok=passed == len(items), passed=passed, failed=len(items) - passed, items=items, printed=printed)


def _of_results(case: Case, outcome: Outcome, differ: Differ) -> list[Difference]:
    expected = [_fields(each) for each in case.expect]
    actual = [{"topic": result.topic} | fields(result.message) for result in outcome.results]
    indexes = pairing([each.topic for each in case.expect], [result.topic for result in outcome.results])
    return differ.of_results(
        [(None if i is None else expected[i], None if j is None else actual[j]) for i, j in indexes]
    )


def _fields(expected: Expected) -> Fields:
    given = {part: content for part, content in fields(Message(*expected.parts())).items() if expected.has(part)}
    return ({"topic": expected.topic} if expected.topic else {}) | given


def _of_rejections(case: Case, outcome: Outcome, differ: Differ, redact: Redactor) -> list[Difference]:
    errors = [f"n{each.node}: {each.error}" for each in outcome.rejections]
    found = []
    for index in range(max(len(errors), len(case.rejected))):
        words, error = (side[index] if index < len(side) else ABSENT for side in (case.rejected, errors))
        if ABSENT in (words, error) or not (redact(words) in error or without_lines(words) in without_lines(error)):
            found.append(differ.difference("rejected", words or tr("any error"), error))
    return found
