"""Tests the reading loop with each of its handlers, on a scripted reader and no broker."""

import threading
from concurrent.futures import Future
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from confluent_kafka import Message as Record

from duto_runtime import Partition, Result, Seal, Unavailable
from duto_runtime.delivery import stateful, transactional
from duto_runtime.delivery.handler import Attempt
from duto_runtime.delivery.output import DeadLetterSink, OutputHandler
from duto_runtime.delivery.sealed import SealedHandler
from duto_runtime.loops.reading import ReadingLoop
from duto_runtime.process.node_copy import Copy
from duto_runtime.process.status import Status
from duto_runtime.sdk.errors import Halted, Stuck
from duto_runtime.sdk.node import Output, SealedOutput
from duto_runtime.sdk.spec import Source, Spec, Target
from duto_runtime.secrets.redaction import Redactor

AT = Partition("id", 0)
REBALANCE = "rebalance"
KINDS = ["transactional", "stateful", "output", "sealed"]


class ScriptedReader:
    """Each fetch takes the script's next step: a list of values, a rebalance or a callable. Its end stops the copy."""

    def __init__(self, rig, script):
        self.rig, self.script = rig, list(script)
        self.done, self.held, self.next = {AT: 0}, [], 0
        self.assigned, self.exactly_once = True, True

    def begin(self, listener):
        self.listener = listener
        listener.on_assign()

    def fetch(self, timeout):
        step = self.script.pop(0) if self.script else self.rig.copy.stopping.set
        if step == REBALANCE:
            self.listener.on_revoke()
            self.rig.log.append(REBALANCE)
            self.listener.on_assign()
        elif callable(step):
            step()
        else:
            for value in step:
                self.held.append(Record(topic="in", partition=0, offset=self.next, value=value, timestamp=(2, 1)))
                self.next += 1
        records, self.held = self.held, []
        return records

    def put_back(self, records):
        self.held = records

    def positions(self):
        return {AT: self.next - len(self.held)}

    def has_moved(self, offsets):
        return offsets != self.done

    def commit_entries(self, offsets):
        return offsets

    def oldest_unread(self):
        return None

    def group_metadata(self):
        return None

    def seal(self, offsets, time):
        self.rig.log.append(("seal", offsets[AT]))
        return Seal("id", time), {}

    def commit(self, offsets):
        self.rig.commit(offsets)
        self.mark_committed(offsets)

    def mark_committed(self, offsets):
        self.done = dict(offsets)


class FakeWriter:
    def __init__(self, rig):
        self.rig = rig

    @contextmanager
    def transaction(self):
        self.values, self.records = [], []
        yield
        self.rig.commit(self.offsets)
        self.rig.delivered += self.values
        self.rig.stored += self.records

    def send(self, results):
        self.values += [result.value for result in results]

    def store(self, topic, records, partition=-1):
        self.records += [(topic, key) for key, _ in records]

    def add_offsets(self, offsets, group):
        self.offsets = offsets


class FakeNode:
    """Every kind of node at once. It rejects `bad`, fails on `fail`, and leaves `later` for the next call, once."""

    def __init__(self, rig):
        self.rig, self.values, self.state = rig, [], {}
        self.is_due, self.detaches, self.meanwhile, self.ticks = True, False, None, []
        self.has_stopped = False

    def take(self, batch):
        self.rig.log.append(("handle", batch.offsets[0]))
        for index, value in enumerate(batch.values):
            if value == b"fail":
                raise Unavailable("unavailable")
            if value == b"later" and not self.has_stopped:
                self.has_stopped = True
                batch.stop_at(index)
                return
            if value == b"bad":
                batch.reject(index, "it is bad")
            else:
                yield index, value

    def process(self, batch):
        results = [Result(index, None, value) for index, value in self.take(batch)]
        self.state |= {result.value: b"1" for result in results}
        if self.meanwhile:
            self.meanwhile()
        return results

    def restore(self, state):
        self.rig.log.append("restore")

    def tick(self):
        ticks, self.ticks = self.ticks, []
        return ticks

    def changes(self):
        state, self.state = self.state, {}
        return {0: state} if state else {}

    def write(self, batch):
        self.values += [value for _, value in self.take(batch)]

    def due(self):
        return self.is_due

    def staged(self):
        return bool(self.values)

    def send(self, seal):
        self.rig.delivered += self.values
        self.values = []

    def detach(self, seal):
        if self.detaches:
            values, self.values = self.values, []
            return lambda: self.rig.delivered.extend(values)
        return None

    def commit(self, offsets):
        if self.rig.kind == "output":
            self.send(None)


