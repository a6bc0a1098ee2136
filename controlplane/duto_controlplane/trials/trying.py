"""`duto try`: the draft's Transforms and the published version's, on the same messages."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args

from duto_controlplane.builds import Builds
from duto_controlplane.documents.parsing import parse_document
from duto_controlplane.errors import Invalid
from duto_controlplane.pipeline.parsing import parse_pipeline
from duto_controlplane.store.database import Store, record
from duto_controlplane.store.pipelines import Pipeline, Pipelines
from duto_controlplane.store.secrets import Secrets
from duto_controlplane.store.versioned import Document
from duto_controlplane.trials.comparing import compare
from duto_controlplane.trials.differences import Differ
from duto_controlplane.trials.models import Trial, TrialRequest, Verdict
from duto_controlplane.trials.runner import Delivered, Flow, Outcome, Sample
from duto_controlplane.trials.sampling import Sampler
from duto_controlplane.trials.wiring import Wiring
from duto_runtime import Message
from duto_runtime.sdk.nodetype import installed_types


@dataclass(frozen=True, kw_only=True)
class TrialService:
    """Runs a draft's Transforms beside the published version's."""

    store: Store
    pipelines: Pipelines
    secrets: Secrets
    builds: Builds
    node_environment: Mapping[str, str]
    sampler: Sampler

    def try_draft(self, name: str, request: TrialRequest, actor: str) -> Trial:
        """A published version that cannot be run does not keep the draft, which may be its cure, from being tried."""
        pipeline, document = self._subject(name, request.document)
        draft = self._wiring(document | {"name": name})
        published, failure = None, None
        try:
            if pipeline.version:
                published = self._wiring(self.pipelines.version(pipeline, pipeline.version).document)
        except Invalid as invalid:
            failure = invalid
        taken = self.sampler.samples(pipeline, request, draft, published)
        # A trial runs code with secrets, so it is on record like a publish.
        with self.store.write() as connection:
            record(connection, actor, "pipeline.try", name, messages=len(taken), secrets=sorted(draft.secrets))

        secrets = self.secrets.values(draft.secrets | (published.secrets if published else set()))
        flow = Flow(self.builds, secrets, self.node_environment)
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

    def _subject(self, name: str, sent: Document | None) -> tuple[Pipeline, Document]:
        if sent is None:
            pipeline = self.pipelines.get(name)
            return pipeline, pipeline.draft
        # Read again, to be held to the limits of any other document.
        document = parse_document(json.dumps(sent, separators=(",", ":")).encode(), is_json=True)
        return self.pipelines.find(name) or Pipeline.blank(name), document

    def _wiring(self, document: Document) -> Wiring:
        parsed = parse_pipeline(document, installed_types())
        return Wiring(parsed, self.secrets.names(), self.builds.of(parsed)[1])


def _add_untouched(taken: list[Sample], outcomes: list[Outcome], own: Wiring, other: Wiring) -> None:
    """A message is its own result for an Output that reads it directly here, and through a Transform in `other`."""
    for sample, outcome in zip(taken, outcomes, strict=True):
        also = other.readers(sample.place, "output")
        outputs = [id for id in own.readers(sample.place, "output") if id in other.steps and id not in also]
        if outputs and all(rejection.node != sample.place.node for rejection in outcome.rejections):
            message = Message(outcome.input.key, outcome.input.value, outcome.input.headers)
            outcome.results.append(Delivered(own.label(sample.place), outputs, message))
