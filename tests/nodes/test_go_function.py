"""Tests a Go function in its real child process.

One executable serves all tests: a message's topic picks its action.
"""

import os
import signal
import subprocess
import sys
from collections import Counter

import psutil
import pytest
import structlog
from hypothesis import given
from hypothesis import strategies as st
from structlog.testing import LogCapture

from duto_nodes.transforms.function.child import ChildProcess
from duto_nodes.transforms.go import NODE
from duto_runtime.sdk.errors import Halted, Misconfigured
from duto_runtime.sdk.message import Batch, Message, Result
from duto_runtime.sdk.node import Context
from duto_runtime.sdk.nodetype import Workshop
from tests.support.servers import obtaining
from tests.support.waiting import wait_for

SOURCE = r"""package main

import (
	"duto"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

var kept []duto.Message
var buffer []byte

func Init() error {
	switch os.Getenv("INIT") {
	case "error":
		return errors.New("no rates table")
	case "panic":
		panic("no rates table") // init-panic
	case "exit":
		os.Exit(4)
	case "hang":
		select {}
	}
	return nil
}

func recurse(n int) int { return recurse(n+1) + 1 } // overflow

func Process(m duto.Message) ([]duto.Message, error) {
	switch m.Topic {
	case "say":
		fmt.Println(string(m.Value))
	case "mutter":
		os.Stderr.Write(m.Value)
	case "error":
		return []duto.Message{m}, errors.New("bad \xff order")
	case "nil-error":
		return nil, (*os.PathError)(nil)
	case "panic":
		_ = m.Value[99] // panic
	case "exit":
		os.Exit(0)
	case "goexit":
		runtime.Goexit()
	case "overflow":
		recurse(0)
	case "goroutine":
		var group sync.WaitGroup
		group.Add(1)
		go func() { defer group.Done(); panic("in the background") }() // goroutine
		group.Wait()
	case "killed":
		syscall.Kill(os.Getpid(), syscall.SIGKILL)
	case "killed-once":
		if os.Mkdir("killed", 0o700) == nil {
			syscall.Kill(os.Getpid(), syscall.SIGKILL)
		}
	case "loop":
		for {
		}
	case "spawn-and-loop":
		exec.Command("sleep", "600").Start()
		for {
		}
	case "slow":
		time.Sleep(100 * time.Millisecond)
	case "bad-header":
		m.Headers[string(m.Value)] = "x"
	case "megabytes":
		return many(duto.Message{Value: make([]byte, 1<<20)}, len(m.Value)), nil
	case "swarm":
		return many(duto.Message{}, 300_000), nil
	case "drop":
		return nil, nil
	case "split":
		return []duto.Message{{Value: []byte(m.Topic), Route: "side"}, {Key: []byte{}, Headers: m.Headers}}, nil
	case "edit":
		m.Headers["changed"], m.Headers["z"], m.Headers["b"] = "new", m.Headers["twice"], ""
		delete(m.Headers, "gone")
	case "add":
		m.Headers["new"] = "1"
	case "append":
		m.Key = append(m.Key, strings.Repeat("k", 12)...)
		m.Value = append(m.Value, strings.Repeat("v", 12)...)
	case "reuse":
		buffer = append(buffer[:0], m.Value...)
		m.Value = buffer
	case "keep":
		kept = append(kept, m)
		return nil, nil
	case "release":
		return kept, nil
	case "env":
		m.Value = []byte(os.Getenv(string(m.Value)))
	case "pid":
		m.Value = fmt.Append(nil, os.Getpid())
	}
	return []duto.Message{m}, nil
}

func many(m duto.Message, n int) (all []duto.Message) {
	for len(all) < n {
		all = append(all, m)
	}
	return all
}
"""


def line_of(mark):
    return SOURCE.count("\n", 0, SOURCE.index(f"// {mark}\n")) + 1


@pytest.fixture(scope="module")
def executable(programs):
    with obtaining():
        programs.find("go")
    return NODE.build(NODE.config(source=SOURCE), Workshop(cache=programs.cache, program=programs.find)).path


@pytest.fixture
def log():
    return LogCapture()


@pytest.fixture
def start(executable, tmp_path, log):
    nodes = []

    def start(build=executable, **settings):
        logger = structlog.wrap_logger(None, processors=[log])
        context = Context(pipeline="p", pipeline_id="p", node=2, scratch=tmp_path, build=build, log=logger)
        nodes.append(NODE.load()(NODE.config(source=SOURCE, **settings), context))
        nodes[-1].open()
        return nodes[-1]

    yield start
    for node in nodes:
        node.close()


def do(action, value=b"", key=None, headers=None):
    return Message(key, value, headers, topic=action)


