"""Puts together the parts of a running control plane. Only `server` and `api` import this module."""

from collections.abc import Mapping

from duto_controlplane.auth.sign_ins import SignInCodes
from duto_controlplane.background import wait_until
from duto_controlplane.builds import Builds
from duto_controlplane.config.home import Home
from duto_controlplane.config.settings import ServerSettings
from duto_controlplane.dead_letters.listing import ListingService
from duto_controlplane.dead_letters.service import DeadLetterService
from duto_controlplane.disk.gauge import DiskGauge
from duto_controlplane.kafka.admin import Kafka
from duto_controlplane.kafka.dead_letters import DeadLetterReader
from duto_controlplane.kafka.heartbeat import Heartbeat
from duto_controlplane.kafka.message_counts import MessageCounter
from duto_controlplane.kafka.unread import UnreadSizes
from duto_controlplane.medallions.dispatch import Dispatcher
from duto_controlplane.medallions.metrics import RunMetrics
from duto_controlplane.monitor.disk import DiskMonitor
from duto_controlplane.monitor.sampling import Monitor
from duto_controlplane.planning.desired_topics import desired_topics, is_same_topic
from duto_controlplane.publishing.connection_checks import ConnectionChecker
from duto_controlplane.publishing.facts import FactCollector
from duto_controlplane.publishing.pausing import PauseService
from duto_controlplane.publishing.pipelines import PipelineService
from duto_controlplane.publishing.removals import Remover
from duto_controlplane.publishing.replay_offsets import ReplayOffsets
from duto_controlplane.publishing.source_watch import SourceWatch
from duto_controlplane.publishing.surveys import Surveyor
from duto_controlplane.reconciler.cluster import RECONCILE_TOPICS_STEP, KafkaReconciler
from duto_controlplane.reconciler.processes import ProcessReconciler
from duto_controlplane.status.metrics import PipelineMetrics
from duto_controlplane.status.pipelines import StatusService
from duto_controlplane.status.topics import TopicStatusService
from duto_controlplane.store.database import Store
from duto_controlplane.store.events import Events
from duto_controlplane.store.locks import PipelineLocks
from duto_controlplane.store.medallions import Medallions
from duto_controlplane.store.owned import OwnedResources, OwnedTopic
from duto_controlplane.store.pipelines import Pipelines
from duto_controlplane.store.resources import Resources
from duto_controlplane.store.secrets import Secrets
from duto_controlplane.store.tokens import Tokens
from duto_controlplane.store.verifications import Verifications
from duto_controlplane.trials.previews import PreviewService
from duto_controlplane.trials.sampling import Sampler
from duto_controlplane.trials.service import TrialService
from duto_controlplane.verifications.run import Environment
from duto_controlplane.verifications.service import VerificationService
from duto_deploy.programs import Programs
from duto_deploy.runner import Runner

_SETTLE_SECONDS = 15


