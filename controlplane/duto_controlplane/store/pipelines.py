"""Pipelines: their drafts, their versions, and what is paused."""

import uuid
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from typing import Any

import msgspec
from sqlalchemy import Row, select

from duto_controlplane.errors import Conflict, NotFound
from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.compiled import CompiledPipeline, Node, Topic
from duto_controlplane.pipeline.document import with_suffixes
from duto_controlplane.pipeline.ordering import with_orderings
from duto_controlplane.store.database import record
from duto_controlplane.store.schema import events, groups, past_feeds, pipelines, versions
from duto_controlplane.store.versioned import Document, Subject, Versioned
from duto_i18n import tr


@dataclass(frozen=True)
class Pipeline(Subject):
    draft_topics: list[Topic]
    published: CompiledPipeline
    paused: bool
    paused_nodes: frozenset[int]
    redriven: dict[int, int] = field(default_factory=dict)
    """By node, the last generation in which dead letters were redriven to it."""

    @classmethod
    def blank(cls, name: str) -> "Pipeline":
        return cls(uuid.uuid4().hex, name, {}, None, [], CompiledPipeline(name=name), False, frozenset())

    def secrets(self) -> set[str]:
        return _secrets(self.published)

    def is_paused(self, node: int) -> bool:
        return self.paused or node in self.paused_nodes

    def redrive_topic(self, node: int) -> str | None:
        published = self.published.nodes.get(node)
        if published is None or self.redriven.get(node) != published.generation:
            return None
        return names.redrive_topic(self.name, node, published.generation)

    def redrive_topics(self) -> dict[str, Node]:
        """Each with the one node that reads it."""
        return {name: self.published.nodes[id] for id in self.redriven if (name := self.redrive_topic(id))}

    def sources(self, node: Node) -> list[str]:
        """All that the node's group reads."""
        return [*node.sources, redrives] if (redrives := self.redrive_topic(node.id)) else node.sources

    def readers(self, topic: str) -> list[Node]:
        return [node] if (node := self.redrive_topics().get(topic)) else self.published.readers(topic)

    def topics(self) -> dict[str, Topic]:
        """Those that should exist. The draft has a say only about topics that were never published."""
        return {topic.name: topic for topic in self.draft_topics} | self.published.kept | self.published.topics


