"""Prints the results of `duto try` and `duto test`."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

from duto_controlplane.cli.output import format_message, indented, say
from duto_controlplane.trials.models import Difference, Printed, Trial, TrialItem
from duto_i18n import join, tr, trn

if TYPE_CHECKING:
    from duto_controlplane.trials.saving import SaveResult
    from duto_controlplane.trials.testing import CasesReport

_MAX_ITEMS_PER_OUTCOME = 10
_MAX_PRINTED_LINES = 20
_MAX_TEXT_LENGTH = 300
_STYLES = {"changed": "yellow", "newly_rejected": "red", "dropped": "red", "no_longer_rejected": "green"}
_OUTCOME_LABELS = {
    "same": tr("same"),
    "changed": tr("changed"),
    "dropped": tr("dropped"),
    "handled": tr("handled"),
    "rejected": tr("rejected"),
    "newly_rejected": tr("newly rejected"),
    "still_rejected": tr("still rejected"),
    "no_longer_rejected": tr("no longer rejected"),
}


def show_trial(trial: Trial, *, show_all: bool) -> None:
    """Prints the messages by outcome. Without `show_all`, it prints a few of each outcome, and no unchanged one."""
    by_outcome: dict[str, list[tuple[int, TrialItem]]] = {}
    for number, item in enumerate(trial.items, 1):
        by_outcome.setdefault(_outcome(item), []).append((number, item))
    omitted = 0
    for outcome, items in by_outcome.items():
        if outcome == "same" and not show_all:
            continue
        shown = items if show_all else items[:_MAX_ITEMS_PER_OUTCOME]
        omitted += len(items) - len(shown)
        for number, item in shown:
            _show_item(outcome, number, item, show_all)
    if omitted:
        say(tr("… and {count:,} more. --all shows every message.", count=omitted), "dim")
    _show_printed(trial.printed, None if show_all else _MAX_PRINTED_LINES)
    if trial.published_error:
        error = trial.published_error
        say(tr("Version {version} could not be run: {error}", version=trial.version, error=error), "yellow")
    if trial.stateful:
        say(tr("State began empty, and no timer fired."), "dim")
    counts = (join(" ", [f"{len(items):,}", _OUTCOME_LABELS[outcome]]) for outcome, items in by_outcome.items())
    say(_summary(trial, join(", ", counts)), "bold")


def show_saved(saved: "SaveResult") -> None:
    sentences = [
        trn("Added {count:,} case to {file}.", "Added {count:,} cases to {file}.", saved.added, file=saved.file)
    ]
    if saved.known:
        sentences.append(tr("It already had {count:,} of the messages.", count=saved.known))
    say(join(" ", sentences))
    if saved.added:
        say(tr("The cases hold the messages as they are. Read them before you commit the file."), "dim")
    if saved.stand_ins:
        say(tr("Its `secrets` have made-up values for: {names}.", names=", ".join(saved.stand_ins)))
    if saved.rerun_differs:
        message = trn(
            "The results of {count:,} case differ from the trial's: it was run again here, with the file's "
            "placeholder secrets and after the file's earlier cases.",
            "The results of {count:,} cases differ from the trial's: they were run again here, with the file's "
            "placeholder secrets and after the file's earlier cases.",
            saved.rerun_differs,
        )
        say(message, "yellow")


def show_report(report: "CasesReport") -> None:
    for item in report.items:
        if not item.ok:
            heading = tr("failed  {file}: case {number}", file=item.file, number=item.case)
            say(join(", ", [heading, item.name]) if item.name else heading, "red")
            _show_differences(item.differences, lambda old, new: tr("expected {old}, got {new}", old=old, new=new))
    if not report.ok:
        _show_printed(report.printed, _MAX_PRINTED_LINES)
    if report.failed:
        summary = trn(
            "{count:,} case passed, {failed:,} failed.",
            "{count:,} cases passed, {failed:,} failed.",
            report.passed,
            failed=report.failed,
        )
    else:
        summary = trn("{count:,} case passed.", "{count:,} cases passed.", report.passed)
    say(summary, "bold")


def _summary(trial: Trial, outcomes: str) -> str:
    if trial.version and not trial.published_error:
        return trn(
            "Tried {count:,} message against version {version}: {outcomes}.",
            "Tried {count:,} messages against version {version}: {outcomes}.",
            len(trial.items),
            version=trial.version,
            outcomes=outcomes,
        )
    return trn(
        "Tried {count:,} message with no version to compare with: {outcomes}.",
        "Tried {count:,} messages with no version to compare with: {outcomes}.",
        len(trial.items),
        outcomes=outcomes,
    )


def _outcome(item: TrialItem) -> str:
    """Refines the verdicts `new` and `same` by what the draft did with the message."""
    if item.verdict == "new":
        if item.draft.rejections:
            return "rejected"
        return "handled" if item.draft.results else "dropped"
    if item.verdict == "same" and item.draft.rejections:
        return "still_rejected"
    return item.verdict


def _show_item(outcome: str, number: int, item: TrialItem, show_all: bool) -> None:
    message = item.input
    if message.offset is None:
        origin = tr("message {number}", number=number)
    else:
        origin = f"{message.topic} {message.partition}@{message.offset}"
    say(join("  ", [_OUTCOME_LABELS[outcome], origin]), _STYLES.get(item.verdict, "bold"))
    say(indented(tr("input: {message}", message=_one_line(format_message(message.model_dump()), show_all))), "dim")
    if item.verdict == "changed":
        _show_differences(item.differences, lambda old, new: join(" → ", [old, new]))
    if item.verdict == "no_longer_rejected" and item.published:
        for rejection in item.published.rejections:
            error = _one_line(rejection.error, show_all)
            say(indented(tr("was rejected by n{node}: {error}", node=rejection.node, error=error)))
    if show_all or item.verdict != "changed":
        for rejection in item.draft.rejections:
            error = _one_line(rejection.error, show_all)
            if rejection.halts:
                say(indented(tr("rejected by n{node}, which would halt: {error}", node=rejection.node, error=error)))
            else:
                say(indented(tr("rejected by n{node}: {error}", node=rejection.node, error=error)))
        for result in item.draft.results:
            say(f"  {result.topic}: {_one_line(format_message(result.model_dump()), show_all)}")


def _show_differences(differences: Sequence[Difference], describe: Callable[[str, str], str]) -> None:
    for difference in differences:
        pairs = zip_longest(difference.before or "", difference.after or "")
        common_length = next((index for index, (old, new) in enumerate(pairs) if old != new), 0)
        # Long texts are shown from just before their first different character.
        start = common_length - _MAX_TEXT_LENGTH // 4 if common_length > _MAX_TEXT_LENGTH * 3 // 4 else 0
        change = describe(_excerpt(difference.before, start), _excerpt(difference.after, start))
        say(indented(join(": ", [_location(difference), change])))


def _location(difference: Difference) -> str:
    if difference.result is None:
        return difference.path
    result = tr("result {number}", number=difference.result)
    return result if difference.path == "result" else join(" ", [result, difference.path])


def _excerpt(text: str | None, start: int) -> str:
    if text is None:
        return tr("nothing")
    return _one_line(f"…{text[start:]}" if start else text)


def _show_printed(lines: Sequence[Printed], limit: int | None) -> None:
    for line in lines[:limit]:
        say(tr("n{node} printed: {text}", node=line.node, text=line.text), "dim")
    if limit and len(lines) > limit:
        count = len(lines) - limit
        say(
            trn("… and {count:,} more line, which --json has.", "… and {count:,} more lines, which --json has.", count),
            "dim",
        )


def _one_line(text: str, keep_whole: bool = False) -> str:
    """Joins a text's lines, and truncates a long one unless `keep_whole` is set."""
    text = " ".join(filter(None, map(str.strip, text.split("\n"))))
    return text if keep_whole or len(text) <= _MAX_TEXT_LENGTH else f"{text[:_MAX_TEXT_LENGTH]}…"
