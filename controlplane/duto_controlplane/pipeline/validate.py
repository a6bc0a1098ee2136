"""Every reason why a pipeline cannot be published, all at once."""

from collections.abc import Iterator

from duto_controlplane.errors import Problem
from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.document import MAX_PARTITIONS
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.parsing import ParsedNode, ParsedPipeline
from duto_controlplane.pipeline.validation_errors import dotted, secret_problem
from duto_controlplane.pipeline.wiring import sources, wiring_problems
from duto_i18n import tr
from duto_runtime.sdk.nodetype import is_installed
from duto_runtime.secrets.redaction import SettingPath, flagged, secret_references

Finding = tuple[str, str, str, str]
"""Code, path, message and hint."""

_UNREADABLE = ("required", "invalid_setting")
_FOLLOWING = ("invalid_name", "unknown_type", "type_changed", "reads_nothing")


def validate(parsed: ParsedPipeline, facts: Facts) -> list[Problem]:
    problems = [*parsed.problems, *_whole(parsed, facts), *wiring_problems(parsed), *_ports(parsed, facts)]
    problems += _state_problems(parsed, facts)
    for id, step in parsed.steps.items():
        for check in (_type, _frame, _secrets):
            problems += [
                Problem(code=code, node=id, path=path, message=message, hint=hint)
                for code, path, message, hint in check(step, facts)
            ]
        problems += [
            Problem(
                code="compile_error",
                node=id,
                path=f"config.{flaw.setting}",
                message=tr("line {line}: {message}", line=flaw.line, message=flaw.message)
                if flaw.line
                else flaw.message,
                hint=tr("Mend it; `duto validate` compiles without publishing"),
                line=flaw.line,
            )
            for flaw in facts.flaws.get(id, ())
        ]
    return sorted(_causes(problems), key=lambda problem: -1 if problem.node is None else problem.node)


def _causes(problems: list[Problem]) -> Iterator[Problem]:
    """Without repeats, and without those that only follow from a part that could not be read."""
    unread = {(each.node, each.path.partition(".")[0]) for each in problems if each.code in _UNREADABLE}
    a_node_is_unread = any(each.path.startswith("nodes.") for each in problems)
    for problem in dict.fromkeys(problems):
        if a_node_is_unread and problem.code in ("no_input", "no_output", "missing_node"):
            continue
        if problem.code not in _FOLLOWING or (problem.node, problem.path) not in unread:
            yield problem


def obstacles_to_opening(parsed: ParsedPipeline, id: int, facts: Facts) -> list[Problem]:
    """The problems of one node that keep it from even trying its connection."""
    own = [problem for problem in parsed.problems if problem.node == id and problem.path.startswith(("config", "type"))]
    findings = [*_type(parsed.steps[id], facts), *_secrets(parsed.steps[id], facts)]
    return own + [
        Problem(code=code, node=id, path=path, message=text, hint=hint) for code, path, text, hint in findings
    ]


def oversized(parsed: ParsedPipeline) -> bool:
    return sum(topic.partitions for topic in parsed.topics()) > MAX_PARTITIONS


def misplaced_secrets(step: ParsedNode) -> list[SettingPath]:
    """Secrets within settings that Duto has to read itself."""
    plain = [path for path, _ in flagged(step.config, "plain")] if step.config else []
    return [at for at in secret_references(step.node.config) if any(at[: len(path)] == path for path in plain)]


def _whole(parsed: ParsedPipeline, facts: Facts) -> Iterator[Problem]:
    if not names.is_pipeline_name(parsed.name):
        yield Problem(code="invalid_name", path="name", message=tr("this cannot name a pipeline"), hint=names.NAME_RULE)
    if oversized(parsed):
        message = tr("the topics have more than {max_partitions} partitions in all", max_partitions=MAX_PARTITIONS)
        yield Problem(code="too_many_partitions", path="nodes", message=message, hint="Lower `topic.partitions`")
    writers = {topic.name: topic.node for topic in parsed.topics()}
    for topic in sorted(facts.foreign_topics):
        yield Problem(
            code="topic_taken",
            node=writers.get(topic),
            path="topic",
            message=tr("the cluster has a topic {topic} that this Duto did not make", topic=topic),
            hint=tr("Delete that topic, or choose another `topic.suffix` or pipeline name"),
        )


