"""Reconciles Kafka with the store: topics, builds, consumer groups and retention."""

import time
from dataclasses import replace

from confluent_kafka import TopicPartition

from duto_controlplane.background import ControlLoop
from duto_controlplane.builds import Builds
from duto_controlplane.disk.early_trim import EarlyTrimmer
from duto_controlplane.disk.gauge import DiskGauge
from duto_controlplane.kafka.admin import TIMEOUT, Kafka, kafka_errors
from duto_controlplane.kafka.dead_letters import DeadLetterReader
from duto_controlplane.kafka.unread import UnreadSizes, unread_limits
from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.compiled import Node
from duto_controlplane.planning.desired_topics import desired_topics
from duto_controlplane.reconciler.copy_cleanup import fence_slot, remove_member
from duto_controlplane.reconciler.dead_letter_cleanup import clean_up_dead_letters
from duto_controlplane.reconciler.group_keepalive import GroupKeepAlive
from duto_controlplane.reconciler.processes import ProcessReconciler
from duto_controlplane.reconciler.retention import Trimmer, trim_interval
from duto_controlplane.reconciler.topics import TopicReconciler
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

_FULL_CHECK_SECONDS = 10.0
"""The shortest time between two checks of every topic, which find what was changed outside Duto."""
_FULL_CHECK_CPU_RATIO = 0.005
"""The largest part of a core that those checks may use."""
_MEASURE_SECONDS = 5.0
RECONCILE_TOPICS_STEP = "reconcile topics"  # verbatim


