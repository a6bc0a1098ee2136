"""Three real Kafka nodes on loopback, each a broker and a controller. Duto reaches them through gates."""

import base64
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, ResourceType

from duto_deploy.broker import Broker
from duto_deploy.host.ports import LOOPBACK, free_port
from duto_runtime.testing.gate import Gate
from tests.support.waiting import wait_for

SIZE = 3
SETTINGS = {
    "offsets.topic.num.partitions": "3",
    "offsets.topic.replication.factor": "3",
    "transaction.state.log.num.partitions": "3",
    "transaction.state.log.replication.factor": "3",
    "transaction.state.log.min.isr": "2",
    "log.flush.interval.ms": str(2**63 - 1),
    "controlled.shutdown.enable": "true",
    # Shorter than Kafka's own, so that leaders move to another broker and back within the seconds that a fault lasts.
    "broker.heartbeat.interval.ms": "500",
    "broker.session.timeout.ms": "5000",
    "replica.lag.time.max.ms": "10000",
    "leader.imbalance.check.interval.seconds": "5",
}


class Member(Broker):
    def __init__(self, folder, programs, cluster, number, ports):
        super().__init__(folder, programs, short_lived=True)
        self.number = number
        self._cluster = cluster
        self._ports.client, self._ports.controller, self._gated, gate = ports
        self.gate = Gate(self._gated, gate)

    @property
    def voter(self):
        return f"{self.number}@{LOOPBACK}:{self._ports.controller}"

    def properties(self):
        alone = super().properties()
        return {
            **alone,
            **SETTINGS,
            "node.id": str(self.number),
            "controller.quorum.voters": ",".join(member.voter for member in self._cluster.members),
            "listeners": f"{alone['listeners']},GATED://{LOOPBACK}:{self._gated}",
            "advertised.listeners": f"{alone['advertised.listeners']},GATED://{LOOPBACK}:{self.gate.port}",
            "listener.security.protocol.map": f"{alone['listener.security.protocol.map']},GATED:PLAINTEXT",
        }

    def _format(self, java):
        tool = ["kafka.tools.StorageTool", "format", "-t", self._cluster.id, "-c", "server.properties"]
        assert self._launch([*java, *tool]).wait() == 0, f"Kafka could not format {self.folder}"
        self.kill()

    def _unregister_previous_broker(self, java):
        """The other two have done that."""


class Cluster:
    def __init__(self, folder, programs):
        self.id = base64.urlsafe_b64encode(b"\x00" + os.urandom(15)).decode().rstrip("=")
        ports = []
        for _ in range(4 * SIZE):
            ports.append(free_port(ports))
        self.members = [Member(folder / f"broker-{n + 1}", programs, self, n + 1, ports[n::SIZE]) for n in range(SIZE)]
        self.bootstrap_servers = ",".join(f"{LOOPBACK}:{member.gate.port}" for member in self.members)

    def __enter__(self):
        try:
            for member in self.members:
                member.gate.open()
            with ThreadPoolExecutor(SIZE) as pool:
                list(pool.map(Member.start, self.members))
            self.wait_in_sync()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for member in self.members:
            member.gate.shut()
            member.kill()

    def wait_in_sync(self):
        """Waits until every partition has three replicas in sync, so that the next broker may go."""
        admin = self._admin()

        def in_sync():
            with suppress(KafkaException):
                seen = admin.list_topics(timeout=3)
                partitions = [each for topic in seen.topics.values() for each in topic.partitions.values()]
                return len(seen.brokers) == SIZE and all(len(each.isrs) == SIZE for each in partitions)

        wait_for(in_sync, 180, "every partition to have three replicas in sync")

    @contextmanager
    def lacking_a_broker(self):
        """The cluster has a topic, and no longer lists its last broker as live."""
        admin = self._admin()
        [made] = admin.create_topics([NewTopic(uuid.uuid4().hex, 1, SIZE)]).values()
        made.result()
        self.members[-1].kill()

        def unlisted():
            with suppress(KafkaException):
                return len(admin.list_topics(timeout=3).brokers) < SIZE

        try:
            wait_for(unlisted, 60, "the broker's session to end")
            yield
        finally:
            self.members[-1].start()
        self.wait_in_sync()

    def replicas(self, pipeline):
        """Returns each pair of replication factor and `min.insync.replicas` among a pipeline's topics."""
        admin = self._admin()
        topics = {name: topic for name, topic in admin.list_topics(timeout=60).topics.items() if pipeline in name}
        configs = admin.describe_configs([ConfigResource(ResourceType.TOPIC, name) for name in topics])
        return {
            (len(topics[topic.name].partitions[0].replicas), int(config.result()["min.insync.replicas"].value))
            for topic, config in configs.items()
        }

    def _admin(self):
        direct = ",".join(member.bootstrap_servers for member in self.members)
        return AdminClient({"bootstrap.servers": direct, "log_level": 0})
