"""Compares what the published version and the draft made of one message, with secrets redacted."""

from itertools import zip_longest

from msgspec.structs import replace

from duto_controlplane.kafka.messages import shown_fields
from duto_controlplane.trials.differences import (
    ABSENT,
    MAX_DIFFERENCES,
    Differ,
    Fields,
    message_fields,
    pair_results,
    without_line_numbers,
)
from duto_controlplane.trials.models import Delivery, Difference, Handling, Taken, TrialItem, Verdict
from duto_controlplane.trials.runner import FinalResult, Outcome
from duto_runtime import Message
from duto_runtime.secrets.redaction import Redactor


def compare(topic: str, before: Outcome | None, after: Outcome, differ: Differ, redact: Redactor) -> TrialItem:
    """Compares the published version's outcome, `before`, with the draft's. `before` is None if there is none."""
    differences = (
        [*_compare_rejections(before, after, differ), *_compare_results(before, after, differ)] if before else []
    )
    return TrialItem(
        verdict=_verdict(before, after, bool(differences)),
        input=to_taken(
            topic, redacted(after.input, redact), has_position=bool(after.input.topic), converted=after.converted
        ),
        published=to_handling(before, redact) if before else None,
        draft=to_handling(after, redact),
        differences=differences[:MAX_DIFFERENCES],
    )


def to_taken(topic: str, message: Message, *, has_position: bool, converted: bool = False) -> Taken:
    """Returns a message as the API shows it. Only one that was read from Kafka has a partition and an offset."""
    no_position = {} if has_position else {"partition": None, "offset": None}
    return Taken.model_validate(shown_fields(message) | no_position | {"topic": topic, "converted": converted})


def to_handling(outcome: Outcome, redact: Redactor) -> Handling:
    """Returns an outcome as the API shows it, with secrets redacted."""
    results = [
        Delivery.model_validate(
            shown_fields(redacted(result.message, redact)) | {"topic": result.topic, "outputs": result.outputs}
        )
        for result in outcome.results
    ]
    return Handling(results=results, rejections=outcome.rejections)


def _verdict(before: Outcome | None, after: Outcome, differs: bool) -> Verdict:
    if before is None:
        return "new"
    if len(after.rejections) > len(before.rejections):
        return "newly_rejected"
    if len(after.rejections) < len(before.rejections):
        return "no_longer_rejected"
    if before.results and not after.results:
        return "dropped"
    return "changed" if differs else "same"


def _compare_results(before: Outcome, after: Outcome, differ: Differ) -> list[Difference]:
    """Pairs the results by route and Outputs, so that splitting or renumbering a Transform is not a difference."""
    old, new = ([_result_fields(result) for result in outcome.results] for outcome in (before, after))
    targets = ([(each["route"], each["outputs"]) for each in side] for side in (old, new))
    return differ.compare_results(
        [(None if i is None else old[i], None if j is None else new[j]) for i, j in pair_results(*targets)]
    )


def _result_fields(result: FinalResult) -> Fields:
    outputs = ", ".join(f"n{id}" for id in result.outputs)
    return {"route": result.message.route, "outputs": outputs} | message_fields(result.message)


def _compare_rejections(before: Outcome, after: Outcome, differ: Differ) -> list[Difference]:
    errors = ([f"n{each.node}: {each.error}" for each in outcome.rejections] for outcome in (before, after))
    return [
        differ.difference("rejected", old, new)
        for old, new in zip_longest(*errors, fillvalue=ABSENT)
        if ABSENT in (old, new) or without_line_numbers(old) != without_line_numbers(new)
    ]


def redacted(message: Message, redact: Redactor) -> Message:
    def clean(content: bytes | None) -> bytes | None:
        return content and redact.in_bytes(content)

    headers = [(redact(name), clean(value)) for name, value in message.headers or ()]
    return replace(message, key=clean(message.key), value=clean(message.value), headers=headers)
