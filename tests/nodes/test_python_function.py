"""Tests a Python function in its real child process, and what validation finds without one."""

import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from textwrap import indent

import psutil
import pytest
import structlog
from structlog.testing import LogCapture

from duto_controlplane.builds import validate_offline
from duto_nodes.transforms.python import NODE
from duto_runtime import Batch, Context, Message, Misconfigured, Result
from tests.support.waiting import wait_for

HEADERS = [("a", b"1"), ("none", None), ("b", b"\xff"), ("a", b"2"), ("c", b"x"), ("c", b"y")]


@pytest.fixture
def log():
    return LogCapture()


@pytest.fixture
def start(tmp_path, log):
    def start(source, **settings):
        logger = structlog.wrap_logger(None, processors=[log])
        context = Context(pipeline="p", pipeline_id="i", node=2, scratch=tmp_path, log=logger)
        node = stack.enter_context(closing(NODE.load()(NODE.config(source=source, **settings), context)))
        node.open()
        return node

    with ExitStack() as stack:
        yield start


def function(body):
    """The body starts at line 3."""
    return "import os, time, duto, decimal\ndef process(message):\n" + indent(body, "    ")


def run(node, *messages):
    batch = Batch.of(messages)
    return node.process(batch), batch.rejections


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return None", []),
        ("return {'é': [1, None]}", [(b"k", '{"é":[1,null]}'.encode(), HEADERS, "")]),
        ("return message.topic, b'', None", [(b"k", b"in", HEADERS, ""), (b"k", b"", HEADERS, "")]),
        ("message.route = 'r'; message.key = 7; return 'é'", [(b"7", "é".encode(), HEADERS, "r")]),
        ("return message.replace(value=[1], key=None, headers={})", [(None, b"[1]", [], "")]),
        ("return duto.Message(key='n', headers={'h': 'é'})", [(b"n", None, [("h", "é".encode())], "")]),
        ("return duto.Message(value='new')", [(None, b"new", [], "")]),
        ("return message.headers['a']", [(b"k", b"2", HEADERS, "")]),
        ("for message.key in 'xy': yield message", [(b"x", b"v", HEADERS, ""), (b"y", b"v", HEADERS, "")]),
        (
            "h = message.headers; h['a'] = 3; h['new'] = h['b']; del h['none']; return message",
            [(b"k", b"v", [("a", b"3"), ("b", b"\xff"), ("c", b"x"), ("c", b"y"), ("new", b"\xff")], "")],
        ),
    ],
)
def test_what_a_function_may_give(start, body, expected):
    given = Message(b"k", b"v", HEADERS, topic="in")
    assert run(start(function(body)), given) == ([Result(0, *each) for each in expected], {})


def test_json_loses_no_digit(start):
    value = b'{"a":0.10,"b":123456789012345678901234567890,"c":1.000000000000000000000000000000001,"d":"NaN"}'
    results, rejections = run(
        start(function("return message.json()")), Message(None, value), Message(), Message(b"", b"{")
    )
    assert [result.value for result in results] == [value]
    assert rejections == {2: "DecodeError at line 3: Input data was truncated"}


def test_a_message_kept_from_an_earlier_batch_has_its_own_headers(start):
    node = start("kept = []\ndef process(message):\n    kept.append(message)\n    return kept[0]")
    run(node, Message(b"k", b"first", HEADERS))
    assert run(node, Message(b"l", b"second", [("z", b"")]))[0] == [Result(0, b"k", b"first", HEADERS)]


@pytest.mark.parametrize(
    ("failure", "reason"),
    [
        ("{}['uf']", "KeyError at line 5: 'uf'"),
        ("raise ValueError('\\udcff')", "ValueError at line 5: ?"),
        ("raise SystemExit", "SystemExit at line 5"),
        ("yield from process(message)", "RecursionError at line"),
        ("yield 5", "TypeError at line 5: `process` gave a result of type int"),
        ("yield {'a': object()}", "TypeError at line 5: Encoding objects of type object"),
        ("yield {'a': decimal.Decimal('NaN')}", "ValueError at line 5: Cannot encode as a number"),
        ("yield {'a': None, 'b': [{'c': float('-inf')}]}", "ValueError at line 5: JSON has no number for -inf"),
        ("yield message.replace(value=[float('nan')])", "ValueError at line 5: JSON has no number for nan"),
        ("yield message.replace(key=1.5)", "at line 5: a key must be bytes, str, int or None, not float"),
        ("yield message.replace(route=1)", "at line 5: a route must be a str"),
        ("yield message.replace(headers={1: ''})", "at line 5: the header name 1 must be a str"),
        ("message.vaule = 1", "AttributeError at line 5"),
        ("while True: yield b'x' * 100_000", "at line 5: the function returned more than 16 MiB"),
        ("os._exit(3)", "it exited with status 3"),
        ("time.sleep(60) if os.fork() == 0 else os._exit(4)", "it exited with status 4"),
        ("os.kill(os.getpid(), 11)", "Fatal Python error at line 5: Segmentation fault"),
        ("time.sleep(60)", "longer than the `timeout` of 1 s"),
    ],
)
def test_a_failure_costs_only_its_message(start, monkeypatch, failure, reason):
    monkeypatch.setattr("duto_nodes.transforms.function.node.BATCH_SECONDS", 60)
    node = start(function(f"yield message\nif message.value == b'bad':\n    {failure}"), timeout=1)
    results, rejections = run(node, *(Message(None, value) for value in (b"before", b"bad", b"after")))
    assert [(result.source, result.value) for result in results] == [(0, b"before"), (2, b"after")]
    assert list(rejections) == [1]
    assert reason in rejections[1]


