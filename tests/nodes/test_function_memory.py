"""Tests functions that leak, or need much memory for one message, in their real processes."""

import os

import pytest

from duto_nodes.transforms import go, python
from duto_runtime import Batch, Message, Misconfigured
from duto_runtime.sdk import memory
from duto_runtime.sdk.memory import MemoryLimit
from tests.support.function_nodes import open_function  # noqa: F401

MIB = 2**20
PYTHON = """
import os, time
kept = [b"x" * (int(os.environ.get("AT_START", 0)) << 20)]

def process(message):
    megabytes = int(message.value)
    kept.extend(b"x" * (1 << 20) for _ in range(megabytes))
    time.sleep(0.2 if megabytes > 1 else 0.001)
    return str(len(kept) - 1)
"""
GO = """package main

import ("bytes"; "duto"; "fmt"; "strconv"; "time")

var kept = [][]byte{}

func Process(m duto.Message) ([]duto.Message, error) {
	megabytes, _ := strconv.Atoi(string(m.Value))
	for i := 0; i < megabytes; i++ {
		kept = append(kept, bytes.Repeat([]byte("x"), 1<<20))
	}
	time.Sleep(time.Duration(min(megabytes, 200)) * time.Millisecond)
	return []duto.Message{{Value: fmt.Append(nil, len(kept))}}, nil
}
"""


@pytest.fixture
def start(open_function, monkeypatch):  # noqa: F811
    """The test's own process stands for the node's, and does not count. The default limit is made small."""
    used_by = memory.used_by
    monkeypatch.setattr(
        "duto_nodes.transforms.function.memory_monitor.used_by", lambda p: used_by(p) * (p != os.getpid())
    )
    monkeypatch.setattr(memory, "DEFAULT_BYTES", 128 * MIB)

    def start(limit, language=python, **settings):
        return open_function(language, {"source": GO if language is go else PYTHON, **settings}, memory=limit)

    return start


def drain(node, megabytes):
    """Returns, by message, the MiB that the function held after it, or why it was rejected."""
    outcomes = []
    while left := megabytes[len(outcomes) :]:
        batch = Batch.of([Message(value=b"%d" % each) for each in left])
        results = [(result.source, int(result.value)) for result in node.process(batch)]
        handled = sorted([*results, *batch.rejections.items()])
        assert [index for index, _ in handled] == list(range(batch.handled))
        outcomes += [outcome for _, outcome in handled]
    return outcomes


@pytest.mark.parametrize(("language", "given"), [(python, None), (go, None), (python, 128 * MIB)])
def test_a_leak_of_a_megabyte_a_message_is_bounded_and_costs_no_message(start, language, given):
    held = drain(start(limit := MemoryLimit(given), language), [1] * 600)
    assert all(isinstance(each, int) for each in held)
    assert max(held) < 300
    assert held.count(1) - 1 == limit.restarts >= 2


@pytest.mark.parametrize("language", [python, go])
def test_a_message_that_alone_needs_more_is_a_dead_letter(start, language):
    before, culprit, after = drain(start(MemoryLimit(128 * MIB), language), [1, 400, 1])
    assert (before, after) == (1, 1)
    assert "more than the 115 MiB that the node's `memory` leaves it" in culprit


def test_a_message_is_not_blamed_for_what_earlier_ones_leaked(start):
    assert drain(start(MemoryLimit(128 * MIB)), [80, 80, 80]) == [80, 80, 80]


def test_by_default_a_function_has_what_it_needs_when_fresh(start):
    limit = MemoryLimit()
    assert drain(start(limit, env={"AT_START": "200"}), [1] * 50) == list(range(1, 51))
    assert limit.restarts == 0
    assert drain(start(limit), [300, 1, 1]) == [300, 301, 302]


def test_a_function_that_cannot_start_within_its_limit_says_so(start):
    with pytest.raises(Misconfigured, match=r"did not start: .* `memory`"):
        start(MemoryLimit(128 * MIB), env={"AT_START": "200"})
