"""Builds small pipelines, and plans and publishes them with no server. The facts are whatever a test sets."""

from dataclasses import replace
from typing import Literal

import msgspec

from duto_controlplane.pipeline.compiled import CompiledPipeline
from duto_controlplane.pipeline.facts import Facts, TopicFacts
from duto_controlplane.pipeline.parsing import parse_pipeline
from duto_controlplane.pipeline.patterns import with_found_tables
from duto_controlplane.pipeline.validate import validate
from duto_controlplane.planning.compile import compile_pipeline
from duto_controlplane.planning.destinations import outputs_to_query, with_unverified_flags
from duto_controlplane.planning.plan import plan
from duto_runtime import NodeConfig, NodeType, Traits
from duto_runtime.sdk.nodetype import installed_types
from duto_runtime.sdk.settings import setting


class Tables(NodeConfig):
    """Configures a fake Input of change events, with one compacted topic for each table."""

    tables: list[str] = setting(description="The tables.", plain=True)

    def traits(self):
        routes = tuple(name.removeprefix("dbo.").replace(".", "-") for name in self.tables)
        tables = tuple(tuple(f"dbo.{name}".split(".")[-2:]) for name in self.tables)
        return Traits(single_copy=True, routes=routes, tables=tables, main_topic=False, compact=True, changes=True)


class Sender(NodeConfig):
    url: str = setting("http://receiver", description="Where to send.")
    method: Literal["POST", "PUT"] = setting("POST", description="How.")


TYPES = installed_types() | {
    "input.tables": NodeType(Tables, "unused:Node"),
    "output.sender": NodeType(Sender, "unused:Node"),
    "output.heavy": NodeType(Sender, "unused:Node", requires=("duto_absent_driver",), install="duto[heavy]"),
}


def node(id, type, reads=(), config=None, **common):
    return {"id": id, "type": type, "from": [f"n{each}" for each in reads], "config": config or {}, **common}


def http(id=1, config=None, **common):
    return node(id, "input.http", (), {"key": "id"} if config is None else config, **common)


def tables(*names, **common):
    return node(1, "input.tables", (), {"tables": list(names)}, **common)


def go(id, *reads, config=None, **common):
    return node(id, "transform.go", reads, {"source": "package main"} | (config or {}), **common)


def append(id, *reads, config=None, **common):
    settings = {"dsn": {"secret": "warehouse"}, "table": f"t{id}"} | (config or {})
    return node(id, "output.postgres", reads, settings, **common)


def upsert(id, *reads, **common):
    return append(id, *reads, config={"mode": "upsert", "key": ["id"]}, **common)


def truncating(id, *reads, **common):
    return append(id, *reads, config={"on_reload": "truncate"}, **common)


def sender(id, *reads, **common):
    return node(id, "output.sender", reads, **common)


def _parse(document, facts):
    return with_found_tables(parse_pipeline(document, TYPES), facts.published, facts.surveys)


class SimulatedPipeline:
    """Plans and publishes versions of the pipeline `p` in memory."""

    def __init__(self, *nodes):
        self.facts = Facts(published=CompiledPipeline(name="p"), secrets={"warehouse"}, ports={1: 9001, 5: 9005})
        self.destinations = {}
        """What each Output's destination answers when it is queried: its holdings, or an error."""
        if nodes:
            self.publish(*nodes)

    @property
    def nodes(self):
        return self.facts.published.nodes

    def fill(self, topic, messages=100, lags=None, holds_beginning=True):
        """Puts messages in a topic. Every reader has caught up, unless `lags` says otherwise."""
        name = f"p-{topic}"
        caught_up = {reader.id: 0 for reader in self.facts.published.readers(name)}
        lags = caught_up | (lags or {})
        readers = {id: {0: messages - lag} for id, lag in lags.items()}
        contents = TopicFacts(f"id-{name}", {0: messages}, messages, holds_beginning, lags, {0: 0}, readers)
        self.facts = replace(self.facts, topics={**self.facts.topics, name: contents})
        return self

    def problems(self, *nodes, **facts):
        facts = replace(self.facts, **facts)
        return validate(_parse({"name": "p", "nodes": list(nodes)}, facts), facts)

    def plan(self, *nodes, **facts):
        return self._propose(nodes, facts)[1]

    def losses(self, *nodes, **facts):
        return [(loss.code, loss.node) for loss in self.plan(*nodes, **facts).data_loss]

    def warnings(self, *nodes):
        return [(warning.code, warning.node) for warning in self.plan(*nodes).warnings]

    def publish(self, *nodes, **facts):
        compiled, planned = self._propose(nodes, facts)
        stored = msgspec.json.decode(msgspec.json.encode(compiled), type=CompiledPipeline)
        gone = {topic.name for topic in planned.topics if topic.action in ("delete", "recreate")}
        topics = {name: contents for name, contents in self.facts.topics.items() if name not in gone}
        self.facts = replace(self.facts, published=stored, next_version=planned.version + 1, topics=topics)
        self.facts = replace(self.facts, history=[stored, *self.facts.history])
        return stored

    def _propose(self, nodes, overrides):
        document, facts = {"name": "p", "nodes": list(nodes)}, replace(self.facts, **overrides)
        parsed = _parse(document, facts)
        assert validate(parsed, facts) == []
        compiled = compile_pipeline(parsed, facts)
        self.queried = outputs_to_query(parsed, compiled, facts)
        answers = {id: self.destinations[id] for id in self.queried & self.destinations.keys()}
        facts = replace(
            facts,
            holdings={id: answer for id, answer in answers.items() if isinstance(answer, list)},
            destination_errors={id: answer for id, answer in answers.items() if isinstance(answer, str)},
        )
        compiled = with_unverified_flags(parsed, compiled, facts)
        return compiled, plan(document, parsed, compiled, facts)
