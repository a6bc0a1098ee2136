"""Finds every reason why a pipeline cannot be published, so that a user sees them all at once."""

from collections.abc import Iterable, Iterator

from duto_controlplane.errors import Problem
from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.document import MAX_PARTITIONS
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.mirrors import TypedNode, why_not_verifiable
from duto_controlplane.pipeline.parsing import ParsedNode, ParsedPipeline
from duto_controlplane.pipeline.patterns import missing_table_problems
from duto_controlplane.pipeline.validation_errors import dotted_path, secret_problem
from duto_controlplane.pipeline.wiring import node_and_upstream, source_topics, wiring_problems, writers
from duto_i18n import tr, trn
from duto_runtime.sdk.nodetype import is_installed
from duto_runtime.secrets.redaction import SettingPath, flagged, secret_references

Finding = tuple[str, str, str, str]
"""The code, path, message and hint of a problem with one node."""

_PARSE_ERRORS = ("required", "invalid_setting")
_CAUSED_BY_INVALID_SETTING = ("invalid_name", "unknown_type", "type_changed", "reads_nothing")
_CAUSED_BY_INVALID_NODE = ("no_input", "no_output", "missing_node")


def validate(parsed: ParsedPipeline, facts: Facts) -> list[Problem]:
    """Returns the problems of the whole pipeline, and then those of each node."""
    problems = [
        *parsed.problems,
        *_pipeline_problems(parsed, facts),
        *wiring_problems(parsed),
        *missing_table_problems(parsed, facts),
        *_port_problems(parsed, facts),
        *_state_problems(parsed, facts),
        *_verify_problems(parsed),
        *_rekeying_problems(parsed),
    ]
    for id, node in parsed.nodes.items():
        findings = [*_check_type(node, facts), *_check_common_settings(node), *_check_secrets(node, facts)]
        problems += _as_problems(id, findings)
        problems += _compile_errors(id, facts)
    return sorted(_root_causes(problems), key=lambda problem: -1 if problem.node is None else problem.node)


def problems_before_connecting(parsed: ParsedPipeline, id: int, facts: Facts) -> list[Problem]:
    """Returns the problems that keep one node from even trying its connection."""
    node = parsed.nodes[id]
    parse_problems = [each for each in parsed.problems if each.node == id and each.path.startswith(("config", "type"))]
    return parse_problems + _as_problems(id, [*_check_type(node, facts), *_check_secrets(node, facts)])


def has_too_many_partitions(parsed: ParsedPipeline) -> bool:
    return sum(topic.partitions for topic in parsed.topics()) > MAX_PARTITIONS


def misplaced_secrets(node: ParsedNode) -> list[SettingPath]:
    """Returns the paths of the secrets in settings that the control plane has to read itself."""
    plain_settings = [path for path, _ in flagged(node.config, "plain")] if node.config else []
    secrets = secret_references(node.document.config)
    return [path for path in secrets if any(path[: len(setting)] == setting for setting in plain_settings)]


def _as_problems(node: int, findings: Iterable[Finding]) -> list[Problem]:
    return [Problem(code=code, node=node, path=path, message=text, hint=hint) for code, path, text, hint in findings]


def _root_causes(problems: list[Problem]) -> Iterator[Problem]:
    """Drops duplicates, and the problems that only follow from a setting or a node that could not be parsed."""
    invalid_settings = {(each.node, each.path.partition(".")[0]) for each in problems if each.code in _PARSE_ERRORS}
    has_invalid_node = any(each.path.startswith("nodes.") for each in problems)
    for problem in dict.fromkeys(problems):
        if problem.code in _CAUSED_BY_INVALID_NODE and has_invalid_node:
            continue
        if problem.code in _CAUSED_BY_INVALID_SETTING and (problem.node, problem.path) in invalid_settings:
            continue
        yield problem


def _pipeline_problems(parsed: ParsedPipeline, facts: Facts) -> Iterator[Problem]:
    if not names.is_pipeline_name(parsed.name):
        yield Problem(code="invalid_name", path="name", message=tr("this cannot name a pipeline"), hint=names.NAME_RULE)
    if has_too_many_partitions(parsed):
        message = tr("the topics have more than {limit} partitions in all", limit=MAX_PARTITIONS)
        yield Problem(code="too_many_partitions", path="nodes", message=message, hint=tr("Lower `topic.partitions`"))
    writers = {topic.name: topic.node for topic in parsed.topics()}
    for topic in sorted(facts.foreign_topics):
        yield Problem(
            code="topic_taken",
            node=writers.get(topic),
            path="topic",
            message=tr("the cluster has a topic {topic} that this Duto did not make", topic=topic),
            hint=tr("Delete that topic, or choose another `topic.suffix` or pipeline name"),
        )


def _port_problems(parsed: ParsedPipeline, facts: Facts) -> Iterator[Problem]:
    owners = {port: f"n{id}" for id, port in facts.ports.items()} | dict(facts.taken_ports)
    for id, node in parsed.nodes.items():
        if (listen := node.traits.listen) and listen.port:
            owner = owners.setdefault(listen.port, f"n{id}")
            if owner != f"n{id}":
                message = tr("port {port} is used by {node}", port=listen.port, node=owner)
                hint = tr("Choose another, or leave it out and Duto picks one")
                yield Problem(code="port_taken", node=id, path="config.port", message=message, hint=hint)


def _verify_problems(parsed: ParsedPipeline) -> Iterator[Problem]:
    for id, node in parsed.nodes.items():
        path = [node, *writers(parsed, node)]
        if node.document.verify and all(each.config for each in path):
            output, *others = (TypedNode(each.id, each.document.type, each.traits) for each in path)
            if reason := why_not_verifiable(output, others):
                message = tr("this node cannot be verified: {reason}", reason=reason)
                yield Problem(code="not_a_mirror", node=id, path="verify", message=message, hint=tr("Remove `verify`"))