def drain(node, messages):
    """Calls `process` as the runtime does, until every message is handled. Returns results and rejections."""
    results, rejections, first = [], {}, 0
    while first < len(messages):
        batch = Batch.of(messages[first:])
        made = node.process(batch)
        assert all(index < batch.handled for index in [*batch.rejections, *(each.source for each in made)])
        results += [Result(first + each.source, each.key, each.value, each.headers, each.route) for each in made]
        rejections |= {first + index: reason for index, reason in batch.rejections.items()}
        first += batch.handled
    return results, rejections


def values(node, *messages):
    results, rejections = drain(node, messages)
    assert not rejections
    return [result.value for result in results]


def printed(log):
    return [entry["event"] for entry in log.entries if entry.get("origin") == "function"]


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_any_message_comes_back_identical(start):
    node = start()
    long = st.sampled_from([31, 32, 255, 256, 65535, 65536])
    content = st.none() | st.binary() | long.map(lambda size: b"\xc0" * size)
    name = st.sampled_from(["a", "b", "", "é" * 200]) | st.text(st.characters(codec="utf-8", min_codepoint=1))
    headers = st.lists(st.tuples(name, content), min_size=1, max_size=20)
    message = st.builds(do, st.just("pass"), content, content, st.none() | headers)

    @given(st.lists(message, max_size=12))
    def check(messages):
        assert drain(node, messages) == ([Result(i, m.key, m.value, m.headers) for i, m in enumerate(messages)], {})

    check()


def test_a_large_batch_comes_back_whole(start):
    sent = [b"%200d" % number for number in range(70_000)]
    assert values(start(), *(do("pass", value) for value in sent)) == sent


def test_a_message_gives_none_one_or_many(start):
    headers = [("a", None), ("a", b"1")]
    assert drain(start(), [do("drop"), do("split", headers=headers), do("pass")]) == (
        [Result(1, None, b"split", [], "side"), Result(1, b"", None, headers), Result(2, None, b"")],
        {},
    )


def test_editing_headers_leaves_the_others_as_they_were(start):
    sent = [("twice", b"1"), ("changed", b"x"), ("null", None), ("gone", b""), ("changed", b"y"), ("twice", b"\xff")]
    (edited, added), _ = drain(start(), [do("edit", headers=sent), do("edit")])
    assert edited.headers == [sent[0], ("changed", b"new"), sent[2], sent[5], ("b", b""), ("z", b"\xff")]
    assert added.headers == [("b", b""), ("changed", b"new"), ("z", b"")]


def test_a_header_added_beside_equal_repeats_is_noticed(start):
    (result,), _ = drain(start(), [do("add", headers=[("a", b"1"), ("a", b"1")])])
    assert result.headers == [("a", b"1"), ("a", b"1"), ("new", b"1")]


def test_appending_and_reusing_buffers_touches_no_neighbour(start):
    messages = [do("append", b"1", b"a"), do("pass", b"2", b"b"), do("reuse", b"3"), do("reuse", b"4")]
    results, _ = drain(start(), messages)
    expected = [(b"a" + b"k" * 12, b"1" + b"v" * 12), (b"b", b"2"), (None, b"3"), (None, b"4")]
    assert [(result.key, result.value) for result in results] == expected


def test_a_kept_message_survives_later_batches(start):
    node, headers = start(), [("z", None), ("a", b"1"), ("a", b"2")]
    assert values(node, do("keep", b"first", b"key", headers)) == []
    assert values(node, do("pass", b"x" * 40)) == [b"x" * 40]
    assert drain(node, [do("release")]) == ([Result(0, b"key", b"first", headers)], {})


@pytest.mark.parametrize(
    ("culprit", "reason"),
    [
        (do("error"), "bad \ufffd order"),
        (do("nil-error"), "nil pointer"),
        (do("panic"), f"panic at line {line_of('panic')}: runtime error: index out of range"),
        (do("exit"), "exited with status 0"),
        (do("goexit"), "runtime.Goexit"),
        (do("overflow"), f"fatal error at line {line_of('overflow')}: stack overflow"),
        (do("goroutine"), f"panic at line {line_of('goroutine')}: in the background"),
        (do("killed"), "killed by signal 9"),
        (do("loop"), "`timeout` of 2 s"),
        (do("bad-header", b"\xff"), "must be UTF-8"),
        (do("bad-header", b"a\0b"), "no NUL"),
        (do("megabytes", bytes(16)), "more than 16 MiB"),
        (do("swarm"), "more than 16 MiB"),
    ],
    ids=lambda value: getattr(value, "topic", ""),
)
def test_a_failure_costs_only_its_message(start, log, culprit, reason):
    node = start(timeout=2 if culprit.topic == "loop" else 60)
    messages = [do("say", b"message %d" % number) for number in range(100)]
    messages[40] = culprit
    results, rejections = drain(node, messages)
    node.close()
    others = [(index, message.value) for index, message in enumerate(messages) if index != 40]
    assert [(result.source, result.value) for result in results] == others
    assert list(rejections) == [40]
    assert reason in rejections[40]
    runs = Counter(line for line in printed(log) if line.startswith("message "))
    assert runs == {value.decode(): 1 for _, value in others}


