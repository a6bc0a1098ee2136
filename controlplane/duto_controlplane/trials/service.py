"""Implements `duto try`, which runs the draft's and the published version's Transforms on the same messages."""

import json
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import get_args

from duto_controlplane.builds import Builds
from duto_controlplane.documents.parsing import parse_document
from duto_controlplane.errors import Invalid
from duto_controlplane.pipeline.parsing import ParsedPipeline, parse_pipeline
from duto_controlplane.pipeline.patterns import with_assumed_tables, with_published_tables
from duto_controlplane.store.database import Store, record_audit
from duto_controlplane.store.pipelines import Pipeline, Pipelines
from duto_controlplane.store.secrets import Secrets
from duto_controlplane.store.versioned import Document
from duto_controlplane.trials.comparing import compare
from duto_controlplane.trials.differences import Differ
from duto_controlplane.trials.models import Trial, TrialRequest, Verdict
from duto_controlplane.trials.runner import RUN_SECONDS, FinalResult, Outcome, Sample, TransformRunner
from duto_controlplane.trials.sampling import Sampler
from duto_controlplane.trials.wiring import Wiring
from duto_i18n import join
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
        """Runs a trial. The draft is tried even if the published version cannot run, since it may be the fix."""
        pipeline, document = self.pipeline_and_document(name, request.document)
        draft = self._wiring(pipeline, document | {"name": name}, request)
        published, published_error = None, None
        try:
            if pipeline.version:
                published = self._wiring(pipeline, self.pipelines.version(pipeline, pipeline.version).document, request)
        except Invalid as error:
            published_error = error
        samples = self.sampler.samples(pipeline, request, draft, published)
        self.audit(name, actor, samples, draft.secrets)
        runner = self.runner(draft.secrets | (published.secrets if published else set()), RUN_SECONDS)
        run = runner.run(draft, samples)
        before: list[Outcome] | list[None] = [None] * len(samples)
        try:
            if published:
                before = runner.run(published, samples).outcomes
                _add_direct_results(samples, before, published, draft)
                _add_direct_results(samples, run.outcomes, draft, published)
        except Invalid as error:
            published_error = error

        differ = Differ(request.ignore, runner.redact)
        items = [
            compare(draft.label(sample.topic), before[index], run.outcomes[index], differ, runner.redact)
            for index, sample in enumerate(samples)
        ]
        counts = Counter(item.verdict for item in items)
        return Trial(
            version=pipeline.version,
            published_error=join("; ", published_error.details["problems"]) if published_error else None,
            counts={verdict: counts[verdict] for verdict in get_args(Verdict)},
            items=items,
            printed=run.printed,
            secrets=sorted(draft.secrets),
            stateful=any(node.traits.stateful for node in draft.transforms),
        )

    def audit(self, name: str, actor: str, samples: Collection[Sample], secrets: Collection[str]) -> None:
        """A trial runs code with secrets, so it goes in the audit log, like a publish."""
        with self.store.write() as connection:
            record_audit(connection, actor, "pipeline.try", name, messages=len(samples), secrets=sorted(secrets))

    def runner(self, secrets: set[str], seconds: int) -> TransformRunner:
        return TransformRunner(self.builds, self.secrets.values(secrets), self.node_environment, seconds)

    def pipeline_and_document(self, name: str, sent: Document | None) -> tuple[Pipeline, Document]:
        """Returns the pipeline with the document to try: the one that was sent, or else the draft."""
        if sent is None:
            pipeline = self.pipelines.get(name)
            return pipeline, pipeline.draft
        # It is parsed again, so that the limits of every other document apply to it.
        document = parse_document(json.dumps(sent, separators=(",", ":")).encode(), is_json=True)
        return self.pipelines.find(name) or Pipeline.empty(name), document

    def _wiring(self, pipeline: Pipeline, document: Document, request: TrialRequest) -> Wiring:
        return self.wire(self.parse(pipeline, document, request))

    def parse(self, pipeline: Pipeline, document: Document, request: TrialRequest) -> ParsedPipeline:
        parsed = with_published_tables(parse_pipeline(document, installed_types()), pipeline.published)
        return with_assumed_tables(parsed, [request.topic, *(given.topic for given in request.messages or ())])

    def wire(self, parsed: ParsedPipeline) -> Wiring:
        _, flaws = self.builds.build_all(parsed)
        return Wiring(parsed, self.secrets.names(), flaws)


def _add_direct_results(samples: list[Sample], outcomes: list[Outcome], version: Wiring, other: Wiring) -> None:
    """Adds each sample as its own result for an Output that reads its topic directly in `version`, but not in `other`.

    So adding or removing the only Transform before an Output can be compared like any other change.
    """
    for sample, outcome in zip(samples, outcomes, strict=True):
        direct_in_other = other.readers(sample.topic, "output")
        direct = version.readers(sample.topic, "output")
        outputs = [id for id in direct if id in other.nodes and id not in direct_in_other]
        if outputs:
            messages = (Message(each.key, each.value, each.headers) for each in outcome.received)
            outcome.results += (FinalResult(version.label(sample.topic), outputs, message) for message in messages)
