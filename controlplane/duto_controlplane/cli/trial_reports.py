"""Printing what `duto try` and `duto test` found."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

from duto_controlplane.cli.observe import content
from duto_controlplane.cli.output import say
from duto_controlplane.trials.models import Difference, Printed, Trial, TrialItem
from duto_controlplane.wording import counted
from duto_i18n import tr

if TYPE_CHECKING:
    from duto_controlplane.trials.saving import Saved
    from duto_controlplane.trials.testing import Report

_OF_EACH_KIND = 10
_PRINTED_LINES = 20
_WIDTH = 300
_STYLES = {"changed": "yellow", "newly_rejected": "red", "dropped": "red", "no_longer_rejected": "green"}


def show_trial(trial: Trial, *, everything: bool) -> None:
    kinds: dict[str, list[tuple[int, TrialItem]]] = {}
    for number, item in enumerate(trial.items, 1):
        kinds.setdefault(_kind(item), []).append((number, item))
    hidden = 0
    for kind, items in kinds.items():
        shown = items if everything else [] if kind == "same" else items[:_OF_EACH_KIND]
        hidden += 0 if kind == "same" else len(items) - len(shown)
        for number, item in shown:
            _show_item(kind, number, item, everything)
    if hidden:
        say(tr("… and {hidden:,} more. --all shows every message.", hidden=hidden), "dim")
    _show_printed(trial.printed, None if everything else _PRINTED_LINES)
    if trial.published_error:
        say(
            tr(
                "Version {version} could not be run: {published_error}",
                version=trial.version,
                published_error=trial.published_error,
            ),
            "yellow",
        )
    if trial.stateful:
        say(tr("State began empty, and no timer fired."), "dim")
    compared = trial.version and not trial.published_error
    against = (
        tr("against version {version}", version=trial.version) if compared else tr("with no version to compare with")
    )
    counts = ", ".join(f"{len(items):,} {kind}" for kind, items in kinds.items())
    say(f"Tried {counted(len(trial.items), 'message')} {against}: {counts}.", "bold")


def show_saved(saved: "Saved") -> None:
    known = tr(" It already had {known:,} of the messages.", known=saved.known) if saved.known else ""
    say(f"Added {counted(saved.added, 'case')} to {saved.file}.{known}")
    if saved.added:
        say(tr("The cases hold the messages as they are. Read them before you commit the file."), "dim")
    if saved.stand_ins:
        say(tr("Its `secrets` have made-up values for: {stand_ins}.", stand_ins=", ".join(saved.stand_ins)))
    if saved.rerun_differs:
        cause = tr("they were run again here, with the file's stand-in secrets and after its earlier cases")
        say(f"The results of {counted(saved.rerun_differs, 'case')} differ from the trial's: {cause}.", "yellow")


def show_report(report: "Report") -> None:
    for item in report.items:
        if not item.ok:
            say(f"failed  {item.file}: case {item.case}{f', {item.name}' if item.name else ''}", "red")
            _show_differences(item.differences, "expected {}, got {}")
    if not report.ok:
        _show_printed(report.printed, _PRINTED_LINES)
    failed = tr(", {failed:,} failed", failed=report.failed) if report.failed else ""
    say(f"{counted(report.passed, 'case')} passed{failed}.", "bold")


def _kind(item: TrialItem) -> str:
    if item.verdict == "new":
        return "rejected" if item.draft.rejections else "handled" if item.draft.results else "dropped"
    if item.verdict == "same" and item.draft.rejections:
        return tr("still rejected")
    return item.verdict.replace("_", " ")


def _show_item(kind: str, number: int, item: TrialItem, everything: bool) -> None:
    taken = item.input
    place = (
        tr("message {number}", number=number)
        if taken.offset is None
        else f"{taken.topic} {taken.partition}@{taken.offset}"
    )
    say(f"{kind}  {place}", _STYLES.get(item.verdict, "bold"))
    say(f"  input: {_clipped(content(taken.model_dump()), everything)}", "dim")
    if item.verdict == "changed":
        _show_differences(item.differences, "{} → {}")
    if item.verdict == "no_longer_rejected" and item.published:
        for rejection in item.published.rejections:
            say(f"  was rejected by n{rejection.node}: {_clipped(rejection.error, everything)}")
    if everything or item.verdict != "changed":
        for rejection in item.draft.rejections:
            halts = tr(", which would halt") if rejection.halts else ""
            say(f"  rejected by n{rejection.node}{halts}: {_clipped(rejection.error, everything)}")
        for result in item.draft.results:
            say(f"  {result.topic}: {_clipped(content(result.model_dump()), everything)}")


def _show_differences(differences: Sequence[Difference], form: str) -> None:
    for each in differences:
        # Long texts are shown from just before the place where they part.
        shared = next((at for at, (a, b) in enumerate(zip_longest(each.before or "", each.after or "")) if a != b), 0)
        start = shared - _WIDTH // 4 if shared > _WIDTH * 3 // 4 else 0
        sides = (
            "nothing" if text is None else _clipped(f"…{text[start:]}" if start else text)
            for text in (each.before, each.after)
        )
        which = "" if each.result is None else tr("result {result}", result=each.result)
        place = which if which and each.path == "result" else f"{which} {each.path}".lstrip()
        say(f"  {place}: {form.format(*sides)}")


def _show_printed(lines: Sequence[Printed], limit: int | None) -> None:
    for line in lines[:limit]:
        say(f"n{line.node} printed: {line.text}", "dim")
    if limit and len(lines) > limit:
        say(f"… and {len(lines) - limit:,} more lines, which --json has.", "dim")


def _clipped(text: str, whole: bool = False) -> str:
    text = " ".join(filter(None, map(str.strip, text.split("\n"))))
    return text if whole or len(text) <= _WIDTH else f"{text[:_WIDTH]}…"