class Platform:
    """Creates every service, and gives each the parts that it uses. Its loops run for as long as it is entered."""

    def __init__(
        self,
        store: Store,
        secrets: Secrets,
        kafka: Kafka,
        replication_factor: int,
        runner: Runner,
        programs: Programs,
        node_environment: Mapping[str, str],
        settings: ServerSettings,
    ) -> None:
        # The store, and what is kept in it.
        self.store = store
        self.secrets = secrets
        self.pipelines = Pipelines(store)
        self.medallions = Medallions(store)
        self.tokens = Tokens(store)
        self.owned = OwnedResources(store)
        self.events = Events(store)
        resources = Resources(store, secrets)
        self.verifications = Verifications(store)

        # What this process keeps only in memory.
        self.sign_ins = SignInCodes()
        self.locks = PipelineLocks()

        # Kafka, and the caches of what was read from it.
        self.kafka = kafka
        self.heartbeat = Heartbeat(kafka)
        self.counter = MessageCounter(kafka.cluster)
        self.dead_letters = DeadLetterReader(kafka.cluster)
        self.sizes = UnreadSizes()

        # The machine or cluster on which nodes are built and run.
        self.runner = runner
        self.node_environment = node_environment
        self.builds = Builds(programs, settings)
        self.disk = DiskGauge(Home(settings.home).kafka) if kafka.bundled else None

        # The background loops that keep pipelines running.
        disk_folder = str(self.disk.folder) if self.disk else None
        self.processes = ProcessReconciler(store, secrets, kafka.cluster, runner, disk_folder)
        self.monitor = Monitor(store, kafka, runner, self.processes)
        self._disk_monitor = DiskMonitor(self.disk, store, self.monitor) if self.disk else None
        self._kafka_reconciler = KafkaReconciler(
            store,
            kafka,
            replication_factor,
            self.builds,
            self.processes,
            self.locks,
            self.sizes,
            self.dead_letters,
            self.disk,
        )

        # Medallion runs.
        self.dispatcher = Dispatcher(store, secrets, kafka.cluster.settings, node_environment, settings)
        self.run_metrics = RunMetrics(self.dispatcher.root)

        # Planning, publishing and pausing pipelines.
        facts = FactCollector(
            pipelines=self.pipelines,
            secrets=secrets,
            owned=self.owned,
            resources=resources,
            kafka=kafka,
            counter=self.counter,
            dead_letters=self.dead_letters,
            builds=self.builds,
            runner=runner,
        )
        replay_offsets = ReplayOffsets(pipelines=self.pipelines, owned=self.owned, kafka=kafka, counter=self.counter)
        self.connections = ConnectionChecker(
            store=store, pipelines=self.pipelines, secrets=secrets, kafka=kafka, node_environment=node_environment
        )
        surveyor = Surveyor(self.connections)
        self.publisher = PipelineService(
            store=store,
            pipelines=self.pipelines,
            processes=self.processes,
            locks=self.locks,
            settle=self.settle,
            facts=facts,
            replay_offsets=replay_offsets,
            connections=self.connections,
            surveyor=surveyor,
        )
        self.pauses = PauseService(
            store=store, pipelines=self.pipelines, kafka=kafka, runner=runner, processes=self.processes
        )

        # Nodes' sources, and what nodes have made there.
        self._sources = SourceWatch(store, secrets, runner, surveyor, self.publisher)
        self.remover = Remover(store, resources, self.processes.gate, runner, self.connections, surveyor)

        # Statuses and metrics.
        self.statuses = StatusService(
            owned=self.owned,
            verifications=self.verifications,
            kafka=kafka,
            counter=self.counter,
            dead_letters=self.dead_letters,
            heartbeat=self.heartbeat,
            runner=runner,
            monitor=self.monitor,
            sources=self._sources,
            sizes=self.sizes,
            disk=self.disk,
        )
        self.topic_statuses = TopicStatusService(pipelines=self.pipelines, kafka=kafka, counter=self.counter)
        self.metrics = PipelineMetrics(
            pipelines=self.pipelines,
            kafka=kafka,
            monitor=self.monitor,
            sizes=self.sizes,
            disk=self.disk,
            statuses=self.statuses,
            remover=self.remover,
        )

        # Dead letters.
        self.listings = ListingService(owned=self.owned, kafka=kafka, dead_letters=self.dead_letters)
        self.dead_letter_service = DeadLetterService(
            store=store,
            pipelines=self.pipelines,
            owned=self.owned,
            kafka=kafka,
            dead_letters=self.dead_letters,
            runner=runner,
            processes=self.processes,
            locks=self.locks,
            settle=self.settle,
            listings=self.listings,
        )

        # Verifying mirrors.
        environment = Environment(
            store=store,
            pipelines=self.pipelines,
            secrets=secrets,
            owned=self.owned,
            cluster=kafka.cluster,
            runner=runner,
            processes=self.processes,
            locks=self.locks,
            facts=facts,
            node_environment=node_environment,
        )
        self.verifier = VerificationService(environment, self.verifications, self.events)

        # Trying a draft on sample messages.
        sampler = Sampler(owned=self.owned, kafka=kafka, dead_letters=self.dead_letters)
        self.trials = TrialService(
            store=store,
            pipelines=self.pipelines,
            secrets=secrets,
            builds=self.builds,
            node_environment=node_environment,
            sampler=sampler,
        )
        self.previews = PreviewService(self.trials)

    def __enter__(self) -> "Platform":
        self.heartbeat.loop.start()
        self._kafka_reconciler.loop.start()
        self.processes.loop.start()
        self.monitor.loop.start()
        self._sources.loop.start()
        self.remover.loop.start()
        self.dispatcher.loop.start()
        self.verifier.loop.start()
        if self._disk_monitor:
            self._disk_monitor.loop.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._disk_monitor:
            self._disk_monitor.loop.stop(timeout=1)
        self.verifier.stop()
        self.dispatcher.stop()
        self.remover.loop.stop(timeout=1)
        self._sources.loop.stop(timeout=1)
        self.monitor.loop.stop(timeout=1)
        self.processes.loop.stop()
        self.runner.close()
        self._kafka_reconciler.stop()
        self.heartbeat.stop()
        self.kafka.groups.close()

    def settle(self, name: str) -> None:
        """Waits briefly for the reconciler to act on a change to a pipeline, so that the next request sees it."""
        self.processes.loop.wake_and_wait(_SETTLE_SECONDS)
        self._kafka_reconciler.loop.wake()
        pipeline = self.pipelines.find(name)

        def topics_match() -> bool:
            wanted = desired_topics([pipeline] if pipeline else [], self._kafka_reconciler.largest_segment)
            owned = self.owned.topics(name).values()
            return len(owned) == len(wanted) and all(_is_reconciled(topic, wanted) for topic in owned)

        kafka_loop = self._kafka_reconciler.loop
        wait_until(lambda: topics_match() or kafka_loop.failing(RECONCILE_TOPICS_STEP), _SETTLE_SECONDS)
        self.processes.loop.wake_and_wait(_SETTLE_SECONDS)


def _is_reconciled(topic: OwnedTopic, wanted: Mapping[str, OwnedTopic]) -> bool:
    """Returns whether the topic is as wanted, or has an error that says why it cannot be."""
    if not is_same_topic(topic, wanted.get(topic.name)):
        return False
    return bool(topic.error or (topic.topic_id and topic.config == wanted[topic.name].config))
