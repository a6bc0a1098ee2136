"""`duto try`: the draft's Transforms and the published version's, on the same messages."""

import json
from collections import Counter
from typing import get_args

from duto_controlplane.documents.parsing import parse_document
from duto_controlplane.errors import Invalid
from duto_controlplane.pipeline.parsing import parse_pipeline
from duto_controlplane.platform import Platform
from duto_controlplane.store.database import record
from duto_controlplane.store.pipelines import Pipeline
from duto_controlplane.store.versioned import Document
from duto_controlplane.trials.comparing import compare
from duto_controlplane.trials.differences import Differ
from duto_controlplane.trials.flow import Delivered, Flow, Outcome, Sample
from duto_controlplane.trials.models import Trial, TrialRequest, Verdict
from duto_controlplane.trials.sampling import samples
from duto_controlplane.trials.wiring import Wiring
from duto_runtime import Message
from duto_runtime.sdk.nodetype import installed_types


def try_draft(platform: Platform, name: str, request: TrialRequest, actor: str) -> Trial:
    """A published version that cannot be run does not keep the draft, which may be its cure, from being tried."""
    pipeline, document = _subject(platform, name, request.document)
    draft = _wiring(platform, document | {"name": name})
    published, failure = None, None
    try:
        if pipeline.version:
            published = _wiring(platform, platform.pipelines.version(pipeline, pipeline.version).document)
    except Invalid as invalid:
        failure = invalid
    taken = samples(platform, pipeline, request, draft, published)
    # A trial runs code with secrets, so it is on record like a publish.
    with platform.store.write() as connection:
        record(connection, actor, "pipeline.try", name, messages=len(taken), secrets=sorted(draft.secrets))

    secrets = platform.secrets.values(draft.secrets | (published.secrets if published else set()))
    flow = Flow(platform.builds, secrets, platform.node_environment)
    run = flow.run(draft, taken)
    before: list[Outcome] | list[None] = [None] * len(taken)
    try:
        if published:
            before = flow.run(published, taken).outcomes
            _add_untouched(taken, before, published, draft)
            _add_untouched(taken, run.outcomes, draft, published)
    except Invalid as invalid:
        failure = invalid

    differ = Differ(request.ignore, flow.redact)
    items = [
        compare(draft.label(sample.place), before[index], run.outcomes[index], differ, flow.redact)
        for index, sample in enumerate(taken)
    ]
    counts = Counter(item.verdict for item in items)
    return Trial(
        version=pipeline.version,
        published_error="; ".join(map(str, failure.details["problems"])) if failure else None,
        counts={verdict: counts[verdict] for verdict in get_args(Verdict)},
        items=items,
        printed=run.printed,
        secrets=sorted(draft.secrets),
        stateful=any(step.traits.stateful for step in draft.transforms),
    )


def _subject(platform: Platform, name: str, sent: Document | None) -> tuple[Pipeline, Document]:
    if sent is None:
        pipeline = platform.pipelines.get(name)
        return pipeline, pipeline.draft
    # Read again, to be held to the limits of any other document.
    document = parse_document(json.dumps(sent, separators=(",", ":")).encode(), is_json=True)
    return platform.pipelines.find(name) or Pipeline.blank(name), document


def _wiring(platform: Platform, document: Document) -> Wiring:
    parsed = parse_pipeline(document, installed_types())
    return Wiring(parsed, platform.secrets.names(), platform.builds.of(parsed)[1])


def _add_untouched(taken: list[Sample], outcomes: list[Outcome], own: Wiring, other: Wiring) -> None:
    """A message is its own result for an Output that reads it directly here, and through a Transform in `other`."""
    for sample, outcome in zip(taken, outcomes, strict=True):
        also = other.readers(sample.place, "output")
        outputs = [id for id in own.readers(sample.place, "output") if id in other.steps and id not in also]
        if outputs and all(rejection.node != sample.place.node for rejection in outcome.rejections):
            message = Message(outcome.input.key, outcome.input.value, outcome.input.headers)
            outcome.results.append(Delivered(own.label(sample.place), outputs, message))
