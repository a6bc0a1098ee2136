"""A bare catching up: `python -m bench.bare.ticker SERVERS TOPIC SCHEDULE AFTER` sends every tick since then, once.

It imports nothing of Duto's, keeps its place in the topic `TOPIC-state`, and runs until it is killed.
"""

import gc
import signal
import sys
from datetime import UTC, datetime
from itertools import islice, takewhile

from confluent_kafka import Producer
from cronsim import CronSim

from bench.bare.sign_in import client

_BATCH = 20_000


def catch_up(servers: str, topic: str, schedule: str, after: str) -> None:
    gc.disable()
    writing = {"transactional.id": topic, "linger.ms": 20, "batch.num.messages": 100_000, "retry.backoff.ms": 10}
    producer = Producer({**client(servers), "socket.nagle.disable": True, "log_level": 3} | writing)
    producer.init_transactions()
    for name in (topic, f"{topic}-state"):
        producer.list_topics(name)  # or the first transaction may wait a second for the topic's metadata
    missed = takewhile(datetime.now(UTC).__ge__, CronSim(schedule, datetime.fromtimestamp(int(after), UTC)))
    while ticks := list(islice(missed, _BATCH)):
        producer.begin_transaction()
        for tick in ticks:
            time = tick.isoformat().encode()
            producer.produce(topic, b'{"tick":"%s"}' % time, b"clock", headers=[("tick", time)])
        producer.produce(f"{topic}-state", b'{"until":%d}' % int(ticks[-1].timestamp()), b"progress")
        producer.commit_transaction()
    signal.pause()


if __name__ == "__main__":
    catch_up(*sys.argv[1:])
