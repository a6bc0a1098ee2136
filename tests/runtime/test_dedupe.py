"""Tests that a Listener that dedupes delivers each id once, on a real Kafka."""

import asyncio
import json
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing

import httpx
import msgspec
import pytest
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from duto_nodes.inputs.http import NODE
from duto_runtime import Delivery, Message, Unavailable
from duto_runtime.dedupe import index
from duto_runtime.dedupe.committer import Committer
from duto_runtime.kafka.writer import Writer
from duto_runtime.loops.deduping_producer import DedupingProducer
from duto_runtime.process.node_copy import Copy
from duto_runtime.process.status import Status
from duto_runtime.sdk.spec import EXIT_FENCED, Address, Target
from duto_runtime.secrets.redaction import Redactor
from duto_runtime.testing.gate import LOOPBACK, unused_port
from duto_runtime.testing.rig import Rig


@pytest.fixture
def rig(tmp_path, bootstrap_servers):
    with closing(Rig(tmp_path, bootstrap_servers, "input.http")) as made:
        made.keep_delivery_ids()
        yield made


def values(rig):
    topic = rig.spec.targets[""].name
    rig.wait_decided(topic)
    return sorted(message.value.decode() for message in rig.read(topic))


@asynccontextmanager
async def sending(rig, folder):
    """Runs a copy's producer in this process. Yields a function that sends a value, with each letter as an id."""
    redact = Redactor()
    parts = {"config": NODE.config(), "status": Status(rig.spec, redact), "stopping": threading.Event()}
    copy = Copy(spec=rig.spec, slot=0, cluster=rig.cluster, redact=redact, scratch=folder, **parts)
    with Committer(copy, rig.spec.delivery_ids) as committer:
        producer = DedupingProducer(copy, copy.status.healthy, committer)

        def send(value, ids):
            return producer.emit([Message(b"k", value.encode())], [Delivery([id.encode() for id in ids], 1)])

        try:
            yield send
        finally:
            await producer.close()


def test_a_delivery_is_dropped_only_if_all_its_ids_have_come_within_seven_days(rig, tmp_path, monkeypatch):
    async def run():
        async with sending(rig, tmp_path) as send:
            await asyncio.gather(send("a", "a"), send("again", "a"), send("none", ""), send("none", ""))
            await asyncio.gather(send("ab", "ab"), send("again", "b"))
        async with sending(rig, tmp_path) as send:
            await send("again", "ba")
            monkeypatch.setattr(index, "RETENTION_MS", -60_000)
            await send("a week later", "a")

    asyncio.run(run())
    assert values(rig) == ["a", "a week later", "ab", "none", "none"]


@pytest.mark.parametrize("is_committed", [True, False])
def test_a_repeat_waits_for_the_first_and_kafka_says_what_became_of_that(rig, tmp_path, monkeypatch, is_committed):
    commit, is_reached, may_end = Writer.commit, threading.Event(), threading.Event()

    def lose_the_answer(writer):
        monkeypatch.setattr(Writer, "commit", commit)
        commit(writer) if is_committed else writer.producer.flush()
        is_reached.set()
        may_end.wait()
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT))

    async def run():
        async with sending(rig, tmp_path) as send:
            await send("before", "z")
            monkeypatch.setattr(Writer, "commit", lose_the_answer)
            first = asyncio.create_task(send("first", "a"))
            await asyncio.to_thread(is_reached.wait)
            repeat = asyncio.create_task(send("repeat", "a"))
            await asyncio.sleep(0)
            was_answered = repeat.done()
            may_end.set()
            with pytest.raises(Unavailable):
                await first
            await repeat
            assert not was_answered

    asyncio.run(run())
    assert values(rig) == ["before", "first" if is_committed else "repeat"]


def test_ids_do_not_outlive_their_topic_and_a_failed_index_is_rebuilt(rig, tmp_path, monkeypatch):
    def fail(*_):
        monkeypatch.undo()
        raise sqlite3.OperationalError("database or disk is full")

    async def run(value):
        async with sending(rig, tmp_path) as send:
            await send("before", "")
            monkeypatch.setattr(index.IdIndex, "add", fail)
            with pytest.raises(Unavailable):
                await send(value, "a")
            await send("again", "a")
        assert values(rig) == ["before", value]

    asyncio.run(run("first"))
    topic = f"{rig.spec.pipeline}-recreated"
    rig.change(targets={"": Target(topic, rig.create_topics({topic: 3})[topic])})
    asyncio.run(run("second"))


