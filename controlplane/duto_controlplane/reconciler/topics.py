"""Creates, alters and deletes topics, and only ever those that Duto created itself.

A topic is Duto's if the store has its id. Until the id is stored, a random number marks it: the claim, which is stored
before the topic is created, and is put in one of the topic's settings.
"""

import secrets
import time
from collections.abc import Collection, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import structlog
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic, ResourceType

from duto_controlplane.kafka.admin import Kafka, TopicDescription, is_error
from duto_controlplane.planning.desired_topics import is_same_topic
from duto_controlplane.store.owned import OwnedResources, OwnedTopic
from duto_i18n import tr

_CLAIM_SETTING = "retention.bytes"
"""The setting that carries the claim, as a number of bytes so large that it limits nothing."""

_OPTIONAL_SETTINGS = frozenset({"segment.bytes", "max.compaction.lag.ms"})
"""The settings that are left out if the cluster refuses them. Without any other, messages could be lost."""
_MIN_ISR = "min.insync.replicas"

_TIMEOUT = 20.0
log = structlog.get_logger()


class TopicReconciler:
    """Makes Kafka's topics match the wanted ones, a step at a time, and keeps their records in the store."""

    def __init__(self, kafka: Kafka, owned: OwnedResources, replication_factor: int) -> None:
        self._kafka = kafka
        self._owned = owned
        self._replication_factor = replication_factor
        self._min_isr = 2 if replication_factor > 2 else 1

    def reconcile(self, wanted: Mapping[str, OwnedTopic], in_use: Collection[str], *, full_check: bool) -> bool:
        """Takes one step, and returns whether it was the last. `in_use` has the ids of the topics that copies use.

        Without `full_check`, Kafka is not asked about pipelines whose topics the store shows to be as wanted.
        """
        stored = self._owned.topics()
        if not full_check:
            stored, wanted = _without_settled_pipelines(stored, wanted)
        actual = self._kafka.describe(stored.keys() | wanted.keys())
        owned = {name: self._updated_record(topic, actual.get(name)) for name, topic in stored.items()}
        self._owned.save(*(topic for name, topic in owned.items() if topic != stored[name]))

        # A topic is obsolete if it is not wanted, or if it has to be recreated.
        obsolete = {name: topic for name, topic in owned.items() if not is_same_topic(topic, wanted.get(name))}
        # It is deleted only once no running copy reads or writes it.
        unused = [topic for topic in obsolete.values() if topic.topic_id not in in_use]
        self._delete(unused, actual)

        staying = [owned.get(name, topic) for name, topic in wanted.items() if name not in obsolete]
        missing = [topic for topic in staying if topic.name not in actual]
        created = self._create([replace(topic, config=wanted[topic.name].config) for topic in missing])

        # A topic that has a wanted name but no stored id is someone else's, so it is reported and never touched.
        existing = [topic for topic in staying if topic.name in actual]
        foreign = [topic for topic in existing if topic.topic_id is None]
        self._owned.save(*(_with_foreign_error(topic) for topic in foreign if topic != _with_foreign_error(topic)))
        self._alter([topic for topic in existing if topic.topic_id], wanted)
        return not obsolete and not created

    def _updated_record(self, topic: OwnedTopic, actual: TopicDescription | None) -> OwnedTopic:
        """Returns the stored record, corrected by what Kafka has under its name."""
        if actual is None:
            return topic
        if actual.id == topic.topic_id:
            return replace(topic, claim=None, error=None) if topic.claim else topic
        created_by_duto = topic.claim is not None and self._claim_of(topic.name) == str(topic.claim)
        if not created_by_duto:
            return replace(topic, topic_id=None)
        recreated = topic.created_at is not None
        if recreated:
            log.error("recreated a topic that had vanished", topic=topic.name)
        else:
            log.info("created topic", topic=topic.name)
        return replace(
            topic,
            topic_id=actual.id,
            config=topic.config | {_CLAIM_SETTING: str(topic.claim)},
            claim=None,
            created_at=time.time(),
            intact=not recreated,
            build=None,
            error=None,
        )

    def _claim_of(self, name: str) -> str:
        resource = ConfigResource(ResourceType.TOPIC, name)
        settings = self._kafka.admin.describe_configs([resource], request_timeout=_TIMEOUT)[resource].result()
        return str(settings[_CLAIM_SETTING].value)

    def _create(self, topics: list[OwnedTopic]) -> bool:
        """Stores a claim for each topic, and then creates it. Returns whether Kafka accepted any."""
        if not topics:
            return False
        claimed = [replace(topic, claim=topic.claim or 2**62 + secrets.randbits(60)) for topic in topics]
        self._owned.save(*(topic for topic, before in zip(claimed, topics, strict=True) if topic != before))
        refused = self._request_creation(claimed, without=frozenset())
        if refused:
            refused = self._request_creation(
                [topic for topic in claimed if topic.name in refused], without=_OPTIONAL_SETTINGS
            )
        # Some clusters, such as MSK Express, refuse this setting. It may be left out only if their own is as safe.
        if refused and self._default_min_isr() >= self._min_isr:
            refused = self._request_creation(
                [topic for topic in claimed if topic.name in refused], _OPTIONAL_SETTINGS | {_MIN_ISR}
            )
        for topic in (topic for topic in claimed if topic.name in refused):
            text = tr("Kafka refused to create {topic}: {error}", topic=topic.name, error=refused[topic.name])
            if topic.error != text:
                log.error(text)
                self._owned.save(replace(topic, error=text))
        return len(refused) < len(claimed)

    def _request_creation(self, topics: list[OwnedTopic], without: frozenset[str]) -> dict[str, str]:
        """Asks Kafka to create the topics without some settings. Returns the error of each that it refused."""
        requests = []
        for topic in topics:
            config = topic.config | {_MIN_ISR: str(self._min_isr), _CLAIM_SETTING: str(topic.claim)}
            kept = {name: value for name, value in config.items() if name not in without}
            requests.append(NewTopic(topic.name, topic.partitions, self._replication_factor, config=kept))
        futures = self._kafka.admin.create_topics(requests, request_timeout=_TIMEOUT, operation_timeout=_TIMEOUT)
        errors = {name: _broker_error(future, KafkaError.TOPIC_ALREADY_EXISTS) for name, future in futures.items()}
        return {name: error for name, error in errors.items() if error}

    def _default_min_isr(self) -> int:
        """Returns the brokers' `min.insync.replicas`, or 1 if Duto may not read it."""
        admin = self._kafka.admin
        try:
            broker = admin.describe_cluster(request_timeout=_TIMEOUT).result().nodes[0]
            resource = ConfigResource(ResourceType.BROKER, str(broker.id))
            return int(admin.describe_configs([resource], request_timeout=_TIMEOUT)[resource].result()[_MIN_ISR].value)
        except (KafkaException, LookupError):
            return 1

    def _delete(self, topics: list[OwnedTopic], actual: Mapping[str, TopicDescription]) -> None:
        """Deletes the topics. A record is removed only once Kafka shows its topic to be gone, in a later step."""
        # A topic without a stored id is not Duto's, so only its record is removed.
        gone_or_foreign = [topic.name for topic in topics if topic.name not in actual or topic.topic_id is None]
        self._owned.forget(*gone_or_foreign)
        if names := [topic.name for topic in topics if topic.name in actual and topic.topic_id]:
            futures = self._kafka.admin.delete_topics(names, request_timeout=_TIMEOUT, operation_timeout=_TIMEOUT)
            for name, future in futures.items():
                if error := _broker_error(future, KafkaError.UNKNOWN_TOPIC_OR_PART):
                    log.error("Kafka refused to delete a topic", topic=name, error=error)
                else:
                    log.info("deleted topic", topic=name)

    def _alter(self, topics: list[OwnedTopic], wanted: Mapping[str, OwnedTopic]) -> None:
        changed = [topic for topic in topics if topic.config != wanted[topic.name].config]
        refused = self._request_changes(changed, wanted, without=frozenset())
        refused = self._request_changes(
            [topic for topic in changed if topic.name in refused], wanted, without=_OPTIONAL_SETTINGS
        )
        for name, error in refused.items():
            log.error("Kafka refused to alter a topic", topic=name, error=error)
        self._owned.save(*(replace(t, config=wanted[t.name].config) for t in changed if t.name not in refused))

    def _request_changes(
        self, topics: list[OwnedTopic], wanted: Mapping[str, OwnedTopic], without: frozenset[str]
    ) -> dict[str, str]:
        """Asks Kafka to alter the settings that differ, without some. Returns the error of each that it refused."""
        changes = (_config_changes(topic, wanted[topic.name].config, without) for topic in topics)
        if not (resources := [resource for resource in changes if resource.incremental_configs]):
            return {}
        futures = self._kafka.admin.incremental_alter_configs(resources, request_timeout=_TIMEOUT)
        errors = {resource.name: _broker_error(future, KafkaError.NO_ERROR) for resource, future in futures.items()}
        return {name: error for name, error in errors.items() if error}