class Rig:
    def __init__(self, kind, tmp_path, monkeypatch, on_error="dead_letter"):
        self.kind, self.log, self.delivered, self.stored = kind, [], [], []
        self.refuses_commits = False
        spec = Spec(
            pipeline="p",
            pipeline_id="p1",
            node=2,
            type="output.fake",
            config={},
            on_error=on_error,
            sources=[Source("in", "id")],
            targets={"": Target("out", "out")},
            state_topic="state",
            dead_letter_topic="dead",
        )
        self.copy = Copy(
            spec=spec,
            slot=0,
            config=None,
            cluster=SimpleNamespace(producer=lambda: None),
            status=Status(spec, Redactor()),
            redact=Redactor(),
            scratch=tmp_path,
            stopping=threading.Event(),
        )
        self.meter = self.copy.status.meter
        self.loop = ReadingLoop(self.copy, SealedOutput if kind == "sealed" else Output)
        self.node = FakeNode(self)
        self.uploads = []
        monkeypatch.setattr(stateful, "read_changelog", lambda *_: {})
        monkeypatch.setattr(transactional, "record_start", lambda *_: None)
        monkeypatch.setattr(transactional, "BACKLOG", 2)
        monkeypatch.setattr(
            "duto_runtime.delivery.output.deliver",
            lambda _, topic, records: self.stored.extend((topic, key) for key, _ in records),
        )

    def commit(self, offsets):
        if self.refuses_commits:
            raise Unavailable("Kafka is unavailable")
        self.log.append(("commit", offsets[AT]))

    def submit(self, upload):
        """Replaces the thread that sends in the background, so that the test says when each upload ends."""
        future = Future()
        self.uploads.append(lambda: future.set_result(upload()))
        self.futures = [*getattr(self, "futures", []), future]
        return future

    def run(self, *script, waits=False):
        reader = ScriptedReader(self, script)
        attempt = Attempt(self.copy, reader, self.loop.batcher, self.loop.health)
        if self.kind == "output":
            handler = OutputHandler(attempt, self.node, DeadLetterSink(attempt))
        elif self.kind == "sealed":
            handler = SealedHandler(attempt, self.node, DeadLetterSink(attempt), self)
        elif self.kind == "stateful":
            handler = stateful.StatefulHandler(attempt, FakeWriter(self), "changelog")
        else:
            handler = transactional.TransactionalHandler(attempt, FakeWriter(self))
        handler.node = self.node
        self.node.meanwhile = handler.meanwhile if waits else None
        self.copy.stopping.clear()
        self.loop.consume(reader, handler)

    def steps(self, *names):
        return [step for step in self.log if step in names or step[0] in names]

    def commits(self):
        return [offset for _, offset in self.steps("commit")]