def test_a_lost_message_stays_lost_once_its_offset_is_reused_and_trimmed(rig, tmp_path, monkeypatch):
    async def run(*ids):
        async with sending(rig, tmp_path) as send:
            for id in ids:
                await send(id, id)

    asyncio.run(run("a"))
    # An empty topic under the old id stands for a log that has lost its messages.
    topic = f"{rig.spec.pipeline}-cut"
    rig.create_topics({topic: 3})
    rig.change(targets={"": Target(topic, rig.spec.targets[""].id)})
    monkeypatch.setattr(type(rig.cluster), "require_topics", lambda *_: None)
    asyncio.run(run("b"))
    assert values(rig) == ["b"]
    admin = rig.cluster.admin()
    for trimmed in admin.delete_records([TopicPartition(topic, number, -1) for number in range(3)]).values():
        trimmed.result()
    asyncio.run(run("b", "a", "a", "b"))
    assert values(rig) == ["a"]


def test_the_index_reuses_the_room_of_expired_ids(tmp_path):
    with closing(index.IdIndex(tmp_path / "ids.db")) as ids:
        ids.sort()
        now = index.oldest_kept() + index.RETENTION_MS
        ids.add(1, [(b"%d" % n, b"old") for n in range(1000)])
        new, newer = (msgspec.msgpack.encode([("", 0, offset, now)]) for offset in (1, 3))
        ids.add(now, [(b"1", new), (b"1", newer)])
        assert ids.find([b"%d" % n for n in range(1000)]) == {b"1": newer}
        ids.expire(2000)
        assert ids._db.execute("SELECT count(*) FROM ids").fetchone() == (2,)


def start(rig, port):
    rig.change(config={"dedupe": {"header": "Idempotency-Key"}}, listen=Address(LOOPBACK, port))
    return rig.start()


def post(http, port, id):
    try:
        return http.post(f"http://{LOOPBACK}:{port}/", json=id, headers={"Idempotency-Key": str(id)}).status_code
    except httpx.TransportError:
        return None


def test_a_replaced_copy_is_fenced_and_its_ids_pass_to_the_new_one(rig):
    with httpx.Client(trust_env=False, timeout=60) as http:
        old = start(rig, old_port := unused_port())
        rig.wait(lambda: post(http, old_port, 1) == 202, "the old copy")
        start(rig, new_port := unused_port())
        rig.wait(lambda: post(http, new_port, 2) == 202, "the new copy")
        assert post(http, old_port, 2) == 503
        assert rig.wait(old.popen.poll, "the old copy to give up") == EXIT_FENCED
        assert [post(http, new_port, id) for id in (1, 2, 3, 3, 3)] == [202] * 5
    assert values(rig) == ["1", "2", "3"]


@pytest.mark.soak
def test_each_id_arrives_once_while_copies_and_the_broker_are_killed(rig, broker):
    port, stopping, acknowledged = unused_port(), threading.Event(), set()

    def send_in_order():
        """All the senders send the same ids, so most repeats meet their first in flight."""
        with httpx.Client(trust_env=False, timeout=60) as http:
            id = 0
            while not stopping.is_set():
                if post(http, port, id) == 202:
                    acknowledged.add(id)
                    id += 1
                else:
                    stopping.wait(0.05)

    def await_progress():
        count = len(acknowledged)
        rig.wait(lambda: len(acknowledged) > count + 30, "more ids")

    with ThreadPoolExecutor(4) as pool:
        senders = [pool.submit(send_in_order) for _ in range(4)]
        try:
            for round in range(8):
                copy = start(rig, port)
                await_progress()
                if round % 4 == 1:
                    broker.kill()
                    broker.start()
                    await_progress()
                copy.popen.send_signal(signal.SIGTERM if round % 4 == 3 else signal.SIGKILL)
                copy.popen.wait()
            start(rig, port)
            await_progress()
        finally:
            stopping.set()
        for sender in senders:
            sender.result()
    assert sorted(map(json.loads, values(rig))) == sorted(acknowledged)
