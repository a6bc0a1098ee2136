"""Small node types, and a pipeline's life with no server: the facts are whatever a test says they are."""

from dataclasses import replace
from typing import Literal

import msgspec

from duto_controlplane.pipeline.compiled import CompiledPipeline
from duto_controlplane.pipeline.facts import Facts, TopicFacts
from duto_controlplane.pipeline.parsing import parse_pipeline
from duto_controlplane.pipeline.validate import validate
from duto_controlplane.planning.compile import compile_pipeline
from duto_controlplane.planning.destinations import questions, with_doubts
from duto_controlplane.planning.plan import plan
from duto_runtime import NodeConfig, NodeType, Traits
from duto_runtime.sdk.nodetype import installed_types
from duto_runtime.sdk.settings import setting


class Tables(NodeConfig):
    """Like a change feed: one compacted topic for each table."""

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


def node(id, type, reads=(), config=None, **frame):
    return {"id": id, "type": type, "from": [f"n{each}" for each in reads], "config": config or {}, **frame}


def http(id=1, config=None, **frame):
    return node(id, "input.http", (), {"key": "id"} if config is None else config, **frame)


def tables(*names, **frame):
    return node(1, "input.tables", (), {"tables": list(names)}, **frame)


def go(id, *reads, config=None, **frame):
    return node(id, "transform.go", reads, {"source": "package main"} | (config or {}), **frame)


def append(id, *reads, config=None, **frame):
    settings = {"dsn": {"secret": "warehouse"}, "table": f"t{id}"} | (config or {})
    return node(id, "output.postgres", reads, settings, **frame)


def upsert(id, *reads, **frame):
    return append(id, *reads, config={"mode": "upsert", "key": ["id"]}, **frame)


def truncating(id, *reads, **frame):
    return append(id, *reads, config={"on_reload": "truncate"}, **frame)


def sender(id, *reads, **frame):
    return node(id, "output.sender", reads, **frame)


class Life:
    """The pipeline `p`, from version to version."""

    def __init__(self, *nodes):
        self.facts = Facts(published=CompiledPipeline(name="p"), secrets={"warehouse"}, ports={1: 9001, 5: 9005})
        self.destinations = {}
        """By Output, what it answers when it is asked: its holdings, or an error."""
        if nodes:
            self.publish(*nodes)

    @property
    def nodes(self):
        return self.facts.published.nodes

    def fill(self, topic, messages=100, lags=None, holds_beginning=True):
        """By default every reader has caught up."""
        name = f"p-{topic}"
        caught_up = {reader.id: 0 for reader in self.facts.published.readers(name)}
        lags = caught_up | (lags or {})
        readers = {id: {0: messages - lag} for id, lag in lags.items()}
        known = TopicFacts(f"id-{name}", {0: messages}, messages, holds_beginning, lags, {0: 0}, readers)
        self.facts = replace(self.facts, topics={**self.facts.topics, name: known})
        return self

    def problems(self, *nodes, **facts):
        return validate(parse_pipeline({"name": "p", "nodes": list(nodes)}, TYPES), replace(self.facts, **facts))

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
        topics = {name: known for name, known in self.facts.topics.items() if name not in gone}
        self.facts = replace(self.facts, published=stored, next_version=planned.version + 1, topics=topics)
        self.facts = replace(self.facts, history=[stored, *self.facts.history])
        return stored

    def _propose(self, nodes, given):
        document, facts = {"name": "p", "nodes": list(nodes)}, replace(self.facts, **given)
        parsed = parse_pipeline(document, TYPES)
        assert validate(parsed, facts) == []
        compiled = compile_pipeline(parsed, facts)
        self.asked = questions(parsed, compiled, facts)
        answers = {id: self.destinations[id] for id in self.asked & self.destinations.keys()}
        facts = replace(
            facts,
            holdings={id: answer for id, answer in answers.items() if isinstance(answer, list)},
            unanswered={id: answer for id, answer in answers.items() if isinstance(answer, str)},
        )
        compiled = with_doubts(parsed, compiled, facts)
        return compiled, plan(document, parsed, compiled, facts)