def test_many_deaths_do_not_send_the_batch_again_and_again(start, monkeypatch):
    sent, run = [], ChildProcess.run
    monkeypatch.setattr("duto_nodes.transforms.function.node.BATCH_SECONDS", 600)
    monkeypatch.setattr(
        ChildProcess, "run", lambda child, request, *rest: sent.append(request) or run(child, request, *rest)
    )
    results, rejections = drain(start(), [do("pass" if number % 200 else "exit") for number in range(6000)])
    assert list(rejections) == list(range(0, 6000, 200))
    assert [result.source for result in results] == [number for number in range(6000) if number % 200]
    assert sum(len(request.keys) for request in sent) < 4 * 6000


def test_halting_names_the_first_bad_message(start):
    with pytest.raises(Halted) as halted:
        start().process(Batch.of([do("pass"), do("error"), do("exit")], halt=True))
    assert halted.value.index == 1


def test_a_child_killed_from_outside_costs_nothing(start):
    node = start()
    child = psutil.Process(int(values(node, do("pid"))[0]))
    child.kill()
    wait_for(lambda: gone(child))
    assert values(node, do("pass", b"1"), do("killed-once", b"2"), do("pass", b"3")) == [b"1", b"2", b"3"]


def test_the_child_outlives_the_signals_that_start_a_drain(start):
    node = start()
    (pid,) = values(node, do("pid"))
    for number in (signal.SIGINT, signal.SIGTERM):
        os.killpg(int(pid), number)
    assert values(node, do("slow"), do("pid")) == [b"", pid]
    node.close()
    assert not psutil.pid_exists(int(pid))


def test_the_child_and_its_children_die_with_a_killed_node(executable, tmp_path):
    script = """
import sys
from pathlib import Path
from duto_nodes.transforms.go import NODE
from duto_runtime.sdk.message import Batch, Message
from duto_runtime.sdk.node import Context
context = Context(pipeline="p", pipeline_id="p", node=2, scratch=Path(), build=Path(sys.argv[1]))
node = NODE.load()(NODE.config(source="built", timeout=120), context)
node.open()
node.process(Batch.of([Message(topic="spawn-and-loop")]))
"""
    with subprocess.Popen([sys.executable, "-c", script, executable], cwd=tmp_path) as process:
        node = psutil.Process(process.pid)
        try:
            wait_for(lambda: any(not gone(each) and each.name() == "sleep" for each in node.children(recursive=True)))
            family = node.children(recursive=True)
        finally:
            process.kill()
    wait_for(lambda: all(map(gone, family)))


def test_a_slow_batch_stops_early_and_is_no_timeout(start, monkeypatch):
    node = start(timeout=1)
    batch = Batch.of([do("slow")] * 1000)
    results = node.process(batch)
    assert 1 <= batch.handled <= 10
    assert [result.source for result in results] == list(range(batch.handled))
    monkeypatch.setattr("duto_nodes.transforms.function.node.BATCH_SECONDS", 600)
    assert len(values(node, *[do("slow")] * 15)) == 15


def test_a_batch_stops_early_when_its_results_are_large(start, monkeypatch):
    monkeypatch.setattr("duto_nodes.transforms.function.node.BATCH_SECONDS", 600)
    batch = Batch.of([do("megabytes", bytes(15))] * 100)
    assert len(start().process(batch)) == 45
    assert (batch.handled, batch.rejections) == (3, {})


@pytest.mark.parametrize(
    ("how", "text"),
    [
        ("error", "Init: no rates table"),
        ("panic", f"Init: panic at line {line_of('init-panic')}: no rates table"),
        ("exit", "exited with status 4"),
        ("hang", "`timeout` of 0.2 s"),
    ],
)
def test_a_failing_init_is_a_misconfiguration(start, how, text):
    with pytest.raises(Misconfigured, match=text):
        start(env={"INIT": how}, timeout=0.2 if how == "hang" else 60)


def test_an_executable_of_another_protocol_version_is_refused(start, executable, tmp_path):
    other = tmp_path / "other"
    other.write_bytes(executable.read_bytes().replace(b"DUTO\0\0\0\2", b"DUTO\0\0\0\3"))
    other.chmod(0o755)
    with pytest.raises(Misconfigured, match="another version of Duto"):
        start(build=other)


def test_the_function_gets_its_env_over_the_nodes(start, monkeypatch):
    monkeypatch.setenv("OWN", "node")
    monkeypatch.setenv("REGION", "norte")
    assert values(start(env={"REGION": "são"}), do("env", b"REGION"), do("env", b"OWN")) == ["são".encode(), b"node"]


def test_what_is_printed_is_logged_by_line_before_close(start, log):
    node = start()
    values(node, do("say", b"100%s\r\n\xff"), do("say", b"x" * 500_000), do("mutter", b"unfinished"))
    node.close()
    assert printed(log) == ["100%s", "\ufffd", "x" * 8192 + " [491808 more bytes]", "unfinished"]