def test_a_batch_stops_early_when_it_is_slow_or_its_results_are_large(start, monkeypatch):
    node = start(function("return b'x' * 1_000_000"))
    for seconds, handled in ((60, 34), (0, 1)):
        monkeypatch.setattr("duto_nodes.transforms.function.node.BATCH_SECONDS", seconds)
        batch = Batch.of([Message()] * 100)
        assert len(node.process(batch)) == batch.handled == handled


def test_init_runs_once_with_env_and_prints_to_the_log_and_a_drain_does_not_end_the_child(start, log):
    source = function("os.kill(os.getpid(), 15); return 'ok'") + "\ndef init(): print(os.environ['REGION'])"
    node = start(source, env={"REGION": "são"})
    assert run(node, Message()) == ([Result(0, None, b"ok")], {})
    node.close()
    assert [entry["event"] for entry in log.entries] == ["são"]


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("\nimport duto_absent\nprocess = str", "ModuleNotFoundError at line 2: No module named 'duto_absent'"),
        ("process = str\ndef init():\n    1 / 0", "ZeroDivisionError at line 3"),
        ("process = 1", "`process` must be a function"),
    ],
)
def test_a_function_that_cannot_start_is_a_misconfiguration(start, source, text):
    with pytest.raises(Misconfigured, match=text):
        start(source)


def test_the_child_and_its_children_die_with_a_killed_node(tmp_path):
    source = function("import subprocess; subprocess.run(['sleep', '600'])")
    script = f"""
from pathlib import Path
from duto_nodes.transforms.python import NODE
from duto_runtime import Batch, Context, Message
context = Context(pipeline="p", pipeline_id="i", node=2, scratch=Path({str(tmp_path)!r}))
NODE.load()(NODE.config(source={source!r}), context).process(Batch.of([Message()]))
"""
    with subprocess.Popen([sys.executable, "-c", script]) as node:
        family = wait_for(lambda: len(found := psutil.Process(node.pid).children(recursive=True)) == 2 and found)
        node.send_signal(signal.SIGKILL)

    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(lambda: all(map(is_gone, family)), 20)


def problems(source):
    nodes = [
        {"id": 1, "type": "input.http", "config": {}},
        {"id": 2, "type": "transform.python", "from": ["n1"], "config": {"source": source}},
        {"id": 3, "type": "output.postgres", "from": ["n2"], "config": {"dsn": {"secret": "s"}, "table": "t"}},
    ]
    return validate_offline({"name": "p", "nodes": nodes})


@pytest.mark.parametrize(
    ("source", "line", "text"),
    [
        ("\ndef process(message)\n    pass", 2, "expected ':'"),
        ("process = str\n\nreturn 1", 3, "'return' outside function"),
        ("class A:\n    def process(self): pass\nprint(process)", 1, "there is no function `process`"),
        ("\ndef process(): pass", 2, "def process(message):"),
        ("\nasync def process(message): pass", 2, "def process(message):"),
        ("process = str\ndef init(*, env): pass", 2, "def init():"),
        ("process = str\0", None, "null bytes"),
        pytest.param("process = " + "-" * 100_000 + "1", None, "nested too deeply", id="deep"),
    ],
)
def test_validation_finds_a_flaw_at_its_line(source, line, text):
    (problem,) = problems(source)
    assert (problem.node, problem.path, problem.line) == (2, "config.source", line)
    assert text in problem.message


@pytest.mark.parametrize(
    "definition", ["def process(m, extra=1): pass", "from mine import process", "from mine import *", "process = str"]
)
def test_validation_runs_nothing(tmp_path, definition):
    assert problems(f"open({str(tmp_path / 'ran')!r}, 'w')\n{definition}") == []
    assert not (tmp_path / "ran").exists()