@pytest.fixture
def make(tmp_path, monkeypatch):
    return lambda kind, **options: Rig(kind, tmp_path, monkeypatch, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_each_batch_is_committed_with_its_dead_letters_and_counted(make, kind):
    rig = make(kind)
    rig.run([b"a", b"bad"], [], [b"b"])
    assert (rig.delivered, rig.commits()) == ([b"a", b"b"], [2, 3])
    assert [topic for topic, _ in rig.stored].count("dead") == 1
    assert (rig.meter.read, rig.meter.written, rig.meter.dead_letters, rig.meter.staged) == (3, 2, 1, 0)


@pytest.mark.parametrize("kind", KINDS)
def test_what_the_node_leaves_for_later_is_not_committed_and_comes_first(make, kind):
    rig = make(kind)
    rig.run([b"a", b"later", b"b"], [b"c"])
    assert (rig.delivered, rig.commits()) == ([b"a", b"later", b"b", b"c"], [1, 4])


@pytest.mark.parametrize("kind", KINDS)
def test_a_halt_delivers_what_precedes_the_message_and_stays_on_it(make, kind):
    rig = make(kind, on_error="halt")
    with pytest.raises(Halted):
        rig.run([b"a", b"bad", b"b"])
    assert rig.commits() == []
    rig.node = FakeNode(rig)
    rig.node.is_due = False
    with pytest.raises(Stuck, match="in partition 0 offset 1: it is bad"):
        rig.run([b"a", b"bad", b"b"])
    assert (rig.delivered, rig.commits()) == ([b"a"], [1])
    assert "dead" not in dict(rig.stored)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("failing", ["node", "commit"])
def test_a_failure_commits_nothing_and_only_a_commit_shows_recovery(make, kind, failing):
    rig = make(kind)
    rig.refuses_commits = failing == "commit"
    with pytest.raises(Unavailable) as failure:
        rig.run([b"a", b"fail" if failing == "node" else b"b"])
    assert rig.commits() == []
    rig.copy.status.failed(failure.value)
    rig.node, rig.refuses_commits, errors = FakeNode(rig), False, []

    def record_error():
        errors.append(rig.copy.status.report.error)

    rig.run([], record_error, [b"a", b"b"], record_error)
    assert errors == [str(failure.value), None]


@pytest.mark.parametrize("kind", ["output", "sealed"])
def test_an_output_gathers_until_it_is_due_and_commits_before_a_rebalance_or_a_stop(make, kind):
    rig = make(kind)
    rig.node.is_due, staged = False, []
    rig.run([b"a"], [b"b"], lambda: staged.append(rig.meter.staged), REBALANCE, [b"c"])
    assert rig.steps("commit", REBALANCE) == [("commit", 2), REBALANCE, ("commit", 3)]
    assert (rig.delivered, staged) == ([b"a", b"b", b"c"], [2])


def test_a_large_batch_is_committed_while_the_node_waits_on_the_next(make):
    rig = make("transactional")
    rig.run([b"a", b"b"], [b"c", b"d"], [], [b"e"], waits=True)
    assert rig.log == [("handle", 0), ("handle", 2), ("commit", 2), ("commit", 4), ("handle", 4), ("commit", 5)]
    assert rig.delivered == [b"a", b"b", b"c", b"d", b"e"]


def test_a_deferred_commit_is_made_before_a_rebalance(make):
    rig = make("transactional")
    rig.run([b"a", b"b"], REBALANCE, waits=True)
    assert rig.log == [("handle", 0), ("commit", 2), REBALANCE]


def test_a_deferred_batch_is_not_committed_with_the_offsets_of_one_that_fails(make):
    rig = make("transactional")
    with pytest.raises(Unavailable):
        rig.run([b"a", b"b"], [b"c", b"d"], [b"fail"], waits=True)
    assert (rig.delivered, rig.commits()) == ([b"a", b"b"], [2])


def test_state_is_restored_at_each_assignment_and_changes_with_the_results_of_a_batch_or_a_tick(make):
    rig = make("stateful")
    rig.run([b"a"], REBALANCE, lambda: rig.node.ticks.append(Result(0, None, b"tick")), [])
    assert rig.log == ["restore", ("handle", 0), ("commit", 1), REBALANCE, "restore", ("commit", 1)]
    assert (rig.delivered, rig.stored) == ([b"a", b"tick"], [("changelog", b"a")])


def test_a_seal_is_recorded_before_it_is_sent_and_committed_only_after(make):
    rig = make("sealed")
    rig.node.detaches = True

    def upload_and_fetch():
        assert (rig.delivered, rig.commits()) == ([], [])
        assert (rig.meter.staged, rig.meter.read, sum(rig.meter.activity().latencies)) == (1, 0, 0)
        rig.uploads.pop()()

    rig.run([b"a"], upload_and_fetch)
    assert rig.log == [("handle", 0), ("seal", 1), ("commit", 1)]
    assert rig.delivered == [b"a"]
    assert (rig.meter.staged, rig.meter.read, sum(rig.meter.activity().latencies)) == (0, 1, 1)


def test_results_for_messages_that_a_transform_leaves_for_later_are_sent_once(make):
    rig = make("transactional")

    def process(batch):
        batch.stop_at(1)
        return [Result(index, None, value) for index, value in enumerate(batch.values)]

    rig.node.process = process
    rig.run([b"a", b"b", b"c"], [], [])
    assert rig.delivered == [b"a", b"b", b"c"]


def test_a_send_that_fails_in_the_background_is_never_committed(make):
    rig = make("sealed")
    rig.node.detaches = True
    with pytest.raises(Unavailable, match="upload"):
        rig.run([b"a"], lambda: rig.futures[0].set_exception(Unavailable("upload")))
    assert rig.commits() == []
