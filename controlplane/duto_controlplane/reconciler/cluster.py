"""The half of the reconciler that looks after Kafka: topics, builds, groups and retention."""

import time
from dataclasses import replace

from confluent_kafka import TopicPartition

from duto_controlplane.background import ControlLoop
from duto_controlplane.builds import Builds
from duto_controlplane.disk.early_trim import Relief
from duto_controlplane.disk.gauge import DiskGauge
from duto_controlplane.kafka.admin import TIMEOUT, Kafka, kafka_errors
from duto_controlplane.kafka.dead_letters import DeadLetterReader
from duto_controlplane.kafka.unread import UnreadSizes, size_limits
from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.compiled import Node
from duto_controlplane.planning.desired_topics import desired_topics
from duto_controlplane.reconciler.copy_cleanup import fence_slot, remove_member
from duto_controlplane.reconciler.dead_letter_cleanup import clean_up
from duto_controlplane.reconciler.group_keepalive import GroupKeepAlive
from duto_controlplane.reconciler.processes import ProcessReconciler
from duto_controlplane.reconciler.retention import Trimmer, trim_interval
from duto_controlplane.reconciler.topics import Topics
from duto_controlplane.store.database import Store
from duto_controlplane.store.events import Events
from duto_controlplane.store.locks import PipelineLocks
from duto_controlplane.store.owned import OwnedResources, OwnedTopic
from duto_controlplane.store.pipelines import Pipeline, Pipelines
from duto_deploy.errors import DeployError
from duto_deploy.runner import NodeRef
from duto_i18n import tr
from duto_runtime import BuildFailed
from duto_runtime.kafka.builds import upload_build
from duto_runtime.sdk.spec import Spec

_RECHECK = 10.0
"""The least seconds between looks at every topic, for what was changed outside Duto."""
_RECHECK_SHARE = 0.005
"""Of a core, the most that those looks take."""
_REWEIGH = 5.0
MATCH_TOPICS = tr("match topics")


