"""Parses as much of a pipeline document as it can, however incomplete, and lists the problems of the rest."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from duto_controlplane.errors import Problem
from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.compiled import Node, Topic
from duto_controlplane.pipeline.document import FOREVER, MAX_NODES, NodeDocument, PipelineDocument
from duto_controlplane.pipeline.resolved import ResolvedNode
from duto_controlplane.pipeline.validation_errors import explain_errors, suggest_choice
from duto_i18n import tr
from duto_runtime import NodeConfig, NodeType, SourceTable, Traits
from duto_runtime.sdk.duration import seconds
from duto_runtime.sdk.nodetype import installed_types
from duto_runtime.sdk.placeholders import DRAFT
from duto_runtime.sdk.settings import Unresolved
from duto_runtime.sdk.spec import Spec
from duto_runtime.secrets.redaction import replace_secrets


@dataclass(frozen=True)
class ParsedNode:
    """Holds a node's entry in the document, with its type and its validated `config`."""

    document: NodeDocument
    type: NodeType | None
    """None if no such type is installed."""
    config: NodeConfig | None
    """None if the settings have problems."""
    found_tables: tuple[SourceTable, ...] = ()
    """The tables that its patterns select. They count among the routes and tables of its `traits`."""

    @property
    def id(self) -> int:
        return self.document.id

    @property
    def kind(self) -> str:
        """The first part of the type's name: `input`, `transform` or `output`, if the type is known."""
        return self.document.type.partition(".")[0]

    @cached_property
    def traits(self) -> Traits:
        traits = self.config.traits() if self.config else Traits()
        return replace(
            traits,
            routes=(*traits.routes, *(table.route for table in self.found_tables)),
            tables=(*traits.tables, *((table.schema, table.name) for table in self.found_tables)),
        )

    @property
    def suffixes(self) -> dict[str, str]:
        """The suffix of each of its topics, by route."""
        if self.kind not in ("input", "transform"):
            return {}
        main = {"": self.document.topic.suffix} if self.traits.main_topic else {}
        return main | {route: route for route in self.traits.routes}


@dataclass(frozen=True)
class ParsedPipeline:
    """Holds the nodes that could be parsed, by id, and the problems that parsing found."""

    name: str
    nodes: dict[int, ParsedNode] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    def topics(self) -> list[Topic]:
        """Returns the topics that the nodes write, without their orderings. Two routes with one suffix give one."""
        topics = {}
        for id, node in self.nodes.items():
            settings = node.document.topic
            for route, suffix in node.suffixes.items():
                topics[id, suffix] = Topic(
                    name=names.qualified(self.name, id, suffix),
                    node=id,
                    route=route,
                    partitions=settings.partitions,
                    retention=None if settings.retention == FOREVER else seconds(settings.retention),
                    compact=settings.compact or node.traits.compact,
                    max_unread=settings.max_unread and int(settings.max_unread),
                )
        return list(topics.values())


def parse_pipeline(document: dict[str, Any], types: Mapping[str, NodeType]) -> ParsedPipeline:
    parsed = ParsedPipeline(str(_without_nulls(document).get("name", "")))
    try:
        PipelineDocument.model_validate(_without_nulls(document))
    except ValidationError as error:
        parsed.problems.extend(explain_errors(error, PipelineDocument, None))
    entries = document.get("nodes")
    for index, entry in enumerate(entries[:MAX_NODES] if isinstance(entries, list) else []):
        if (node := _parse_entry(entry, index, parsed.problems)) is None:
            continue
        if node.id in parsed.nodes:
            message, hint = tr("two nodes have the id {node}", node=node.id), tr("Give each node its own id")
            parsed.problems.append(Problem(code="duplicate_id", node=node.id, path="id", message=message, hint=hint))
        else:
            parsed.nodes[node.id] = _parse_config(node, types, parsed.problems)
    return parsed


def with_secret_placeholders(config: dict[str, Any]) -> Any:
    """Replaces each `{secret: NAME}` with a placeholder, so that the settings can be validated without its value."""
    return replace_secrets(config, lambda name, _: Unresolved(f"{{secret:{name}}}"))


def stored_traits(node: Node | ResolvedNode | Spec) -> Traits:
    """Returns a published node's traits, or the defaults if its type is missing or its settings are now invalid."""
    try:
        return installed_types()[node.type].config.model_validate(with_secret_placeholders(node.config)).traits()
    except (KeyError, ValidationError):
        return Traits()


def _without_nulls(mapping: dict[str, Any]) -> dict[str, Any]:
    """Drops the keys that have no value, since YAML reads `key:` as null."""
    return {key: value for key, value in mapping.items() if value is not None}


def _parse_entry(entry: Any, index: int, problems: list[Problem]) -> NodeDocument | None:
    """Parses a node without its invalid keys, so that the rest is still checked. Returns None if it has no valid id."""
    entry = _without_nulls(entry) if isinstance(entry, dict) else entry
    try:
        return NodeDocument.model_validate(entry)
    except ValidationError as error:
        invalid_keys = {each["loc"][0] if each["loc"] else "id" for each in error.errors()}
        if "id" in invalid_keys:
            problems.extend(explain_errors(error, NodeDocument, None, "nodes", index))
            return None
        problems.extend(explain_errors(error, NodeDocument, entry["id"]))
        return NodeDocument.model_validate({"type": ""} | {key: entry[key] for key in entry if key not in invalid_keys})


def _parse_config(node: NodeDocument, types: Mapping[str, NodeType], problems: list[Problem]) -> ParsedNode:
    node_type = types.get(node.type)
    if node_type is None:
        message, hint = tr('there is no node type "{type}"', type=node.type), suggest_choice(node.type, types)
        problems.append(Problem(code="unknown_type", node=node.id, path="type", message=message, hint=hint))
        return ParsedNode(node, None, None)
    model = node_type.config
    if node.start != "earliest" and "start" in model.model_fields:
        # Only an Input itself can find the end of its source, so `start` becomes one of its settings.
        node = node.model_copy(update={"config": {"start": node.start} | node.config})
    required = {each.alias or name for name, each in model.model_fields.items() if each.is_required()}
    # A required setting that is blank is reported as missing.
    settings = {key: value for key, value in node.config.items() if key not in required or not _is_blank(value)}
    try:
        return ParsedNode(node, node_type, model.model_validate(with_secret_placeholders(settings), context=DRAFT))
    except ValidationError as error:
        problems.extend(explain_errors(error, model, node.id, "config"))
        return ParsedNode(node, node_type, None)


def _is_blank(value: Any) -> bool:
    return value is None or value == [] or (isinstance(value, str) and not value.strip())