class Pipelines(Versioned[Pipeline]):
    table = pipelines
    noun = "pipeline"
    lists_them = tr("duto status")
    lists_versions = tr("duto versions")

    def highest_node_id(self, pipeline: Pipeline) -> int:
        """Of all its versions, or 0."""
        with self._store.read() as connection:
            query = select(versions.c.compiled).where(versions.c.subject_id == pipeline.id)
            stored = connection.scalars(query.execution_options(yield_per=16))
            return max((int(id) for compiled in stored for id in compiled["nodes"]), default=0)

    def save_draft(
        self, name: str, draft: Document, topics: list[Topic], expected: list[str] | None, actor: str
    ) -> None:
        values = {"draft": draft, "draft_topics": msgspec.to_builtins(topics)}
        self._save_draft(name, values, {"paused": False, "paused_nodes": []}, expected, actor, "draft.save")

    def publish(
        self,
        planned: Pipeline,
        document: Document,
        compiled: CompiledPipeline,
        *,
        actor: str,
        action: str,
        note: str,
        losses: list[str],
        draft_suffixes: dict[int, str],
    ) -> int:
        """Store the next version, provided that what it was planned against still stands."""
        number = (planned.version or 0) + 1
        with self._store.write() as connection:
            now = self._add_version(
                connection, planned, document, compiled, _secrets(compiled), author=actor, note=note
            )
            paused = sorted(now.paused_nodes & compiled.nodes.keys())
            self._update(connection, now, draft=with_suffixes(now.draft, draft_suffixes), paused_nodes=paused)
            new_groups = set(map(compiled.group, compiled.nodes.values())) - {
                None,
                *connection.scalars(groups.select()),
            }
            for group in new_groups:
                connection.execute(groups.insert().values(name=group))
            record(connection, actor, action, now.name, version=number, **({"data_loss": losses} if losses else {}))
        return number

    def set_paused(self, name: str, node: int | None, paused: bool, actor: str) -> None:
        """A node that was paused by itself stays so when its paused pipeline is resumed.

        Resuming a pipeline that is not paused resumes its nodes. Resuming one node leaves the others paused.
        """
        with self._store.write() as connection:
            found = self._get(connection, name)
            if found.version is None:
                raise Conflict(
                    tr("{name} is not published, so nothing runs. Publish it with: duto publish {name}", name=name)
                )
            if node is None:
                alone = sorted(found.paused_nodes) if paused or found.paused else []
                self._update(connection, found, paused=paused, paused_nodes=alone)
            else:
                require_node(found, node)
                others = {id for id in found.published.nodes if found.is_paused(id) and id != node}
                nodes = sorted(found.paused_nodes | {node} if paused else others)
                self._update(connection, found, paused=found.paused and paused, paused_nodes=nodes)
            detail = {} if node is None else {"node": node}
            record(connection, actor, "pipeline.pause" if paused else "pipeline.resume", name, **detail)

    def open_redrives(self, pipeline: Pipeline, node: Node) -> None:
        """Give the node a redrive topic for the rest of its generation."""
        with self._store.write() as connection:
            redriven = self._get(connection, pipeline.name).redriven | {node.id: node.generation}
            self._update(connection, pipeline, redriven=list(redriven.items()))

    def past_feeds(self, name: str) -> set[str]:
        """What deleted pipelines of this name have delivered, as `delivered_feeds` gave it."""
        with self._store.read() as connection:
            return set(connection.scalars(select(past_feeds.c.feed).where(past_feeds.c.pipeline == name)))

    def delete(self, pipeline: Pipeline, losses: list[str], actor: str, feeds: Set[str] = frozenset()) -> None:
        new_feeds = feeds - self.past_feeds(pipeline.name)
        with self._store.write() as connection:
            connection.execute(events.delete().where(events.c.pipeline_id == pipeline.id))
            self._delete(connection, pipeline)
            for feed in new_feeds:
                connection.execute(past_feeds.insert().values(pipeline=pipeline.name, feed=feed))
            record(connection, actor, "pipeline.delete", pipeline.name, **({"data_loss": losses} if losses else {}))

    def history(self, pipeline: Pipeline) -> Iterator[CompiledPipeline]:
        """Every version as compiled, newest first."""
        query = select(versions.c.compiled).where(versions.c.subject_id == pipeline.id)
        with self._store.read() as connection:
            stored = connection.scalars(query.order_by(versions.c.number.desc())).all()
        return map(_compiled, stored)

    @staticmethod
    def _read(row: Row[Any]) -> Pipeline:
        return Pipeline(
            id=row.id,
            name=row.name,
            draft=row.draft,
            draft_topics=msgspec.convert(row.draft_topics, list[Topic]),
            version=row.version,
            published=with_orderings(_compiled(row.compiled)) if row.compiled else CompiledPipeline(name=row.name),
            paused=row.paused,
            paused_nodes=frozenset(row.paused_nodes),
            redriven=dict(row.redriven or ()),
        )


def require_node(pipeline: Pipeline, node: int) -> None:
    if node not in pipeline.published.nodes:
        raise NotFound(
            tr(
                "{pipeline} has no published node {node}. See them with: duto status {pipeline}",
                pipeline=pipeline.name,
                node=node,
            )
        )


def _secrets(compiled: CompiledPipeline) -> set[str]:
    return {name for node in compiled.nodes.values() for name in node.secrets}


def _compiled(stored: Any) -> CompiledPipeline:
    return msgspec.convert(stored, CompiledPipeline, str_keys=True)