class KafkaReconciler:
    def __init__(
        self,
        store: Store,
        kafka: Kafka,
        replication_factor: int,
        builds: Builds,
        processes: ProcessReconciler,
        locks: PipelineLocks,
        sizes: UnreadSizes,
        dead_letters: DeadLetterReader,
        disk: DiskGauge | None = None,
    ) -> None:
        self._store = store
        self._owned = OwnedResources(store)
        self._kafka = kafka
        self._topics = Topics(kafka, self._owned, replication_factor)
        self._builds = builds
        self._processes = processes
        self._locks = locks
        self._sizes = sizes
        self._weigh_at = 0.0
        self._trimmer = Trimmer(kafka, sizes, Events(store))
        self._disk = disk
        self._relief = Relief(disk, store, kafka, locks) if disk else None
        self._visits = GroupKeepAlive(kafka)
        self._dead_letters = dead_letters
        self._pipelines: list[Pipeline] = []
        self._settled_basis: object = None
        self._recheck_at = 0.0
        self._trimmed: dict[str, float] = {}
        self.loop = ControlLoop("kafka", self._pass)

    @property
    def largest_segment(self) -> int | None:
        return self._disk.largest_segment if self._disk else None

    def stop(self) -> None:
        self.loop.stop(timeout=5)
        self._visits.close()

    def _pass(self) -> bool:
        with kafka_errors():
            basis, now = (self._store.revision(), self.largest_segment), time.monotonic()
            self._kafka.cluster_id()
            self._store.require_lead()
            thorough, began = now >= self._recheck_at, time.thread_time()
            settled = basis == self._settled_basis and not thorough
            if not settled:
                settled = self._match_store(thorough)
                self._settled_basis = basis if settled else None
            if thorough:
                self._recheck_at = now + max(_RECHECK, (time.thread_time() - began) / _RECHECK_SHARE)
            while self._processes.ended:
                self.loop.attempt(tr("retire a copy"), self._retire, *self._processes.ended.popleft())
            for group in self._owned.groups() - {group for each in self._pipelines for group in _groups(each)}:
                settled &= self.loop.attempt(tr("delete group {group}", group=group), self._delete_group, group)
            self.loop.attempt(tr("weigh backlogs"), self._weigh, now)
            for pipeline in self._due_for_trimming(now):
                self.loop.attempt(tr("trim {pipeline}", pipeline=pipeline.name), self._trim, pipeline, now)
            if self._relief:
                self.loop.attempt(tr("free the disk"), self._relief.step, self._pipelines)
            self.loop.attempt(tr("keep offsets"), self._visits.step, self._pipelines)
        return settled

    def _match_store(self, thorough: bool) -> bool:
        self._pipelines = Pipelines(self._store).all()
        try:
            settled = self.loop.attempt(MATCH_TOPICS, self._match_topics, thorough)
            owned = self._owned.topics()
            self._dead_letters.keep_only(owned)
            for pipeline in self._pipelines:
                for node in pipeline.published.nodes.values():
                    topic = owned.get(names.build_topic(pipeline.name, node.id))
                    if topic and topic.topic_id and topic.pipeline_id == pipeline.id:
                        settled &= self.loop.attempt(tr("ship {topic}", topic=topic.name), self._ship, node, topic)
        finally:
            self._processes.loop.wake()
        return settled

    def _match_topics(self, thorough: bool) -> bool:
        wanted, in_use = desired_topics(self._pipelines, self.largest_segment), self._processes.topics_in_use()
        return self._topics.reconcile(wanted, in_use, thorough=thorough)

    def _ship(self, node: Node, topic: OwnedTopic) -> None:
        """Put the node's build in its topic, in place of the one before."""
        if node.build is None or (node.build == topic.build and not topic.error):
            return
        try:
            executable = self._builds.rebuild(node)
        except (BuildFailed, DeployError) as error:
            if topic.error != (text := f"the published code no longer builds: {error}"):
                self._owned.save(replace(topic, error=text))
            return
        self._owned.save(replace(topic, build=None))
        start = upload_build(self._kafka.cluster, topic.name, node.build or "", executable)
        for future in self._kafka.admin.delete_records(
            [TopicPartition(topic.name, 0, start)], request_timeout=TIMEOUT
        ).values():
            future.result()
        self._owned.save(replace(topic, build=node.build, error=None))

    def _retire(self, spec: Spec, slot: int) -> None:
        """Only hastens things: without it, Kafka's timeouts end a dead copy's transaction and membership."""
        successor = self._processes.wanted(NodeRef(spec.pipeline, spec.node), slot)
        if successor is None:
            fence_slot(self._kafka, spec, slot)
        if successor is None or (successor.group, successor.instance_id(slot)) != (spec.group, spec.instance_id(slot)):
            remove_member(self._kafka, spec, slot)

    def _delete_group(self, group: str) -> bool:
        name = names.pipeline_of(group)
        with self._locks.if_free(name) as free:
            pipeline = Pipelines(self._store).find(name) if free else None
            if gone := free and not (pipeline and group in _groups(pipeline)) and self._is_gone(group):
                self._owned.forget_group(group)
        return gone

    def _is_gone(self, group: str) -> bool:
        return group not in self._processes.groups_in_use() and self._kafka.groups.delete(group)

    def _weigh(self, now: float) -> None:
        if now >= self._weigh_at and (self._sizes.bytes or size_limits(self._pipelines)):
            finished = self._sizes.look(self._kafka, self._pipelines, self._owned.topics())
            self._weigh_at = now + _REWEIGH if finished else now

    def _due_for_trimming(self, now: float) -> list[Pipeline]:
        self._trimmed = {pipeline.id: self._trimmed.get(pipeline.id, now) for pipeline in self._pipelines}
        return [each for each in self._pipelines if now >= self._trimmed[each.id] + trim_interval(each)]

    def _trim(self, stale: Pipeline, now: float) -> None:
        """Under the pipeline's lock, so that a plan's word on what a topic holds stays true until it is published."""
        with self._locks.if_free(stale.name) as free:
            if free and (pipeline := Pipelines(self._store).find(stale.name)):
                self._trimmed[stale.id] = now
                self._trimmer.trim(pipeline, self._owned.topics(pipeline.name), self._pipelines)
                clean_up(self._kafka, self._dead_letters, pipeline, self._owned.topics(pipeline.name))


def _groups(pipeline: Pipeline) -> set[str | None]:
    return set(map(pipeline.published.group, pipeline.published.nodes.values()))
