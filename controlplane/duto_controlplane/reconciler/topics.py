"""Creating, altering and deleting topics, and only ever Duto's own."""

import secrets
import time
from collections.abc import Collection, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import structlog
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic, ResourceType

from duto_controlplane.kafka.admin import Described, Kafka, is_error
from duto_controlplane.planning.desired_topics import is_same_topic
from duto_controlplane.store.owned import OwnedResources, OwnedTopic
from duto_i18n import tr

_CLAIM = "retention.bytes"
"""Carries a creation's claim, as a number of bytes so large that it limits nothing."""

_TUNING = frozenset({"segment.bytes", "max.compaction.lag.ms"})
"""Settings that are left out where the cluster refuses them. Without any other, messages could be lost."""
_IN_SYNC = "min.insync.replicas"

_TIMEOUT = 20.0
log = structlog.get_logger()


class Topics:
    def __init__(self, kafka: Kafka, owned: OwnedResources, replication_factor: int) -> None:
        self._kafka = kafka
        self._owned = owned
        self._replication_factor = replication_factor
        self._in_sync = 2 if replication_factor > 2 else 1

    def reconcile(self, wanted: Mapping[str, OwnedTopic], in_use: Collection[str], *, thorough: bool) -> bool:
        """Take a step, and say whether that was the last. A topic whose id is `in_use` is not deleted yet.

        Unless `thorough`, Kafka is not asked about pipelines whose topics the store shows to be as wanted.
        """
        stored = self._owned.topics()
        if not thorough:
            stored, wanted = _unsettled(stored, wanted)
        seen = self._kafka.describe(stored.keys() | wanted.keys())
        owned = {name: self._recognise(topic, seen.get(name)) for name, topic in stored.items()}
        self._owned.save(*(topic for name, topic in owned.items() if topic != stored[name]))

        doomed = {name: topic for name, topic in owned.items() if not is_same_topic(topic, wanted.get(name))}
        self._delete([topic for topic in doomed.values() if topic.topic_id not in in_use], seen)
        staying = [owned.get(name, topic) for name, topic in wanted.items() if name not in doomed]
        created = self._create(
            [replace(topic, config=wanted[topic.name].config) for topic in staying if topic.name not in seen]
        )
        self._owned.save(*(_foreign(topic) for topic in staying if _is_newly_foreign(topic, seen.get(topic.name))))
        self._alter([topic for topic in staying if topic.name in seen and topic.topic_id], wanted)
        return not doomed and not created

    def _recognise(self, topic: OwnedTopic, seen: Described | None) -> OwnedTopic:
        """The record, brought in line with what Kafka has under its name."""
        if seen is None:
            return topic
        if seen.id == topic.topic_id:
            return replace(topic, claim=None, error=None) if topic.claim else topic
        if topic.claim is not None and self._claim_of(topic.name) == str(topic.claim):
            remade = topic.created_at is not None
            (log.error if remade else log.info)(
                tr("made a vanished topic anew") if remade else tr("made topic"), topic=topic.name
            )
            config = topic.config | {_CLAIM: str(topic.claim)}
            made: dict[str, Any] = {"topic_id": seen.id, "created_at": time.time(), "intact": not remade, "build": None}
            return replace(topic, config=config, claim=None, error=None, **made)
        return replace(topic, topic_id=None)

    def _claim_of(self, name: str) -> str:
        resource = ConfigResource(ResourceType.TOPIC, name)
        return str(
            self._kafka.admin.describe_configs([resource], request_timeout=_TIMEOUT)[resource].result()[_CLAIM].value
        )

    def _create(self, topics: list[OwnedTopic]) -> bool:
        if not topics:
            return False
        claimed = [replace(topic, claim=topic.claim or 2**62 + secrets.randbits(60)) for topic in topics]
        self._owned.save(*(topic for topic, before in zip(claimed, topics, strict=True) if topic != before))
        refused = self._request(claimed, without=frozenset())
        if refused:
            refused = self._request([topic for topic in claimed if topic.name in refused], without=_TUNING)
        if refused and self._default_in_sync() >= self._in_sync:  # as on MSK Express, which allows no say in it
            refused = self._request([topic for topic in claimed if topic.name in refused], _TUNING | {_IN_SYNC})
        for topic in (topic for topic in claimed if topic.name in refused):
            if topic.error != (text := f"Kafka refused to create {topic.name}: {refused[topic.name]}"):
                log.error(text)
                self._owned.save(replace(topic, error=text))
        return len(refused) < len(claimed)

    def _request(self, topics: list[OwnedTopic], without: frozenset[str]) -> dict[str, str]:
        """Ask for the topics, less some settings. Returns what Kafka said against each that it refused."""
        requests = []
        for topic in topics:
            config = topic.config | {_IN_SYNC: str(self._in_sync), _CLAIM: str(topic.claim)}
            kept = {name: value for name, value in config.items() if name not in without}
            requests.append(NewTopic(topic.name, topic.partitions, self._replication_factor, config=kept))
        futures = self._kafka.admin.create_topics(requests, request_timeout=_TIMEOUT, operation_timeout=_TIMEOUT)
        errors = {name: _refusal(future, KafkaError.TOPIC_ALREADY_EXISTS) for name, future in futures.items()}
        return {name: error for name, error in errors.items() if error}

    def _default_in_sync(self) -> int:
        """What a topic gets that does not set its own, or 1 if Duto may not ask."""
        admin = self._kafka.admin
        try:
            broker = admin.describe_cluster(request_timeout=_TIMEOUT).result().nodes[0]
            resource = ConfigResource(ResourceType.BROKER, str(broker.id))
            return int(admin.describe_configs([resource], request_timeout=_TIMEOUT)[resource].result()[_IN_SYNC].value)
        except (KafkaException, LookupError):
            return 1

    def _delete(self, topics: list[OwnedTopic], seen: Mapping[str, Described]) -> None:
        """A record goes only once its topic is seen to be gone, which the next step finds."""
        self._owned.forget(*(topic.name for topic in topics if topic.name not in seen or topic.topic_id is None))
        if names := [topic.name for topic in topics if topic.name in seen and topic.topic_id]:
            futures = self._kafka.admin.delete_topics(names, request_timeout=_TIMEOUT, operation_timeout=_TIMEOUT)
            for name, future in futures.items():
                if error := _refusal(future, KafkaError.UNKNOWN_TOPIC_OR_PART):
                    log.error("Kafka refused to delete a topic", topic=name, error=error)
                else:
                    log.info("deleted topic", topic=name)

    def _alter(self, topics: list[OwnedTopic], wanted: Mapping[str, OwnedTopic]) -> None:
        changed = [topic for topic in topics if topic.config != wanted[topic.name].config]
        refused = self._change(changed, wanted, without=frozenset())
        refused = self._change([topic for topic in changed if topic.name in refused], wanted, without=_TUNING)
        for name, error in refused.items():
            log.error("Kafka refused to alter a topic", topic=name, error=error)
        self._owned.save(*(replace(t, config=wanted[t.name].config) for t in changed if t.name not in refused))

    def _change(
        self, topics: list[OwnedTopic], wanted: Mapping[str, OwnedTopic], without: frozenset[str]
    ) -> dict[str, str]:
        """Like `_request`, for the settings that differ."""
        changes = (_changes(topic, wanted[topic.name].config, without) for topic in topics)
        if not (resources := [resource for resource in changes if resource.incremental_configs]):
            return {}
        futures = self._kafka.admin.incremental_alter_configs(resources, request_timeout=_TIMEOUT)
        errors = {resource.name: _refusal(future, KafkaError.NO_ERROR) for resource, future in futures.items()}
        return {name: error for name, error in errors.items() if error}


