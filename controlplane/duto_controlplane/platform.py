"""The parts of a running control plane, put together."""

from collections.abc import Mapping

from duto_controlplane.auth.sign_ins import SignIns
from duto_controlplane.background import wait_until
from duto_controlplane.builds import Builds
from duto_controlplane.config.home import Home
from duto_controlplane.config.settings import ServerSettings
from duto_controlplane.disk.gauge import DiskGauge
from duto_controlplane.kafka.admin import Kafka
from duto_controlplane.kafka.dead_letters import DeadLetters
from duto_controlplane.kafka.heartbeat import Heartbeat
from duto_controlplane.kafka.message_counts import Census
from duto_controlplane.kafka.unread import Sizes
from duto_controlplane.medallions.dispatch import Dispatcher
from duto_controlplane.medallions.metrics import RunMetrics
from duto_controlplane.monitor.disk import DiskWatch
from duto_controlplane.monitor.sampling import Monitor
from duto_controlplane.planning.desired_topics import is_same_topic, wanted_topics
from duto_controlplane.reconciler.cluster import MATCH_TOPICS, ClusterKeeper
from duto_controlplane.reconciler.processes import Processes
from duto_controlplane.store.database import Store
from duto_controlplane.store.events import Events
from duto_controlplane.store.locks import PipelineLocks
from duto_controlplane.store.medallions import Medallions
from duto_controlplane.store.owned import Owned
from duto_controlplane.store.pipelines import Pipelines
from duto_controlplane.store.secrets import Secrets
from duto_controlplane.store.tokens import Tokens
from duto_deploy.programs import Programs
from duto_deploy.runner import Runner

_SETTLE_SECONDS = 15


class Platform:
    """Reconciles for as long as it is entered."""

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
        self.store = store
        self.secrets = secrets
        self.pipelines = Pipelines(store)
        self.medallions = Medallions(store)
        self.tokens = Tokens(store)
        self.sign_ins = SignIns()
        self.owned = Owned(store)
        self.kafka = kafka
        self.heartbeat = Heartbeat(kafka)
        self.census = Census(kafka.cluster)
        self.dead_letters = DeadLetters(kafka.cluster)
        self.runner = runner
        self.node_environment = node_environment
        self.builds = Builds(programs, settings)
        self.locks = PipelineLocks()
        self.disk = DiskGauge(Home(settings.home).kafka) if kafka.bundled else None
        self.processes = Processes(store, secrets, kafka.cluster, runner, str(self.disk.folder) if self.disk else None)
        self.monitor = Monitor(store, kafka, runner, self.processes)
        self.events = Events(store)
        self.sizes = Sizes()
        self.dispatcher = Dispatcher(store, secrets, kafka.cluster.settings, node_environment, settings)
        self.run_metrics = RunMetrics(self.dispatcher.root)
        self._disk_watch = DiskWatch(self.disk, store, self.monitor) if self.disk else None
        self._keeper = ClusterKeeper(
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

    def __enter__(self) -> "Platform":
        self.heartbeat.passes.start()
        self._keeper.passes.start()
        self.processes.passes.start()
        self.monitor.passes.start()
        self.dispatcher.passes.start()
        if self._disk_watch:
            self._disk_watch.passes.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._disk_watch:
            self._disk_watch.passes.stop(timeout=1)
        self.dispatcher.stop()
        self.monitor.passes.stop(timeout=1)
        self.processes.passes.stop()
        self.runner.close()
        self._keeper.stop()
        self.heartbeat.stop()
        self.kafka.groups.close()

    def settle(self, name: str) -> None:
        """Give the reconciler a moment to act on a change, so that the caller's next request sees it."""
        self.processes.passes.catch_up(_SETTLE_SECONDS)
        self._keeper.passes.wake()
        pipeline = self.pipelines.find(name)

        def topics_match() -> bool:
            wanted = wanted_topics([pipeline] if pipeline else [], self._keeper.largest_segment)
            owned = self.owned.topics(name).values()
            done = (
                is_same_topic(t, wanted.get(t.name)) and (t.error or (t.topic_id and t.config == wanted[t.name].config))
                for t in owned
            )
            return len(owned) == len(wanted) and all(done)

        wait_until(lambda: topics_match() or self._keeper.passes.failing(MATCH_TOPICS), _SETTLE_SECONDS)
        self.processes.passes.catch_up(_SETTLE_SECONDS)
