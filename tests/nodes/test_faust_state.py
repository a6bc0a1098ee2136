"""Tests Faust's state in real processes, through kills and changes in the number of copies."""

import json
import random
import re
import signal
from collections import defaultdict
from contextlib import closing

from duto_runtime import Message
from duto_runtime.kafka.clients import Cluster
from duto_runtime.sdk.spec import Source
from duto_runtime.testing.rig import PARTITIONS, Rig

COUNTER = """
import duto

counts, out = duto.app.Table("counts", default=int), duto.output()

@duto.app.agent()
async def count(stream):
    async for key, _ in stream.items():
        counts[key] += 1
        await out.send(key=key, value=counts[key])
"""
FLUSHER = (
    COUNTER.replace("await out.send(key=key, value=counts[key])", "")
    + """
@duto.app.timer(0.05)
async def flush():
    for key in counts:
        await out.send(key=key, value=counts.pop(key))
"""
)
KEYS = [b"%d" % number for number in range(12)]


def counting(folder, bootstrap_servers, source=COUNTER):
    rig = Rig(folder, bootstrap_servers, "transform.faust")
    rig.change(config={"source": source})
    rig.keep_state()
    return closing(rig)


def counts(rig):
    rig.wait_decided(topic := rig.spec.targets[""].name)
    found = defaultdict(list)
    for message in rig.read(topic):
        found[message.key].append(json.loads(message.value))
    return found


def test_counts_over_two_topics_stay_exact_through_kills_and_changes_of_copies(tmp_path, bootstrap_servers):
    chance, rounds = random.Random(5), 0
    with counting(tmp_path, bootstrap_servers) as rig:
        ((other, id),) = rig.create_topics({f"{rig.spec.pipeline}-other": PARTITIONS}).items()
        rig.change(sources=[*rig.spec.sources, Source(other, id)])
        producer = rig.cluster.producer()

        def send(times):
            nonlocal rounds
            for key in KEYS * times:
                producer.produce(other, b"0", key)
            rig.send(Message(key, b"0") for key in KEYS * times)
            producer.flush()
            rounds += 2 * times

        def is_working(copy):
            if re.search(r"^duto_messages_read_total\S* [1-9]", copy.page("/metrics"), re.MULTILINE):
                return True
            # Sending all through a slow start would only pile up a backlog.
            if copy.report().state == "running":
                send(chance.randrange(1, 8))
            return False

        for moment in ("committed", "uncommitted"):
            send(10)
            assert rig.wait(rig.start(crash=moment).popen.poll, "the copy to die") == -signal.SIGKILL
        copies = [rig.start(slot=slot) for slot in range(2)]
        for slot in (0, 1):
            rig.wait(lambda: all(map(is_working, copies)), "both copies to work")
            send(chance.randrange(50, 150))
            copies[slot].popen.kill()
            copies[slot] = rig.start(slot=slot)
        rig.wait(lambda: all(map(is_working, copies)), "both copies to work")
        assert copies[0].stop() == 0
        send(10)
        rig.wait(lambda: sum(map(len, counts(rig).values())) >= rounds * len(KEYS), "every result")
        assert counts(rig) == {key: list(range(1, rounds + 1)) for key in KEYS}


def test_a_timer_commits_while_no_message_comes_and_over_sasl_and_tls(tmp_path, secure_broker):
    with counting(tmp_path, secure_broker.bootstrap_servers, FLUSHER) as rig:
        rig.cluster = Cluster(secure_broker.client_settings)
        for total in (3, 6):
            rig.send([Message(b"k", b"0")] * 3)
            copy = rig.start()
            rig.wait(lambda total=total: sum(counts(rig)[b"k"]) >= total, "the timer")
            assert copy.stop() == 0
        rig.wait_committed()
        assert sum(counts(rig)[b"k"]) == 6
        rig.require_no_leaks([secure_broker.password])