def _unsettled(
    stored: dict[str, OwnedTopic], wanted: Mapping[str, OwnedTopic]
) -> tuple[dict[str, OwnedTopic], dict[str, OwnedTopic]]:
    def is_settled(topic: OwnedTopic) -> bool:
        made = topic.topic_id is not None and topic.claim is None and topic.error is None
        return made and is_same_topic(topic, wanted.get(topic.name)) and topic.config == wanted[topic.name].config

    busy = {topic.pipeline for topic in stored.values() if not is_settled(topic)}
    busy |= {topic.pipeline for name, topic in wanted.items() if name not in stored}
    return (
        {name: topic for name, topic in stored.items() if topic.pipeline in busy},
        {name: topic for name, topic in wanted.items() if topic.pipeline in busy},
    )


def _changes(topic: OwnedTopic, config: dict[str, str], without: frozenset[str]) -> ConfigResource:
    resource = ConfigResource(ResourceType.TOPIC, topic.name)
    for name in topic.config | config:
        if name not in without and topic.config.get(name) != config.get(name):
            operation = AlterConfigOpType.SET if name in config else AlterConfigOpType.DELETE
            resource.add_incremental_config(ConfigEntry(name, config.get(name, ""), incremental_operation=operation))
    return resource


def _refusal(future: Future[Any], harmless: int) -> str | None:
    """What the broker said against a request. Trouble in reaching it is raised."""
    try:
        future.result()
    except KafkaException as error:
        if error.args[0].code() < 0 or is_error(error, KafkaError.REQUEST_TIMED_OUT):
            raise
        return None if is_error(error, harmless) else str(error.args[0].str())
    return None


def _foreign(topic: OwnedTopic) -> OwnedTopic:
    return replace(
        topic,
        error=tr("the cluster has a topic {topic} that this Duto did not make. Delete or rename it", topic=topic.name),
    )


def _is_newly_foreign(topic: OwnedTopic, seen: Described | None) -> bool:
    return seen is not None and topic.topic_id is None and topic != _foreign(topic)
