"""Gathering the facts that validation and plans are functions of."""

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
from duto_controlplane.store.secrets import Secrets
from duto_deploy.host.ports import free_port
from duto_deploy.runner import NodeRef, Runner
from duto_i18n import tr
from duto_runtime.sdk.nodetype import installed_types
from duto_runtime.secrets.redaction import replace_secrets

_COUNT_SECONDS = 5.0


@dataclass(frozen=True, kw_only=True)
class FactCollector:
    """Reads from the store, the compiler and Kafka what the pure planning functions need."""

    pipelines: Pipelines
    secrets: Secrets
    owned: OwnedResources
    kafka: Kafka
    counter: MessageCounter
    dead_letters: DeadLetterReader
    builds: Builds
    runner: Runner

    def gather(self, pipeline: Pipeline, parsed: ParsedPipeline) -> Facts:
        builds, flaws = self.builds.of(parsed)
        services = self.runner.host(NodeRef(pipeline.name, 0)) is not None
        taken = {
            node.endpoint.port: tr("n{node} of {other}", node=node.id, other=other.name)
            for other in self.pipelines.all()
            for node in other.published.nodes.values()
            if node.endpoint and other.name != pipeline.name and not services
        }
        adds_input = any(
            step.kind == "input" and id not in pipeline.published.nodes for id, step in parsed.steps.items()
        )
        return replace(
            self.data_facts(pipeline),
            secrets=self.secrets.names(),
            builds=builds,
            flaws=flaws,
            history=list(self.pipelines.history(pipeline)) if adds_input else (),
            past_feeds=self.pipelines.past_feeds(pipeline.name),
            foreign_topics=self._foreign_topics(parsed),
            services=services,
            taken_ports=taken,
            ports=self._ports(pipeline, parsed, set(taken)),
        )

    def with_sharers(self, pipeline: Pipeline, compiled: CompiledPipeline, facts: Facts) -> Facts:
        """Two secrets may name one database, so places are compared here with the secrets' values."""
        published = [
            (each.name, node)
            for each in self.pipelines.all()
            for node in each.published.nodes.values()
            if node.destination
        ]
        outputs = [node for node in compiled.nodes.values() if node.destination]
        used = {name for node in [*outputs, *(node for _, node in published)] for name in node.secrets}
        secrets = self.secrets.values(used & self.secrets.names())

        def place(node: Node) -> tuple[str, str] | None:
            try:
                config = replace_secrets(node.config, lambda name, _: secrets[name])
                destination = installed_types()[node.type].config.model_validate(config).traits().destination
            except (KeyError, ValidationError):
                return None
            return (node.type, destination) if destination else None

        places = [(place(node), name, node) for name, node in published]
        sharers = {
            node.id: [
                (name, other)
                for at, name, other in places
                if at == own and (name, other.id) != (pipeline.name, node.id)
            ]
            for node in outputs
            if (own := place(node))
        }
        return replace(facts, sharers=sharers)

    def data_facts(self, pipeline: Pipeline) -> Facts:
        """What the pipeline's topics hold now, and who has read how much of it."""
        owned = self.owned.topics()
        letters = {names.dead_letter_topic(pipeline.name, id): id for id in pipeline.published.nodes}
        with kafka_errors():
            found = fetch_offsets(
                self.kafka, [pipeline], owned, [*pipeline.topics(), *letters, *pipeline.redrive_topics()]
            )
            dead = {
                id: self.dead_letters.count(found.pop(name).extent) for name, id in letters.items() if name in found
            }
            with self.counter.counting(_COUNT_SECONDS) as counting:
                redriven = {
                    node.id: found.pop(name).lags(counting)[node.id]
                    for name, node in pipeline.redrive_topics().items()
                    if name in found
                }
                lags = {name: topic.lags(counting) for name, topic in found.items()}
                topics = {
                    name: TopicFacts(
                        id=topic.extent.id,
                        ends={number: span.stop for number, span in topic.extent.spans.items()},
                        messages=topic.messages(counting)[0],
                        holds_beginning=owned[name].intact
                        and not any(span.start for span in topic.extent.spans.values()),
                        lags=lags[name],
                        oldest={number: span.start for number, span in topic.extent.spans.items()},
                        readers=topic.readers,
                        gapless=topic.gapless,
                    )
                    for name, topic in found.items()
                }
        return Facts(
            published=pipeline.published,
            next_version=(pipeline.version or 0) + 1,
            draft_topics={topic.name for topic in pipeline.draft_topics},
            topics=topics,
            dead_letters=dead,
            redriven=redriven,
            reloads_to_come={id for id, node in pipeline.published.nodes.items() if _has_yet_to_reload(node, topics)},
        )

    def _foreign_topics(self, parsed: ParsedPipeline) -> set[str]:
        internal = (names.state_topic, names.dead_letter_topic, names.build_topic)
        needed = {topic.name for topic in parsed.topics()} | {
            name(parsed.name, id) for id in parsed.steps for name in internal
        }
        with kafka_errors():
            seen = self.kafka.describe(needed)
        owned = self.owned.topics()

        def is_ours(name: str) -> bool:
            topic = owned.get(name)
            return topic is not None and (
                topic.topic_id == seen[name].id or (topic.claim is not None and not topic.error)
            )

        return {name for name in seen if not is_ours(name)}

    def _ports(self, pipeline: Pipeline, parsed: ParsedPipeline, taken: set[int]) -> dict[int, int]:
        """A node gets the port that it last had, in any version, unless that has been given to another."""
        listens = {id: step.traits.listen for id, step in parsed.steps.items()}
        taken = taken | {listen.port for listen in listens.values() if listen and listen.port}
        ports = {}
        for id in (id for id, listen in listens.items() if listen and listen.port is None):
            earlier = (version.nodes.get(id) for version in self.pipelines.history(pipeline))
            last = next((node.endpoint.port for node in earlier if node and node.endpoint), None)
            ports[id] = free_port(taken) if last is None or last in taken else last
            taken.add(ports[id])
        return ports


def _has_yet_to_reload(node: Node, topics: Mapping[str, TopicFacts]) -> bool:
    reloaded = (topics[name] for name in node.reload_only or node.sources if name in topics)
    return node.reload and not any(any(topic.readers.get(node.id, {}).values()) for topic in reloaded)