def _rekeying_problems(parsed: ParsedPipeline) -> Iterator[Problem]:
    for id, node in parsed.nodes.items():
        if node.kind == "transform" and node.traits.key_fields and (source := _change_source(parsed, node)):
            message = tr(
                "n{node} sends change events, which must keep their key: a delete has nothing else to find its row",
                node=source.id,
            )
            yield Problem(code="rekeys_changes", node=id, path="config.key", message=message, hint=tr("Remove `key`"))


def _change_source(parsed: ParsedPipeline, node: ParsedNode) -> ParsedNode | None:
    """Returns an Input of change events that the node reads, directly or through nodes of its own type."""
    upstream = node_and_upstream(parsed, node, through=lambda each: each.document.type == node.document.type)
    return next((each for each in upstream if each.traits.changes), None)


def _compile_errors(node: int, facts: Facts) -> Iterator[Problem]:
    for flaw in facts.flaws.get(node, ()):
        yield Problem(
            code="compile_error",
            node=node,
            path=f"config.{flaw.setting}",
            message=tr("line {line}: {error}", line=flaw.line, error=flaw.message) if flaw.line else flaw.message,
            hint=tr("Fix it; `duto validate` compiles without publishing"),
            line=flaw.line,
        )


def _check_type(node: ParsedNode, facts: Facts) -> Iterator[Finding]:
    """Checks that a published node keeps its type, and that the modules that the node needs are installed."""
    before = facts.published.nodes.get(node.id)
    if before and before.type != node.document.type:
        message = tr("this id is published as {type}", type=before.type)
        yield "type_changed", "type", message, tr("Give the new node an id of its own")
    required = [(module, node.type.install) for module in node.type.requires] if node.type else []
    if missing := {module: extra for module, extra in [*required, *node.traits.requires] if not is_installed(module)}:
        modules = ", ".join(missing)
        message = tr("{type} needs {modules}, which is not installed", type=node.document.type, modules=modules)
        extras = " ".join(f"'{extra}'" for extra in sorted(set(missing.values())))
        yield "missing_extra", "type", message, tr("Install it with: pip install {extras}", extras=extras)


def _check_common_settings(node: ParsedNode) -> Iterator[Finding]:
    """Checks that the settings outside `config` suit the node's type."""
    document, traits = node.document, node.traits
    if traits.single_copy and max(document.scale.min, document.scale.max or 1) > 1:
        if traits.dedupes:
            fix = tr("Remove `scale`, or set `dedupe: false`")
            yield "single_copy", "scale", tr("{type} runs as one copy while it dedupes", type=document.type), fix
        else:
            yield "single_copy", "scale", tr("{type} always runs as one copy", type=document.type), tr("Remove `scale`")
    if node.kind == "output" and "topic" in document.model_fields_set:
        yield "unknown_setting", "topic", tr("an Output has no topic"), tr("Remove `topic`")
    if traits.main_topic and document.topic.suffix in traits.routes:
        message = tr('the route "{route}" has the name of the node\'s main topic', route=document.topic.suffix)
        yield "duplicate_topic", "config.routes", message, tr("Rename the route, or set another `topic.suffix`")
    if traits.changes and document.start == "latest" and "start" not in document.config:
        message = tr("{type} always begins with all the rows", type=document.type)
        yield "unknown_setting", "start", message, tr("Set `start` on its readers")
    if traits.keyless and document.topic.compact:
        message = tr("a compacted topic takes only messages with a key")
        yield "needs_key", "topic.compact", message, tr("Set `config.key`")


def _check_secrets(node: ParsedNode, facts: Facts) -> Iterator[Finding]:
    misplaced = misplaced_secrets(node)
    for path, name in secret_references(node.document.config).items():
        if problem := secret_problem(name, dotted_path(["config", *path]), facts.secrets, misplaced=path in misplaced):
            yield problem.code, problem.path, problem.message, problem.hint


def _state_problems(parsed: ParsedPipeline, facts: Facts) -> Iterator[Problem]:
    """Checks that a stateful node's sources have equal numbers of partitions, and as many as its state has."""
    partitions = {topic.name: topic.partitions for topic in parsed.topics()}
    miswired = {problem.node for problem in wiring_problems(parsed)}
    for id, node in parsed.nodes.items():
        if not node.traits.stateful or id in miswired:
            continue
        counts = sorted({partitions[source] for source in source_topics(parsed, node) if source in partitions})
        before = facts.published.nodes.get(id)
        # A new group suffix starts from empty state, which may have any number of partitions.
        keeps_state = before is not None and node.document.group_suffix in (None, before.group_suffix)
        state_partitions = before.state_partitions if before and keeps_state else 0
        if len(counts) > 1:
            message = tr(
                "it keeps state by partition, and reads topics of {counts} and {last_count} partitions",
                counts=", ".join(map(str, counts[:-1])),
                last_count=counts[-1],
            )
            hint = tr("Give the nodes that it reads the same `topic.partitions`")
            yield Problem(code="unequal_partitions", node=id, path="from", message=message, hint=hint)
        elif state_partitions and counts and counts != [state_partitions]:
            message = trn(
                "its state is kept in {count} partition, and what it reads would have {new_count}",
                "its state is kept in {count} partitions, and what it reads would have {new_count}",
                state_partitions,
                new_count=counts[0],
            )
            hint = tr("Keep `topic.partitions`, or give this node a new `group_suffix` to start from empty state")
            yield Problem(code="state_repartitioned", node=id, path="group_suffix", message=message, hint=hint)
