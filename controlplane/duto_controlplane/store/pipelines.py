"""Stores pipelines: their drafts, their versions, and what is paused."""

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
from duto_controlplane.store.database import record_audit
from duto_controlplane.store.schema import events, groups, past_feeds, pipelines, verifications, versions
from duto_controlplane.store.versioned import Document, VersionedEntity, VersionedStore
from duto_i18n import tr


@dataclass(frozen=True)
class Pipeline(VersionedEntity):
    draft_topics: list[Topic]
    published: CompiledPipeline
    paused: bool
    paused_nodes: frozenset[int]
    redriven: dict[int, int] = field(default_factory=dict)
    """For each node, the last generation in which dead letters were redriven to it."""

    @classmethod
    def empty(cls, name: str) -> "Pipeline":
        """Returns a pipeline that has no draft and no version."""
        return cls(uuid.uuid4().hex, name, {}, None, [], CompiledPipeline(name=name), False, frozenset())

    def secrets(self) -> set[str]:
        return _secret_names(self.published)

    def is_paused(self, node: int) -> bool:
        return self.paused or node in self.paused_nodes

    def redrive_topic(self, node: int) -> str | None:
        """Returns the name of the node's redrive topic, if it has one in its current generation."""
        published = self.published.nodes.get(node)
        if published is None or self.redriven.get(node) != published.generation:
            return None
        return names.redrive_topic(self.name, node, published.generation)

    def redrive_topics(self) -> dict[str, Node]:
        """Returns the redrive topics by name, each with the one node that reads it."""
        return {name: self.published.nodes[id] for id in self.redriven if (name := self.redrive_topic(id))}

    def sources(self, node: Node) -> list[str]:
        """Returns all the topics that the node's group reads, including its redrive topic."""
        return [*node.sources, redrives] if (redrives := self.redrive_topic(node.id)) else node.sources

    def readers(self, topic: str) -> list[Node]:
        return [node] if (node := self.redrive_topics().get(topic)) else self.published.readers(topic)

    def topics(self) -> dict[str, Topic]:
        """Returns the topics that should exist. The draft decides only about topics that were never published."""
        return (
            {topic.name: topic for topic in self.draft_topics} | self.published.retired_topics | self.published.topics
        )


class Pipelines(VersionedStore[Pipeline]):
    table = pipelines
    versions_command = "duto versions"  # verbatim
    stale_plan_message = tr("the pipeline or its secrets changed meanwhile. Plan again")

    @staticmethod
    def missing(name: str) -> NotFound:
        return NotFound(tr('there is no pipeline "{name}". See them with: duto status', name=name))

    def highest_node_id(self, pipeline: Pipeline) -> int:
        """Returns the highest node id in any of its versions, or 0."""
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
        """Stores the next version and returns its number, unless the pipeline has changed since it was `planned`."""
        number = (planned.version or 0) + 1
        with self._store.write() as connection:
            current = self._add_version(
                connection, planned, document, compiled, _secret_names(compiled), author=actor, note=note
            )
            paused = sorted(current.paused_nodes & compiled.nodes.keys())
            self._update(connection, current, draft=with_suffixes(current.draft, draft_suffixes), paused_nodes=paused)
            stored_groups = set(connection.scalars(groups.select()))
            for group in set(map(compiled.group, compiled.nodes.values())) - {None} - stored_groups:
                connection.execute(groups.insert().values(name=group))
            record_audit(
                connection, actor, action, current.name, version=number, **({"data_loss": losses} if losses else {})
            )
        return number

    def set_paused(self, name: str, node: int | None, paused: bool, actor: str) -> None:
        """Pauses or resumes one node or, if `node` is None, the whole pipeline.

        A node that was paused by itself stays paused when its paused pipeline is resumed. Resuming a pipeline that is
        not paused resumes its nodes. Resuming one node leaves the others paused.
        """
        with self._store.write() as connection:
            pipeline = self._get(connection, name)
            if pipeline.version is None:
                raise Conflict(
                    tr("{name} is not published, so nothing runs. Publish it with: duto publish {name}", name=name)
                )
            if node is None:
                paused_nodes = sorted(pipeline.paused_nodes) if paused or pipeline.paused else []
                self._update(connection, pipeline, paused=paused, paused_nodes=paused_nodes)
            else:
                require_node(pipeline, node)
                others = {id for id in pipeline.published.nodes if pipeline.is_paused(id) and id != node}
                nodes = sorted(pipeline.paused_nodes | {node} if paused else others)
                self._update(connection, pipeline, paused=pipeline.paused and paused, paused_nodes=nodes)
            detail = {} if node is None else {"node": node}
            record_audit(connection, actor, "pipeline.pause" if paused else "pipeline.resume", name, **detail)

    def open_redrives(self, pipeline: Pipeline, node: Node) -> None:
        """Gives the node a redrive topic for the rest of its generation."""
        with self._store.write() as connection:
            redriven = self._get(connection, pipeline.name).redriven | {node.id: node.generation}
            self._update(connection, pipeline, redriven=list(redriven.items()))

    def past_feeds(self, name: str) -> set[str]:
        """Returns what deleted pipelines of this name have delivered: the `feeds` that were given to `delete`."""
        with self._store.read() as connection:
            return set(connection.scalars(select(past_feeds.c.feed).where(past_feeds.c.pipeline == name)))

    def delete(self, pipeline: Pipeline, losses: list[str], actor: str, feeds: Set[str] = frozenset()) -> None:
        new_feeds = feeds - self.past_feeds(pipeline.name)
        with self._store.write() as connection:
            connection.execute(events.delete().where(events.c.pipeline_id == pipeline.id))
            connection.execute(verifications.delete().where(verifications.c.pipeline_id == pipeline.id))
            self._delete(connection, pipeline)
            for feed in new_feeds:
                connection.execute(past_feeds.insert().values(pipeline=pipeline.name, feed=feed))
            record_audit(
                connection, actor, "pipeline.delete", pipeline.name, **({"data_loss": losses} if losses else {})
            )

    def history(self, pipeline: Pipeline) -> Iterator[CompiledPipeline]:
        """Returns every version as it was compiled, newest first."""
        query = select(versions.c.compiled).where(versions.c.subject_id == pipeline.id)
        with self._store.read() as connection:
            stored = connection.scalars(query.order_by(versions.c.number.desc())).all()
        return map(_decode_compiled, stored)

    @staticmethod
    def _from_row(row: Row[Any]) -> Pipeline:
        return Pipeline(
            id=row.id,
            name=row.name,
            draft=row.draft,
            draft_topics=msgspec.convert(row.draft_topics, list[Topic]),
            version=row.version,
            published=with_orderings(_decode_compiled(row.compiled))
            if row.compiled
            else CompiledPipeline(name=row.name),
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


def _secret_names(compiled: CompiledPipeline) -> set[str]:
    return {name for node in compiled.nodes.values() for name in node.secrets}


def _decode_compiled(stored: Any) -> CompiledPipeline:
    return msgspec.convert(stored, CompiledPipeline, str_keys=True)
