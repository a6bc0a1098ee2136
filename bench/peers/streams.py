"""A Kafka Streams application, exactly once."""

import subprocess
from collections.abc import Mapping

from bench.peers import fetching
from bench.peers.process import Peer, java_client, jvm, properties_file
from bench.run_context import RunContext
from bench.topic import Topic

NAME = "Kafka Streams"
THROUGHPUT = {
    "producer.batch.size": "262144",
    "producer.linger.ms": "100",
    "consumer.max.poll.records": "5000",
    "buffered.records.per.partition": "10000",
    "commit.interval.ms": "250",
}
LATENCY = {"producer.linger.ms": "0", "producer.retry.backoff.ms": "10", "commit.interval.ms": "10", "poll.ms": "10"}


def start(context: RunContext, source: str, target: Topic, settings: Mapping[str, str], *, edit: bool) -> Peer:
    programs, classes = context.testbed.programs, context.testbed.scratch / "classes"
    if not classes.exists():
        javac, jars = fetching.java(programs).with_name("javac"), fetching.jars(programs) / "*"
        subprocess.run([javac, "-proc:none", "-cp", jars, "-d", classes, fetching.HERE / "Relay.java"], check=True)
    properties = {
        "application.id": target.group,
        **java_client(context.testbed),
        "processing.guarantee": "exactly_once_v2",
        "state.dir": str(context.testbed.scratch / "streams"),
        **settings,
    }
    arguments = [properties_file(context, "streams", properties), source, target.name, "edit" if edit else "pass"]
    return Peer(
        context,
        NAME,
        [*jvm(context.testbed, "-Xmx1G", "-XX:+UseParallelGC", classes=classes), "Relay", *map(str, arguments)],
    )
