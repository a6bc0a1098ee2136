"""Tries one Transform while it is edited.

Its samples are taken once, through the Transforms before it. Each preview then runs that one node alone, so typing
repeats no other function's effects.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from threading import BoundedSemaphore

from duto_controlplane.errors import ApiError, NotFound, ServiceUnavailable
from duto_controlplane.pipeline.parsing import ParsedNode, ParsedPipeline
from duto_controlplane.pipeline.wiring import node_and_upstream
from duto_controlplane.store.pipelines import Pipeline
from duto_controlplane.trials.comparing import compare, redacted, to_taken
from duto_controlplane.trials.differences import Differ
from duto_controlplane.trials.models import Preview, PreviewRequest, Samples, SamplesRequest, TrialRequest
from duto_controlplane.trials.runner import RUN_SECONDS, Sample, TransformRunner, input_messages
from duto_controlplane.trials.sampling import take_within_limits
from duto_controlplane.trials.service import TrialService
from duto_controlplane.trials.wiring import secret_names
from duto_i18n import tr
from duto_runtime import Proposal

PREVIEW_SECONDS = 20
MAX_PREVIEWS = 3
"""The most previews that run at once. Each has a process."""


@dataclass(frozen=True)
class PreviewService:
    trials: TrialService
    _slots: BoundedSemaphore = field(default_factory=lambda: BoundedSemaphore(MAX_PREVIEWS))

    def samples(self, name: str, id: int, request: SamplesRequest, actor: str) -> Samples:
        """Returns the messages that would reach a Transform, and the settings that its type proposes for them."""
        trial = TrialRequest.model_construct(**dict(request))
        pipeline, parsed = self._up_to(name, id, trial)
        node = parsed.nodes[id]
        wiring = self.trials.wire(_without_settings(parsed, node))
        samples = self.trials.sampler.samples(pipeline, trial, wiring, None)
        earlier = [each for each in wiring.transforms if each.id != id]
        runner = self._runner(name, earlier, samples, actor, RUN_SECONDS)
        run = runner.run(wiring, samples, earlier)
        _, arriving = input_messages(wiring, node, run.topics)
        messages = [redacted(each, runner.redact) for each in take_within_limits(arriving[::-1], request.limit)[::-1]]
        propose = node.type and node.type.propose
        proposal = propose(node.document.config, messages) if propose else Proposal()
        return Samples(
            items=[to_taken(each.topic.removeprefix(f"{name}-"), each, has_position=False) for each in messages],
            rejections=[each for outcome in run.outcomes for each in outcome.rejections][: request.limit],
            proposed=dict(proposal.settings),
            notes=list(proposal.notes),
        )

    def preview(self, name: str, id: int, request: PreviewRequest, actor: str) -> Preview:
        """Runs one Transform on messages of the topics that it reads."""
        with self._slot():
            _, parsed = self._up_to(name, id, TrialRequest.model_construct(**dict(request)))
            wiring = self.trials.wire(parsed)
            sources = {wiring.label(ref): ref for ref in wiring.sources[id]}
            if any((given.topic not in sources) if given.topic else len(sources) != 1 for given in request.messages):
                message = tr(
                    "give each message a `topic` that n{node} reads: {topics}", node=id, topics=", ".join(sources)
                )
                raise ApiError(message, code="missing_topic")
            samples = [Sample.of(given, sources[given.topic or min(sources)]) for given in request.messages]
            runner = self._runner(name, [wiring.nodes[id]], samples, actor, PREVIEW_SECONDS)
            run = runner.run(wiring, samples, [wiring.nodes[id]])
        differ = Differ((), runner.redact)
        return Preview(
            topics=[wiring.label(ref) for ref in wiring.topics if ref.node == id],
            items=[
                compare(wiring.label(sample.topic), None, outcome, differ, runner.redact)
                for sample, outcome in zip(samples, run.outcomes, strict=True)
            ],
        )

    @contextmanager
    def _slot(self) -> Iterator[None]:
        if not self._slots.acquire(blocking=False):
            raise ServiceUnavailable(
                tr("{count} previews are running already. Try again in a moment", count=MAX_PREVIEWS), code="busy"
            )
        try:
            yield
        finally:
            self._slots.release()

    def _up_to(self, name: str, id: int, request: TrialRequest) -> tuple[Pipeline, ParsedPipeline]:
        """Returns only the node and those that feed it, so that the rest of the draft may be unfinished."""
        pipeline, document = self.trials.pipeline_and_document(name, request.document)
        parsed = self.trials.parse(pipeline, document | {"name": name}, request)
        if id not in parsed.nodes or parsed.nodes[id].kind != "transform":
            raise NotFound(tr("the draft of {pipeline} has no Transform n{node}", pipeline=name, node=id))
        reached = {node.id for node in node_and_upstream(parsed, parsed.nodes[id])}
        nodes = {each: node for each, node in parsed.nodes.items() if each in reached}
        return pipeline, replace(parsed, nodes=nodes, problems=[each for each in parsed.problems if each.node in nodes])

    def _runner(
        self, name: str, nodes: list[ParsedNode], samples: Collection[Sample], actor: str, seconds: int
    ) -> TransformRunner:
        """Only a program or a secret makes a run worth a line of the audit log, which typing would otherwise fill."""
        secrets = {secret for node in nodes for secret in secret_names(node)}
        if secrets or any(node.type and node.type.sandbox for node in nodes):
            self.trials.audit(name, actor, samples, secrets)
        return self.trials.runner(secrets, seconds)


def _without_settings(parsed: ParsedPipeline, node: ParsedNode) -> ParsedPipeline:
    """Drops a node's settings and their problems, since its samples are what the user needs to write them."""
    blank = ParsedNode(node.document.model_copy(update={"config": {}}), node.type, None)
    problems = [each for each in parsed.problems if not (each.node == node.id and each.path.startswith("config"))]
    return replace(parsed, nodes=parsed.nodes | {node.id: blank}, problems=problems)
