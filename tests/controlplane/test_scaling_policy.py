"""Tests the scaling policy on simulated loads."""

import random
from itertools import pairwise
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duto_controlplane.monitor.health import compacted
from duto_controlplane.monitor.samples import Sample
from duto_controlplane.monitor.sampling import NodeObservations
from duto_controlplane.monitor.scaling import Bounds, Scaling, decide

STEP = 2


class Node:
    """A simulated node with a queue. A change of copies stops it for one step, as a rebalance does."""

    def __init__(self, arriving, taking=lambda copies: 100 * copies, bounds=Bounds(1, 4), **conditions):  # noqa: B008
        self.arriving, self.taking, self.bounds = arriving, taking, bounds
        self.error = conditions.get("error", lambda time: None)
        self.partitions, self.noise = conditions.get("partitions", 6), conditions.get("noise", 0)
        self.state, self.history, self.decisions = Scaling(bounds.min_copies), [], []
        self.time = self.lag = self.read = self.cpu = 0
        self.ready = bounds.min_copies
        self._random = random.Random(1)

    def run(self, seconds):
        for _ in range(seconds // STEP):
            self.history = compacted([*self.history, self._step()])
            self.state, decision = decide(self.state, self.history, self.bounds)
            assert self.bounds.min_copies <= self.state.copies <= self.bounds.max_copies
            if decision:
                self.decisions.append((self.time, self.state.copies, decision))
        return self

    def changes(self):
        return [(time, copies) for time, copies, decision in self.decisions if decision.kind == "scaled"]

    def holds(self):
        return [decision.cause for _, _, decision in self.decisions if decision.kind == "held"]

    def _step(self):
        came = int(self.arriving(self.time) * STEP * self._jitter())
        self.time += STEP
        copies, error, ready = self.state.copies, self.error(self.time), self.ready
        room = 0 if error or ready != copies else int(self.taking(copies) * STEP * self._jitter())
        taken = min(self.lag + came, room)
        self.lag, self.read, self.ready = self.lag + came - taken, self.read + taken, copies
        self.cpu += taken / self.taking(1)
        if self.bounds.listens:
            self.lag = 0
        return Sample(
            time=self.time,
            copies=copies,
            ready=ready,
            lag=None if self.bounds.listens else self.lag,
            partitions_behind=min(self.lag, self.partitions),
            read=self.read,
            cpu_seconds=self.cpu,
            error=error,
        )

    def _jitter(self):
        return self._random.uniform(1 - self.noise, 1 + self.noise)


def burst(messages, at=100):
    return lambda time: messages / STEP if time == at else 0


def test_copies_come_soon_after_a_lasting_backlog_and_leave_when_it_is_gone():
    node = Node(burst(40_000)).run(400)
    (first, _), _, (last, _) = node.changes()
    assert [copies for _, copies in node.changes()] == [2, 4, 1]
    assert first - 100 <= 10
    assert node.holds() == ["limit"]
    drained = next(sample.time for sample in Node(burst(40_000)).run(last - 20).history if not sample.lag)
    assert 25 <= last - drained <= 45
    assert "a backlog of up to 39," in node.decisions[0][2].reason


def test_a_burst_that_one_copy_soon_clears_changes_nothing():
    assert Node(burst(1800)).run(400).decisions == []


def test_a_steady_load_keeps_the_copies_that_it_needs():
    node = Node(lambda time: 170, bounds=Bounds(1, 8), partitions=8, noise=0.2).run(3600)
    assert node.state.copies == 3
    assert node.changes()[-1][0] < 300
    assert node.lag < 500


def test_copies_leave_by_steps_as_the_load_falls():
    node = Node(lambda time: 330 if time < 300 else 120 if time < 600 else 10)
    assert [node.run(296).state.copies for _ in range(3)] == [4, 2, 1]


def test_bursts_that_keep_coming_back_stop_the_copies_from_leaving_between_them():
    node = Node(lambda time: 2500 if time % 120 == 0 else 0).run(3600)
    assert node.state.copies > 1
    assert node.changes()[-1][0] < 600
    node.arriving = lambda time: 0
    assert node.run(1000).state.copies == 1


def test_no_copy_is_added_while_the_destination_is_down():
    node = Node(lambda time: 50, error=lambda time: "connection refused" if time < 600 else None).run(598)
    assert (node.changes(), node.holds()) == ([], ["failing"])
    assert "connection refused" in node.decisions[0][2].reason
    assert node.run(16).state.copies == 2


def test_no_copy_is_added_after_one_that_did_not_help():
    node = Node(lambda time: 150, taking=lambda copies: 100, noise=0.05).run(1800)
    assert ([copies for _, copies in node.changes()], node.holds()) == ([2], ["no_gain"])
    node.taking = lambda copies: 100 * copies
    assert node.run(30).state.copies == 4


def test_a_backlog_in_one_partition_gets_no_copy():
    node = Node(lambda time: 150, partitions=1).run(600)
    assert (node.changes(), node.holds()) == ([], ["partitions"])


def test_a_single_copy_node_stays_at_one():
    assert Node(lambda time: 1000, bounds=Bounds(1, 1)).run(600).decisions == []


def test_nothing_is_decided_while_kafka_is_away():
    history = [Sample(time=time, copies=3, ready=3, lag=None) for time in range(0, 600, STEP)]
    state = Scaling(3, steady_since=0, calm_since=0)
    assert decide(state, history, Bounds(1, 4)) == (Scaling(3, steady_since=0), None)


def test_a_filling_file_is_no_backlog():
    state = Scaling(1)
    history = []
    for time in range(0, 600, STEP):
        history.append(Sample(time=time, copies=1, ready=1, lag=time * 9, partitions_behind=6, staged=time * 9))
        state, decision = decide(state, history, Bounds(1, 4))
        assert decision is None


def test_an_input_follows_its_load():
    node = Node(lambda time: 180 if 100 <= time < 300 else 5, bounds=Bounds(1, 4, listens=True)).run(600)
    assert [copies for _, copies in node.changes()] == [2, 4, 1]
    assert node.changes()[0][0] - 100 <= 10
    assert [decision.cause for _, _, decision in node.decisions] == ["load", "load", "calm"]


@settings(max_examples=60)
@given(
    loads=st.lists(st.integers(0, 900), min_size=1, max_size=8),
    period=st.sampled_from([10, 40, 150]),
    least=st.integers(1, 3),
    more=st.integers(0, 5),
    ceiling=st.integers(100, 900),
)
def test_any_load_keeps_to_the_bounds_never_drops_copies_hastily_and_ends_at_the_least(
    loads, period, least, more, ceiling
):
    node = Node(
        lambda time: loads[time // period % len(loads)] if time < 400 else 0,
        taking=lambda copies: min(100 * copies, ceiling),
        bounds=Bounds(least, least + more),
        partitions=8,
        noise=0.1,
    ).run(400)
    while node.lag:
        node.run(100)
    assert node.run(1000).state.copies == least
    for (before, had), (time, copies) in pairwise(node.changes()):
        assert time - before >= (30 if copies < had else 6)


@pytest.mark.parametrize(
    ("change", "paused", "kept"),
    [
        ({}, False, Scaling(3, capacity=100, hold_cause="no_gain")),
        ({"config": {"code": "faster"}}, False, Scaling(3)),
        ({"min_copies": 2}, False, Scaling(2)),
        ({}, True, Scaling(1)),
    ],
)
def test_what_was_measured_is_forgotten_when_it_no_longer_holds(change, paused, kept):
    observed, node = NodeObservations(), {"min_copies": 1, "config": {"code": "slow"}}
    assert observed.scaling_for(SimpleNamespace(**node), False, 3) == Scaling(3)
    observed.scaling = Scaling(3, capacity=100, hold_cause="no_gain")
    assert observed.scaling_for(SimpleNamespace(**node | change), paused, 3) == kept