def _ports(parsed: ParsedPipeline, facts: Facts) -> Iterator[Problem]:
    taken = {port: f"n{id}" for id, port in facts.ports.items()} | dict(facts.taken_ports)
    for id, step in parsed.steps.items():
        if (listen := step.traits.listen) and listen.port:
            if taken.setdefault(listen.port, f"n{id}") == f"n{id}":
                continue
            message = f"port {listen.port} is used by {taken[listen.port]}"
            hint = tr("Choose another, or leave it out and Duto picks one")
            yield Problem(code="port_taken", node=id, path="config.port", message=message, hint=hint)


def _type(step: ParsedNode, facts: Facts) -> Iterator[Finding]:
    before = facts.published.nodes.get(step.node.id)
    if before and before.type != step.node.type:
        yield (
            "type_changed",
            "type",
            tr("this id is published as {type}", type=before.type),
            tr("Give the new node an id of its own"),
        )
    needs = [(module, step.type.install) for module in step.type.requires] if step.type else []
    if missing := {module: extra for module, extra in [*needs, *step.traits.requires] if not is_installed(module)}:
        message = tr("{type} needs {missing}, which is not installed", type=step.node.type, missing=", ".join(missing))
        extras = " ".join(f"'{extra}'" for extra in sorted(set(missing.values())))
        yield "missing_extra", "type", message, tr("Install it with: pip install {extras}", extras=extras)


def _frame(step: ParsedNode, _facts: Facts) -> Iterator[Finding]:
    node, traits = step.node, step.traits
    if traits.single_copy and max(node.scale.min, node.scale.max or 1) > 1:
        yield "single_copy", "scale", tr("{type} always runs as one copy", type=node.type), "Remove `scale`"
    if step.kind == "output" and "topic" in node.model_fields_set:
        yield "unknown_setting", "topic", tr("an Output has no topic"), "Remove `topic`"
    if traits.main_topic and node.topic.suffix in traits.routes:
        message = tr('the route "{suffix}" has the name of the node\'s main topic', suffix=node.topic.suffix)
        yield "duplicate_topic", "config.routes", message, tr("Rename the route, or set another `topic.suffix`")
    if traits.changes and node.start == "latest" and "start" not in node.config:
        yield (
            "unknown_setting",
            "start",
            tr("{type} always begins with all the rows", type=node.type),
            tr("Set `start` on its readers"),
        )
    if traits.keyless and node.topic.compact:
        yield "needs_key", "topic.compact", tr("a compacted topic takes only messages with a key"), "Set `config.key`"


def _secrets(step: ParsedNode, facts: Facts) -> Iterator[Finding]:
    misplaced = misplaced_secrets(step)
    for at, name in secret_references(step.node.config).items():
        if problem := secret_problem(name, dotted(["config", *at]), facts.secrets, misplaced=at in misplaced):
            yield problem.code, problem.path, problem.message, problem.hint


def _state_problems(parsed: ParsedPipeline, facts: Facts) -> Iterator[Problem]:
    """A stateful node keeps its state by partition, so its topics must keep equal numbers of them."""
    partitions = {topic.name: topic.partitions for topic in parsed.topics()}
    miswired = {problem.node for problem in wiring_problems(parsed)}
    for id, step in parsed.steps.items():
        if not step.traits.stateful or id in miswired:
            continue
        counts = sorted({partitions[source] for source in sources(parsed, step) if source in partitions})
        before = facts.published.nodes.get(id)
        kept = before.state_partitions if before and step.node.group_suffix in (None, before.group_suffix) else 0
        if len(counts) > 1:
            yield Problem(
                code="unequal_partitions",
                node=id,
                path="from",
                message=f"it keeps state by partition, and reads topics of {' and '.join(map(str, counts))} partitions",
                hint=tr("Give the nodes that it reads the same `topic.partitions`"),
            )
        elif kept and counts and counts != [kept]:
            yield Problem(
                code="state_repartitioned",
                node=id,
                path="group_suffix",
                message=f"its state is kept in {kept} partitions, and what it reads would have {counts[0]}",
                hint=tr("Keep `topic.partitions`, or give this node a new `group_suffix` to start from empty state"),
            )
