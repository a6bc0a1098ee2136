"""Describes one version of a pipeline as a trial needs it: its Transforms in order, and each topic's readers."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from duto_controlplane.errors import ApiError, Invalid, Problem
from duto_controlplane.pipeline.compiled import CompiledPipeline
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.parsing import ParsedNode, ParsedPipeline
from duto_controlplane.pipeline.validate import validate
from duto_controlplane.pipeline.validation_errors import suggest_choice
from duto_controlplane.pipeline.wiring import source_topics, topological_order
from duto_i18n import tr
from duto_runtime import Flaw
from duto_runtime.secrets.redaction import secret_references


class TopicRef(NamedTuple):
    """Identifies a topic across versions. Its name would not do, because a main topic's suffix may change."""

    node: int
    route: str


class Wiring:
    """Holds the nodes and topics of a pipeline whose Transforms can be run."""

    def __init__(
        self, parsed: ParsedPipeline, secrets: Collection[str] | None, flaws: Mapping[int, Collection[Flaw]]
    ) -> None:
        """Validates the pipeline. Raises `Invalid`, but not for what only keeps an Input or an Output from running."""
        facts = Facts(published=CompiledPipeline(name=parsed.name), secrets=secrets, flaws=flaws)
        if problems := [problem for problem in validate(parsed, facts) if _blocks_trial(problem, parsed)]:
            raise Invalid(problems)
        self.name = parsed.name
        self.nodes = parsed.nodes
        self.transforms = [node for node in topological_order(parsed) if node.kind == "transform"]
        self.topics = {TopicRef(topic.node, topic.route): topic for topic in parsed.topics()}
        refs = {topic.name: ref for ref, topic in self.topics.items()}
        self.sources = {id: [refs[name] for name in source_topics(parsed, node)] for id, node in self.nodes.items()}
        self._readers: dict[tuple[TopicRef, str], list[int]] = {}
        for id, source_refs in sorted(self.sources.items()):
            for ref in source_refs:
                self._readers.setdefault((ref, self.nodes[id].kind), []).append(id)

    @property
    def secrets(self) -> set[str]:
        """The names of the secrets that the Transforms use."""
        return {name for node in self.transforms for name in secret_names(node)}

    def readers(self, ref: TopicRef, kind: str) -> list[int]:
        return self._readers.get((ref, kind), [])

    def label(self, ref: TopicRef) -> str:
        """Returns the topic's name as `from` writes it, like `n1-out`."""
        return self.topics[ref].name.removeprefix(f"{self.name}-")

    def entry_topics(self, reference: str | None, other: "Wiring | None" = None) -> list[TopicRef]:
        """Returns the topics where messages can enter: those that `reference` names, or else the Inputs' topics.

        Only a topic that a Transform reads counts, in this version or in `other`.
        """
        versions = [self, other] if other else [self]
        transform_sources = [
            ref for ref in self.topics if any(version.readers(ref, "transform") for version in versions)
        ]
        if not transform_sources:
            message = tr("{pipeline} has no Transform, so there is nothing to run", pipeline=self.name)
            raise ApiError(message, code="no_transform")
        if reference is None:
            return [ref for ref in transform_sources if self.nodes[ref.node].kind == "input"]
        named = [
            ref for ref in transform_sources if reference in (f"n{ref.node}", self.label(ref), self.topics[ref].name)
        ]
        if named:
            return named
        hint = suggest_choice("", map(self.label, transform_sources))
        message = tr('"{reference}" names no topic that a Transform reads. {hint}', reference=reference, hint=hint)
        raise ApiError(message, code="missing_topic")

    def entry_topic(self, reference: str | None, other: "Wiring | None" = None) -> TopicRef:
        """Returns the one topic where a given message enters. A node's name, like `n1`, means its main topic."""
        refs = self.entry_topics(reference, other)
        main = [ref for ref in refs if reference and not ref.route]
        if len(main or refs) > 1:
            hint = suggest_choice("", map(self.label, refs))
            raise ApiError(tr("say in which topic messages enter. {hint}", hint=hint), code="no_topic")
        return (main or refs)[0]


def secret_names(node: ParsedNode) -> set[str]:
    return set(secret_references(node.document.config).values())


def _blocks_trial(problem: Problem, parsed: ParsedPipeline) -> bool:
    """Tells whether the problem keeps the Transforms from being run. Inputs and Outputs are never started."""
    node = None if problem.node is None else parsed.nodes.get(problem.node)
    if node is None or node.type is None:
        return problem.code != "no_output"
    if node.kind == "transform":
        return True
    if node.kind == "output":
        # Only its `from` matters, to say which Output gets a result.
        return problem.path.startswith("from") and problem.code != "reads_nothing"
    # An Input's settings give the topics and the keys, but it needs no secret or driver for that.
    return problem.code not in ("missing_secret", "missing_extra")
