import sys
from datetime import UTC, datetime

import msgspec
from confluent_kafka import IsolationLevel, KafkaError, KafkaException

from bench.clock import Timing, time_process
from bench.job import Digest, Job
from bench.run_context import Node
from bench.table import Table
from bench.topic import Topic, flat
from duto_controlplane.cli.client import route
from duto_controlplane.pipeline import names
from duto_nodes.inputs.cron.node import CHECKPOINT
from duto_nodes.inputs.cron.ticker import Progress
from duto_runtime.kafka.clients import deliver, scan


class CronCatchUp(Job):
    title = "a cron Input catching up a backlog of ticks, exactly once"
    rival = "a bare loop of cronsim and a transactional producer"
    target = 0.5
    share = 0.5
    subject = 1

    def nodes(self) -> list[Node]:
        """Returns a schedule that ticks every second, but not in this month or the next, so that no tick joins the
        backlog during the run.
        """
        month = datetime.now(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
        self.schedule = "* * * * " + ",".join(str((month.month + n) % 12 + 1) for n in range(1, 11)) + " *"
        self.ticks = range(int(month.timestamp()) - self.messages, int(month.timestamp()))
        self.topic = Topic(self, f"{self.pipeline}-n1-out", "")
        cron = {"id": 1, "type": "input.cron", "config": {"schedule": self.schedule, "key": "clock"}}
        return [cron, Table(self, keyed=False).output(2, "n1")]

    def fill(self) -> None:
        """Makes it a node that has been down for long. Its reader is paused, to leave it the machine."""
        self.testbed.api.call("POST", route("pipelines", self.pipeline, "nodes", 2, "pause"))
        progress = msgspec.json.encode(Progress(self.schedule, "UTC", self.ticks.start - 1))
        record = (f"checkpoint/1/{CHECKPOINT}".encode(), progress)
        deliver(self.testbed.kafka.producer(), names.state_topic(self.pipeline, 1), [record])

    def done(self) -> bool:
        return self._has_last_tick(self.topic)

    def check(self) -> None:
        self._check(self.topic)

    def baseline(self) -> Timing:
        copy, state = (Topic(self, f"{self.pipeline}-baseline{suffix}", "") for suffix in ("", "-state"))
        copy.create()
        state.create()
        arguments = [self.testbed.bootstrap_servers, copy.name, self.schedule, str(self.ticks.start - 1)]
        timing = time_process(
            [sys.executable, "-m", "bench.bare.ticker", *arguments], lambda: self._has_last_tick(copy)
        )
        self._check(copy)
        return timing

    def _has_last_tick(self, topic: Topic) -> bool:
        """Says whether the last tick has arrived.

        Transaction markers take offsets too, so the count only says when it is worth looking.
        """
        try:
            number, end = max(topic.ends(IsolationLevel.READ_COMMITTED).items(), key=lambda each: each[1])
        except KafkaException as error:
            if error.args[0].code() != KafkaError.NOT_LEADER_FOR_PARTITION:  # The topic has only just been made.
                raise
            return False
        if end < self.messages:
            return False
        with self.testbed.kafka.scanner(committed=True) as scanner:
            tail = list(scan(scanner, topic.name, {number: range(end - 2, end)}))
            return any(_time(self.ticks[-1]) in (record.value() or b"") for record in tail)

    def _check(self, topic: Topic) -> None:
        expected = (flat(b"clock", b'{"tick":"%s"}' % time, [("tick", time)]) for time in map(_time, self.ticks))
        Digest.of(expected).require(topic.digest(), f"topic {topic.name}")


def _time(tick: int) -> bytes:
    return datetime.fromtimestamp(tick, UTC).isoformat().encode()


JOB = CronCatchUp
