"""Collects the `Facts` that validation and planning need."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from pydantic import ValidationError

from duto_controlplane.builds import Builds
from duto_controlplane.kafka.admin import Kafka, kafka_errors
from duto_controlplane.kafka.dead_letters import DeadLetterReader
from duto_controlplane.kafka.message_counts import MessageCounter
from duto_controlplane.kafka.offsets import fetch_offsets
from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.compiled import CompiledPipeline, Node
from duto_controlplane.pipeline.facts import Facts, TopicFacts
from duto_controlplane.pipeline.parsing import ParsedPipeline
from duto_controlplane.store.owned import OwnedResources
from duto_controlplane.store.pipelines import Pipeline, Pipelines
from duto_controlplane.store.resources import Resources
from duto_controlplane.store.secrets import Secrets
from duto_deploy.host.ports import free_port
from duto_deploy.runner import NodeRef, Runner
from duto_i18n import tr
from duto_runtime.sdk.nodetype import installed_types
from duto_runtime.secrets.redaction import replace_secrets

_COUNT_SECONDS = 5.0
"""The time allowed for counting messages exactly. After it, the counts are upper bounds."""


@dataclass(frozen=True, kw_only=True)
class FactCollector:
    """Reads from the store, the compiler and Kafka what the pure planning functions need."""

    pipelines: Pipelines
    secrets: Secrets
    owned: OwnedResources
    resources: Resources
    kafka: Kafka
    counter: MessageCounter
    dead_letters: DeadLetterReader
    builds: Builds
    runner: Runner

    def collect(self, pipeline: Pipeline, parsed: ParsedPipeline) -> Facts:
        """Returns the facts that every plan needs. Those about destinations are added only when a guard needs them."""
        builds, flaws = self.builds.build_all(parsed)
        has_services = self.runner.host(NodeRef(pipeline.name, 0)) is not None
        # Nodes that have their own Services do not compete for ports.
        taken_ports = {
            node.endpoint.port: tr("n{node} of {pipeline}", node=node.id, pipeline=other.name)
            for other in self.pipelines.all()
            for node in other.published.nodes.values()
            if node.endpoint and other.name != pipeline.name and not has_services
        }
        adds_input = any(
            node.kind == "input" and id not in pipeline.published.nodes for id, node in parsed.nodes.items()
        )
        has_removable = any(node.removable for node in pipeline.published.nodes.values())
        return replace(
            self.read_topic_facts(pipeline),
            secrets=self.secrets.names(),
            builds=builds,
            flaws=flaws,
            history=list(self.pipelines.history(pipeline)) if adds_input else (),
            past_feeds=self.pipelines.past_feeds(pipeline.name),
            foreign_topics=self._find_foreign_topics(parsed),
            has_services=has_services,
            taken_ports=taken_ports,
            resources={
                each.owner.node: each.identity
                for each in (self.resources.all() if has_removable else ())
                if each.owner.pipeline_id == pipeline.id and each.identity and each.released_at is None
            },
            ports=self._assign_ports(pipeline, parsed, set(taken_ports)),
        )

    def with_shared_destinations(self, pipeline: Pipeline, compiled: CompiledPipeline, facts: Facts) -> Facts:
        """Adds the published Outputs, of any pipeline, that write to the same destination as each of these Outputs.

        Two secrets may name one database, so the destinations are compared with the secrets' values filled in.
        """
        published = [
            (other.name, node)
            for other in self.pipelines.all()
            for node in other.published.nodes.values()
            if node.destination
        ]
        outputs = [node for node in compiled.nodes.values() if node.destination]
        used_secrets = {name for node in [*outputs, *(node for _, node in published)] for name in node.secrets}
        secrets = self.secrets.values(used_secrets & self.secrets.names())

        def resolve_destination(node: Node) -> tuple[str, str] | None:
            try:
                config = replace_secrets(node.config, lambda name, _: secrets[name])
                destination = installed_types()[node.type].config.model_validate(config).traits().destination
            except (KeyError, ValidationError):
                return None
            return (node.type, destination) if destination else None

        resolved = [(resolve_destination(node), name, node) for name, node in published]
        shared = {}
        for output in outputs:
            if own_destination := resolve_destination(output):
                shared[output.id] = [
                    (name, other)
                    for destination, name, other in resolved
                    if destination == own_destination and (name, other.id) != (pipeline.name, output.id)
                ]
        return replace(facts, shared_destinations=shared)

    def read_topic_facts(self, pipeline: Pipeline) -> Facts:
        """Returns only the facts about data: what the pipeline's topics hold now, and how far each node has read."""
        owned = self.owned.topics()
        dead_letter_topics = {names.dead_letter_topic(pipeline.name, id): id for id in pipeline.published.nodes}
        all_topics = [*pipeline.topics(), *dead_letter_topics, *pipeline.redrive_topics()]
        with kafka_errors():
            offsets = fetch_offsets(self.kafka, [pipeline], owned, all_topics)
            # The dead-letter and redrive topics are taken out of `offsets`, which leaves the data topics.
            dead_letters = {
                id: self.dead_letters.count(offsets.pop(name).retained)
                for name, id in dead_letter_topics.items()
                if name in offsets
            }
            with self.counter.counting(_COUNT_SECONDS) as counting:
                redriven = {
                    node.id: offsets.pop(name).lags(counting)[node.id]
                    for name, node in pipeline.redrive_topics().items()
                    if name in offsets
                }
                # The lags decide whether data is lost, so they are counted first, while there is time.
                lags = {name: topic.lags(counting) for name, topic in offsets.items()}
                topics = {}
                for name, topic in offsets.items():
                    ranges = topic.retained.ranges
                    was_truncated = any(retained.start for retained in ranges.values())
                    topics[name] = TopicFacts(
                        id=topic.retained.id,
                        end_offsets={partition: retained.stop for partition, retained in ranges.items()},
                        messages=topic.messages(counting)[0],
                        holds_beginning=owned[name].intact and not was_truncated,
                        lags=lags[name],
                        start_offsets={partition: retained.start for partition, retained in ranges.items()},
                        reader_offsets=topic.readers,
                        gapless=topic.gapless,
                    )
        return Facts(
            published=pipeline.published,
            next_version=(pipeline.version or 0) + 1,
            draft_topics={topic.name for topic in pipeline.draft_topics},
            topics=topics,
            dead_letters=dead_letters,
            redriven=redriven,
            pending_reloads={id for id, node in pipeline.published.nodes.items() if _has_pending_reload(node, topics)},
        )

    def _find_foreign_topics(self, parsed: ParsedPipeline) -> set[str]:
        """Returns the topics that the pipeline needs, and that exist in Kafka but were not created by this Duto."""
        internal = (names.state_topic, names.dead_letter_topic, names.build_topic, names.delivery_ids_topic)
        needed = {topic.name for topic in parsed.topics()}
        needed |= {topic_name(parsed.name, id) for id in parsed.nodes for topic_name in internal}
        with kafka_errors():
            existing = self.kafka.describe(needed)
        owned = self.owned.topics()

        def is_ours(name: str) -> bool:
            topic = owned.get(name)
            if topic is None:
                return False
            has_recorded_id = topic.topic_id == existing[name].id
            is_being_created = topic.claim is not None and not topic.error
            return has_recorded_id or is_being_created

        return {name for name in existing if not is_ours(name)}

    def _assign_ports(self, pipeline: Pipeline, parsed: ParsedPipeline, taken: set[int]) -> dict[int, int]:
        """Gives each listening node that names no port the one that it last had, or a free one if that is taken."""
        listens = {id: node.traits.listen for id, node in parsed.nodes.items()}
        taken = taken | {listen.port for listen in listens.values() if listen and listen.port}
        ports = {}
        for id in (id for id, listen in listens.items() if listen and listen.port is None):
            earlier = (version.nodes.get(id) for version in self.pipelines.history(pipeline))
            last_port = next((node.endpoint.port for node in earlier if node and node.endpoint), None)
            ports[id] = free_port(taken) if last_port is None or last_port in taken else last_port
            taken.add(ports[id])
        return ports


def _has_pending_reload(node: Node, topics: Mapping[str, TopicFacts]) -> bool:
    """Tells whether the node was replayed from the beginning, and has not yet read any of the replayed topics."""
    replayed = (topics[name] for name in node.reload_only or node.sources if name in topics)
    return node.reload and not any(topic.was_read_by(node.id) for topic in replayed)
