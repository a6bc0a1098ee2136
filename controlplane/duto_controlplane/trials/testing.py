"""Implements `duto test`, which runs cases on this machine, with no server and no broker."""

from itertools import zip_longest
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from duto_controlplane.builds import Builds
from duto_controlplane.config.sandbox import node_environment
from duto_controlplane.config.settings import NodeSettings
from duto_controlplane.errors import ApiError
from duto_controlplane.pipeline.parsing import parse_pipeline
from duto_controlplane.pipeline.patterns import with_assumed_tables
from duto_controlplane.trials.cases import Case, Cases, Expected, read_cases
from duto_controlplane.trials.differences import (
    ABSENT,
    Differ,
    Fields,
    message_fields,
    pair_results,
    without_line_numbers,
)
from duto_controlplane.trials.models import Difference, Printed
from duto_controlplane.trials.runner import RUN_SECONDS, Outcome, Run, Sample, TransformRunner
from duto_controlplane.trials.wiring import Wiring
from duto_deploy.programs import Programs, default_cache
from duto_i18n import tr
from duto_runtime import Message
from duto_runtime.sdk.nodetype import installed_types
from duto_runtime.secrets.redaction import Redactor


class CaseResult(BaseModel):
    """Holds the result of one case."""

    file: str
    case: int
    name: str | None
    ok: bool
    differences: list[Difference]
    """In each difference, `before` is what was expected and `after` is what happened."""


class CasesReport(BaseModel):
    ok: bool
    passed: int
    failed: int
    items: list[CaseResult]
    printed: list[Printed]


class CaseRunner:
    """Compiles a pipeline's Transforms on this machine, and runs cases through them."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._parsed = parse_pipeline(document, installed_types())
        self._builds = Builds(Programs(default_cache()), NodeSettings())
        _, self._flaws = self._builds.build_all(self._parsed)

    def run(self, cases: Cases, path: Path) -> tuple[Run, Redactor]:
        """Runs the cases in order, so that a Transform's state carries over from one to the next."""
        parsed = with_assumed_tables(self._parsed, (case.input.topic for case in cases.cases))
        wiring = Wiring(parsed, None, self._flaws)
        if missing := sorted(wiring.secrets - cases.secrets.keys()):
            example = ", ".join(f"{name}: VALUE" for name in missing)
            message = tr(
                "{path} must give a placeholder for each secret of a Transform. Add `secrets: {{{example}}}`",
                path=path,
                example=example,
            )
            raise ApiError(message, code="missing_secret")
        runner = TransformRunner(self._builds, cases.secrets, node_environment(NodeSettings()), RUN_SECONDS)
        samples = [self._sample(wiring, case, path, number) for number, case in enumerate(cases.cases, 1)]
        return runner.run(wiring, samples), runner.redact

    def _sample(self, wiring: Wiring, case: Case, path: Path, number: int) -> Sample:
        try:
            return Sample.of(case.input, wiring.entry_topic(case.input.topic))
        except ApiError as error:
            message = tr("{path}: case {number} input: {error}", path=path, number=number, error=error)
            raise ApiError(message, code=error.code) from None


def check_cases(document: dict[str, Any], paths: list[Path]) -> CasesReport:
    """Runs the cases of each file through the pipeline, and compares the outcomes with what they expect."""
    files = {path: read_cases(path) for path in paths}
    if empty := [path for path, cases in files.items() if not cases.cases]:
        message = tr("{path} has no cases. Write some under `cases`, or use `duto try --save`", path=empty[0])
        raise ApiError(message, code="no_cases")
    runner = CaseRunner(document)
    items, printed = [], []
    for path, cases in files.items():
        run, redact = runner.run(cases, path)
        printed += run.printed
        for number, (case, outcome) in enumerate(zip(cases.cases, run.outcomes, strict=True), 1):
            differ = Differ([*cases.ignore, *case.ignore], redact)
            differences = [
                *_compare_rejections(case, outcome, differ, redact),
                *_compare_results(case, outcome, differ),
            ]
            items.append(
                CaseResult(file=str(path), case=number, name=case.name, ok=not differences, differences=differences)
            )
    passed = sum(item.ok for item in items)
    return CasesReport(ok=passed == len(items), passed=passed, failed=len(items) - passed, items=items, printed=printed)


def _compare_results(case: Case, outcome: Outcome, differ: Differ) -> list[Difference]:
    expected = [_expected_fields(each) for each in case.expect]
    actual = [{"topic": result.topic} | message_fields(result.message) for result in outcome.results]
    indexes = pair_results([each.topic for each in case.expect], [result.topic for result in outcome.results])
    return differ.compare_results(
        [(None if i is None else expected[i], None if j is None else actual[j]) for i, j in indexes]
    )


def _expected_fields(expected: Expected) -> Fields:
    given = {
        part: content for part, content in message_fields(Message(*expected.parts())).items() if expected.has(part)
    }
    return ({"topic": expected.topic} if expected.topic else {}) | given


def _compare_rejections(case: Case, outcome: Outcome, differ: Differ, redact: Redactor) -> list[Difference]:
    """Compares the rejections in order. A case matches the English of an error, whatever the user's language."""
    errors = [f"n{each.node}: {each.error}" for each in outcome.rejections]
    differences = []
    for expected, error in zip_longest(case.rejected, errors, fillvalue=ABSENT):
        has_both = ABSENT not in (expected, error)
        matches = has_both and (
            redact(expected) in error or without_line_numbers(expected) in without_line_numbers(error)
        )
        if not matches:
            differences.append(differ.difference("rejected", expected or "any error", error))  # verbatim
    return differences