class KafkaReconciler:
    """Runs the half of the reconciler that talks to Kafka. `ProcessReconciler` is the other half."""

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
        self._topics = TopicReconciler(kafka, self._owned, replication_factor)
        self._builds = builds
        self._processes = processes
        self._locks = locks
        self._sizes = sizes
        self._measure_at = 0.0
        self._trimmer = Trimmer(kafka, sizes, Events(store))
        self._disk = disk
        self._early_trimmer = EarlyTrimmer(disk, store, kafka, locks) if disk else None
        self._keepalive = GroupKeepAlive(kafka)
        self._dead_letters = dead_letters
        self._pipelines: list[Pipeline] = []
        self._settled_inputs: object = None
        """The store's revision and the segment size that Kafka was last found to match."""
        self._full_check_at = 0.0
        self._trimmed_at: dict[str, float] = {}
        self.loop = ControlLoop("kafka", self._iterate)

    @property
    def largest_segment(self) -> int | None:
        """Returns the largest segment size that suits the bundled broker's disk, or None on another cluster."""
        return self._disk.largest_segment if self._disk else None

    def stop(self) -> None:
        self.loop.stop(timeout=5)
        self._keepalive.close()

    def _iterate(self) -> bool:
        with kafka_errors():
            inputs = self._store.revision(), self.largest_segment
            now = time.monotonic()
            self._kafka.cluster_id()  # This raises if Kafka does not answer.
            self._store.require_lead()
            full_check = now >= self._full_check_at
            cpu_before = time.thread_time()
            settled = inputs == self._settled_inputs and not full_check
            if not settled:
                settled = self._apply_store(full_check)
                self._settled_inputs = inputs if settled else None
            if full_check:
                cpu_seconds = time.thread_time() - cpu_before
                self._full_check_at = now + max(_FULL_CHECK_SECONDS, cpu_seconds / _FULL_CHECK_CPU_RATIO)
            attempt = self.loop.attempt
            while self._processes.ended:
                attempt("clean up after a copy", self._clean_up_copy, *self._processes.ended.popleft())  # verbatim
            for group in self._owned.groups() - {group for each in self._pipelines for group in _groups(each)}:
                settled &= attempt(f"delete group {group}", self._delete_group, group)  # verbatim
            attempt("measure backlogs", self._measure_backlogs, now)  # verbatim
            for pipeline in self._due_for_trimming(now):
                attempt(f"trim {pipeline.name}", self._trim, pipeline, now)  # verbatim
            if self._early_trimmer:
                attempt("free the disk", self._early_trimmer.step, self._pipelines)  # verbatim
            attempt("keep offsets", self._keepalive.step, self._pipelines)  # verbatim
        return settled

    def _apply_store(self, full_check: bool) -> bool:
        """Reads the pipelines, and reconciles their topics and builds. Returns whether all of them match."""
        self._pipelines = Pipelines(self._store).all()
        try:
            settled = self.loop.attempt(RECONCILE_TOPICS_STEP, self._reconcile_topics, full_check)
            owned = self._owned.topics()
            self._dead_letters.keep_only(owned)
            for pipeline in self._pipelines:
                for node in pipeline.published.nodes.values():
                    topic = owned.get(names.build_topic(pipeline.name, node.id))
                    if topic and topic.topic_id and topic.pipeline_id == pipeline.id:
                        step = f"upload {topic.name}"  # verbatim
                        settled &= self.loop.attempt(step, self._upload_build, node, topic)
        finally:
            self._processes.loop.wake()
        return settled

    def _reconcile_topics(self, full_check: bool) -> bool:
        wanted = desired_topics(self._pipelines, self.largest_segment)
        in_use = self._processes.topics_in_use()
        return self._topics.reconcile(wanted, in_use, full_check=full_check)

    def _upload_build(self, node: Node, topic: OwnedTopic) -> None:
        """Writes the node's build to its build topic, and deletes the previous build from it."""
        if node.build is None or (node.build == topic.build and not topic.error):
            return
        try:
            executable = self._builds.rebuild(node)
        except (BuildFailed, DeployError) as error:
            text = tr("the published code no longer builds: {error}", error=error)
            if topic.error != text:
                self._owned.save(replace(topic, error=text))
            return
        self._owned.save(replace(topic, build=None))
        start = upload_build(self._kafka.cluster, topic.name, node.build or "", executable)
        for future in self._kafka.admin.delete_records(
            [TopicPartition(topic.name, 0, start)], request_timeout=TIMEOUT
        ).values():
            future.result()
        self._owned.save(replace(topic, build=node.build, error=None))

    def _clean_up_copy(self, spec: Spec, slot: int) -> None:
        """Ends a dead copy's transaction and group membership, sooner than Kafka's timeouts would."""
        successor = self._processes.wanted(NodeRef(spec.pipeline, spec.node), slot)
        if successor is None:
            fence_slot(self._kafka, spec, slot)
        if successor is None or (successor.group, successor.instance_id(slot)) != (spec.group, spec.instance_id(slot)):
            remove_member(self._kafka, spec, slot)

    def _delete_group(self, group: str) -> bool:
        """Deletes a group that no published node has. Returns False if that has to wait."""
        name = names.pipeline_of(group)
        with self._locks.if_free(name) as free:
            if not free:
                return False
            pipeline = Pipelines(self._store).find(name)
            if pipeline and group in _groups(pipeline):  # A publish has just brought the group back.
                return False
            if group in self._processes.groups_in_use():  # A copy that is stopping may still commit to it.
                return False
            if not self._kafka.groups.delete(group):
                return False
            self._owned.forget_group(group)
        return True

    def _measure_backlogs(self, now: float) -> None:
        if now >= self._measure_at and (self._sizes.bytes or unread_limits(self._pipelines)):
            finished = self._sizes.refresh(self._kafka, self._pipelines, self._owned.topics())
            self._measure_at = now + _MEASURE_SECONDS if finished else now

    def _due_for_trimming(self, now: float) -> list[Pipeline]:
        self._trimmed_at = {pipeline.id: self._trimmed_at.get(pipeline.id, now) for pipeline in self._pipelines}
        return [each for each in self._pipelines if now >= self._trimmed_at[each.id] + trim_interval(each)]

    def _trim(self, cached: Pipeline, now: float) -> None:
        """Trims under the pipeline's lock, so that what a plan says a topic holds stays true until it is published."""
        with self._locks.if_free(cached.name) as free:
            if free and (pipeline := Pipelines(self._store).find(cached.name)):
                self._trimmed_at[cached.id] = now
                self._trimmer.trim(pipeline, self._owned.topics(pipeline.name), self._pipelines)
                clean_up_dead_letters(self._kafka, self._dead_letters, pipeline, self._owned.topics(pipeline.name))


def _groups(pipeline: Pipeline) -> set[str | None]:
    return set(map(pipeline.published.group, pipeline.published.nodes.values()))