def _without_settled_pipelines(
    stored: dict[str, OwnedTopic], wanted: Mapping[str, OwnedTopic]
) -> tuple[dict[str, OwnedTopic], dict[str, OwnedTopic]]:
    """Narrows both mappings to the pipelines that have a topic which the store does not show to be as wanted."""

    def is_settled(topic: OwnedTopic) -> bool:
        created = topic.topic_id is not None and topic.claim is None and topic.error is None
        return created and is_same_topic(topic, wanted.get(topic.name)) and topic.config == wanted[topic.name].config

    unsettled = {topic.pipeline for topic in stored.values() if not is_settled(topic)}
    unsettled |= {topic.pipeline for name, topic in wanted.items() if name not in stored}
    return (
        {name: topic for name, topic in stored.items() if topic.pipeline in unsettled},
        {name: topic for name, topic in wanted.items() if topic.pipeline in unsettled},
    )


def _config_changes(topic: OwnedTopic, config: dict[str, str], without: frozenset[str]) -> ConfigResource:
    resource = ConfigResource(ResourceType.TOPIC, topic.name)
    for name in topic.config | config:
        if name not in without and topic.config.get(name) != config.get(name):
            operation = AlterConfigOpType.SET if name in config else AlterConfigOpType.DELETE
            resource.add_incremental_config(ConfigEntry(name, config.get(name, ""), incremental_operation=operation))
    return resource


def _broker_error(future: Future[Any], harmless: int) -> str | None:
    """Returns the broker's reason for refusing a request, unless it is `harmless`. Raises if it did not answer."""
    try:
        future.result()
    except KafkaException as error:
        if error.args[0].code() < 0 or is_error(error, KafkaError.REQUEST_TIMED_OUT):
            raise
        return None if is_error(error, harmless) else str(error.args[0].str())
    return None


def _with_foreign_error(topic: OwnedTopic) -> OwnedTopic:
    return replace(
        topic,
        error=tr("the cluster has a topic {topic} that this Duto did not make. Delete or rename it", topic=topic.name),
    )
