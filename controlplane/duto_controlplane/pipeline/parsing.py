"""As much as can be understood of a document, however incomplete, with what could not be."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from duto_controlplane.errors import Problem
from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.compiled import Node, Topic
from duto_controlplane.pipeline.document import FOREVER, MAX_NODES, NodeDocument, PipelineDocument
from duto_controlplane.pipeline.validation_errors import choices, explain
from duto_i18n import tr
from duto_runtime import NodeConfig, NodeType, Traits
from duto_runtime.sdk.duration import seconds
from duto_runtime.sdk.nodetype import installed_types
from duto_runtime.sdk.placeholders import DRAFT
from duto_runtime.sdk.settings import Unresolved
from duto_runtime.secrets.redaction import replace_secrets


@dataclass(frozen=True)
class ParsedNode:
    """A node with its settings understood. `type` is None if unknown, and `config` if it has problems."""

    node: NodeDocument
    type: NodeType | None
    config: NodeConfig | None

    @property
    def kind(self) -> str:
        """`input`, `transform` or `output`, for a known type."""
        return self.node.type.partition(".")[0]

    @property
    def traits(self) -> Traits:
        return self.config.traits() if self.config else Traits()

    @property
    def suffixes(self) -> dict[str, str]:
        """The suffix of each of its topics, by route."""
        if self.kind not in ("input", "transform"):
            return {}
        main = {"": self.node.topic.suffix} if self.traits.main_topic else {}
        return main | {route: route for route in self.traits.routes}


@dataclass(frozen=True)
class ParsedPipeline:
    name: str
    steps: dict[int, ParsedNode] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    def topics(self) -> list[Topic]:
        found = {
            (step.node.id, suffix): Topic(
                name=names.qualified(self.name, step.node.id, suffix),
                node=step.node.id,
                route=route,
                partitions=step.node.topic.partitions,
                retention=None if step.node.topic.retention == FOREVER else seconds(step.node.topic.retention),
                compact=step.node.topic.compact or step.traits.compact,
                max_unread=step.node.topic.max_unread and int(step.node.topic.max_unread),
            )
            for step in self.steps.values()
            for route, suffix in step.suffixes.items()
        }
        return list(found.values())


def parse_pipeline(document: dict[str, Any], types: Mapping[str, NodeType]) -> ParsedPipeline:
    result = ParsedPipeline(str(_given(document).get("name", "")))
    try:
        PipelineDocument.model_validate(_given(document))
    except ValidationError as error:
        result.problems.extend(explain(error, PipelineDocument, None))
    nodes = document.get("nodes")
    for index, raw in enumerate(nodes[:MAX_NODES] if isinstance(nodes, list) else []):
        if (node := _node(raw, index, result.problems)) is None:
            continue
        if node.id in result.steps:
            message, hint = tr("two nodes have the id {node}", node=node.id), tr("Give each node its own id")
            result.problems.append(Problem(code="duplicate_id", node=node.id, path="id", message=message, hint=hint))
        else:
            result.steps[node.id] = _step(node, types, result.problems)
    return result


def unresolved(config: dict[str, Any]) -> Any:
    return replace_secrets(config, lambda name, _: Unresolved(f"{{secret:{name}}}"))


def stored_traits(node: Node) -> Traits:
    """A node that cannot run, for want of its type or of valid settings, asks for nothing."""
    try:
        return installed_types()[node.type].config.model_validate(unresolved(node.config)).traits()
    except (KeyError, ValidationError):
        return Traits()


def _given(mapping: dict[str, Any]) -> dict[str, Any]:
    """A key with nothing after it is a key left out."""
    return {key: value for key, value in mapping.items() if value is not None}


def _node(raw: Any, index: int, problems: list[Problem]) -> NodeDocument | None:
    """The node without its faulty parts, so that the rest of it is still checked."""
    raw = _given(raw) if isinstance(raw, dict) else raw
    try:
        return NodeDocument.model_validate(raw)
    except ValidationError as error:
        faulty = {each["loc"][0] if each["loc"] else "id" for each in error.errors()}
        if "id" in faulty:
            problems.extend(explain(error, NodeDocument, None, "nodes", index))
            return None
        problems.extend(explain(error, NodeDocument, raw["id"]))
        return NodeDocument.model_validate({"type": ""} | {key: raw[key] for key in raw if key not in faulty})


def _step(node: NodeDocument, types: Mapping[str, NodeType], problems: list[Problem]) -> ParsedNode:
    declared = types.get(node.type)
    if declared is None:
        message, hint = tr('there is no node type "{type}"', type=node.type), choices(node.type, types)
        problems.append(Problem(code="unknown_type", node=node.id, path="type", message=message, hint=hint))
        return ParsedNode(node, None, None)
    if node.start != "earliest" and "start" in declared.config.model_fields:
        # Only an Input itself can find the end of its source.
        node = node.model_copy(update={"config": {"start": node.start} | node.config})
    required = {each.alias or name for name, each in declared.config.model_fields.items() if each.is_required()}
    given = {key: value for key, value in node.config.items() if key not in required or not _blank(value)}
    try:
        return ParsedNode(node, declared, declared.config.model_validate(unresolved(given), context=DRAFT))
    except ValidationError as error:
        problems.extend(explain(error, declared.config, node.id, "config"))
        return ParsedNode(node, declared, None)


def _blank(value: Any) -> bool:
    return value is None or value == [] or (isinstance(value, str) and not value.strip())
