"""One version of a pipeline, as a trial needs it: its Transforms in order, and who reads each topic."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from duto_controlplane.errors import ApiError, Invalid, Problem
from duto_controlplane.pipeline.compiled import CompiledPipeline
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.parsing import ParsedNode, ParsedPipeline
from duto_controlplane.pipeline.validate import validate
from duto_controlplane.pipeline.validation_errors import choices
from duto_controlplane.pipeline.wiring import in_order, sources
from duto_i18n import tr
from duto_runtime import Flaw
from duto_runtime.secrets.redaction import secret_references


class Place(NamedTuple):
    """A topic, in terms that hold from one version to the next: a main topic's suffix may change."""

    node: int
    route: str


class Wiring:
    def __init__(
        self, parsed: ParsedPipeline, secrets: Collection[str] | None, flaws: Mapping[int, Collection[Flaw]]
    ) -> None:
        """Raises `Invalid`, but not for what only keeps an Input or an Output from running."""
        facts = Facts(published=CompiledPipeline(name=parsed.name), secrets=secrets, flaws=flaws)
        if problems := [problem for problem in validate(parsed, facts) if _is_obstacle(problem, parsed)]:
            raise Invalid(problems)
        self.name = parsed.name
        self.steps = parsed.steps
        self.transforms = [step for step in in_order(parsed) if step.kind == "transform"]
        self.topics = {Place(topic.node, topic.route): topic for topic in parsed.topics()}
        places = {topic.name: place for place, topic in self.topics.items()}
        self.sources = {id: [places[name] for name in sources(parsed, step)] for id, step in self.steps.items()}
        self._readers: dict[tuple[Place, str], list[int]] = {}
        for id, reads in sorted(self.sources.items()):
            for place in reads:
                self._readers.setdefault((place, self.steps[id].kind), []).append(id)

    @property
    def secrets(self) -> set[str]:
        return {name for step in self.transforms for name in secrets_of(step)}

    def readers(self, place: Place, kind: str) -> list[int]:
        return self._readers.get((place, kind), [])

    def label(self, place: Place) -> str:
        """As `from` names it."""
        return self.topics[place].name.removeprefix(f"{self.name}-")

    def entries(self, reference: str | None, other: "Wiring | None" = None) -> list[Place]:
        """The topics that a Transform reads, here or in `other`: those that `reference` names, or else the Inputs'."""
        read = [p for p in self.topics if self.readers(p, "transform") or (other and other.readers(p, "transform"))]
        if not read:
            raise ApiError(
                tr("{name} has no Transform, so there is nothing to run", name=self.name), code="no_transform"
            )
        if reference is None:
            return [place for place in read if self.steps[place.node].kind == "input"]
        if named := [p for p in read if reference in (f"n{p.node}", self.label(p), self.topics[p].name)]:
            return named
        hint = choices("", map(self.label, read))
        raise ApiError(
            tr('"{reference}" names no topic that a Transform reads. {hint}', reference=reference, hint=hint),
            code="missing_topic",
        )

    def entry(self, reference: str | None, other: "Wiring | None" = None) -> Place:
        """Where a given message enters. A node's name stands for its main topic."""
        places = self.entries(reference, other)
        main = [place for place in places if reference and not place.route]
        if len(main or places) > 1:
            raise ApiError(
                f"say in which topic messages enter. {choices('', map(self.label, places))}", code="no_topic"
            )
        return (main or places)[0]


def secrets_of(step: ParsedNode) -> set[str]:
    return set(secret_references(step.node.config).values())


def _is_obstacle(problem: Problem, parsed: ParsedPipeline) -> bool:
    step = None if problem.node is None else parsed.steps.get(problem.node)
    if step is None or step.type is None:
        return problem.code != "no_output"
    if step.kind == "output":
        return problem.path.startswith("from") and problem.code != "reads_nothing"
    return step.kind == "transform" or problem.code not in ("missing_secret", "missing_extra")
