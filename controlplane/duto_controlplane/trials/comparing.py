"""What the published version and the draft made of one message, side by side and with secrets blanked."""

from itertools import zip_longest
from typing import Any

from msgspec.structs import replace

from duto_controlplane.kafka.messages import shown
from duto_controlplane.trials.differences import ABSENT, MAX_DIFFERENCES, Differ, Fields, fields, pairing, without_lines
from duto_controlplane.trials.models import Delivery, Difference, Handling, Taken, TrialItem, Verdict
from duto_controlplane.trials.runner import Delivered, Outcome
from duto_runtime import Message
from duto_runtime.secrets.redaction import Redactor


def compare(topic: str, before: Outcome | None, after: Outcome, differ: Differ, redact: Redactor) -> TrialItem:
    differences = [*_of_rejections(before, after, differ), *_of_results(before, after, differ)] if before else []
    unread = {} if after.input.topic else {"partition": None, "offset": None}
    return TrialItem(
        verdict=_verdict(before, after, bool(differences)),
        input=Taken.model_validate(_shown(after.input, redact) | unread | {"topic": topic}),
        published=handling(before, redact) if before else None,
        draft=handling(after, redact),
        differences=differences[:MAX_DIFFERENCES],
    )


def handling(outcome: Outcome, redact: Redactor) -> Handling:
    results = [
        Delivery.model_validate(_shown(result.message, redact) | {"topic": result.topic, "outputs": result.outputs})
        for result in outcome.results
    ]
    return Handling(results=results, rejections=outcome.rejections)


def _verdict(before: Outcome | None, after: Outcome, differs: bool) -> Verdict:
    if before is None:
        return "new"
    if len(after.rejections) != len(before.rejections):
        return "newly_rejected" if len(after.rejections) > len(before.rejections) else "no_longer_rejected"
    if before.results and not after.results:
        return "dropped"
    return "changed" if differs else "same"


def _of_results(before: Outcome, after: Outcome, differ: Differ) -> list[Difference]:
    """Results are matched by where they go, so a Transform that is split in two or renumbered changes nothing."""
    old, new = ([_fields(result) for result in outcome.results] for outcome in (before, after))
    places = ([(each["route"], each["outputs"]) for each in side] for side in (old, new))
    return differ.of_results(
        [(None if i is None else old[i], None if j is None else new[j]) for i, j in pairing(*places)]
    )


def _fields(result: Delivered) -> Fields:
    outputs = ", ".join(f"n{id}" for id in result.outputs)
    return {"route": result.message.route, "outputs": outputs} | fields(result.message)


def _of_rejections(before: Outcome, after: Outcome, differ: Differ) -> list[Difference]:
    errors = ([f"n{each.node}: {each.error}" for each in outcome.rejections] for outcome in (before, after))
    return [
        differ.difference("rejected", old, new)
        for old, new in zip_longest(*errors, fillvalue=ABSENT)
        if ABSENT in (old, new) or without_lines(old) != without_lines(new)
    ]


def _shown(message: Message, redact: Redactor) -> dict[str, Any]:
    def blanked(content: bytes | None) -> bytes | None:
        return content and redact.in_bytes(content)

    headers = [(redact(name), blanked(value)) for name, value in message.headers or ()]
    return shown(replace(message, key=blanked(message.key), value=blanked(message.value), headers=headers))
