"""Tests functions that ask for a retry, and those whose process is broken and that do not ask."""

import os
from contextlib import closing

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from duto_nodes.transforms import go, python
from duto_nodes.transforms.function.rejection_streak import FIRST_LIMIT
from duto_runtime import Batch, Message, Misconfigured, Unavailable
from duto_runtime.delivery.transactional import BACKLOG
from duto_runtime.testing import Specimen
from duto_runtime.testing.gate import Gate
from duto_runtime.testing.rig import Rig
from duto_runtime.testing.transforms import TransformTrial
from tests.support.function_nodes import open_function  # noqa: F401

# A message names a file in the working folder, which makes it wait. "cut" breaks the process for good.
PYTHON = """
import os
if os.path.exists("start"):
    raise duto.Retry("start is away")
assert not os.path.exists("broken")
cut = False

def process(message):
    global cut
    name = message.value.decode()
    with open("calls", "a") as calls:
        calls.write(name + " ")
    yield str(os.getpid())
    if os.path.exists(name):
        raise duto.Retry(f"{name} is away")
    if cut or name == "bad":
        raise ValueError("refused")
    cut = name == "cut"
"""
GO = """package main

import ("duto"; "errors"; "fmt"; "os")

var cut bool

func exists(name string) bool { _, err := os.Stat(name); return err == nil }

func Init() error {
	if exists("start") {
		return duto.Retry(errors.New("start is away"))
	} else if exists("broken") {
		return errors.New("broken")
	}
	return nil
}

func Process(m duto.Message) ([]duto.Message, error) {
	name, results := string(m.Value), []duto.Message{{Value: fmt.Append(nil, os.Getpid())}}
	calls, _ := os.OpenFile("calls", os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	defer calls.Close()
	calls.WriteString(name + " ")
	if exists(name) {
		return results, fmt.Errorf("%s is %w", name, duto.Retry(errors.New("away")))
	} else if name == "nil" {
		return results, duto.Retry(nil)
	} else if cut || name == "bad" {
		return nil, errors.New("refused")
	}
	cut = name == "cut"
	return results, nil
}
"""
LANGUAGES = pytest.mark.parametrize("language", [python, go], ids=["python", "go"])


@pytest.fixture
def work(tmp_path):
    (folder := tmp_path / "work").mkdir()
    return folder


@pytest.fixture
def start(work, open_function):  # noqa: F811
    def start(language, source=None, **services):
        return open_function(language, {"source": source or (GO if language is go else PYTHON)}, **services)

    return start


def run(node, names):
    """Gives one batch. Returns, for each handled message, the process that accepted it, or None if it was rejected."""
    batch = Batch.of([Message(value=name.encode()) for name in names])
    processes = {result.source: int(result.value) for result in node.process(batch)}
    assert sorted([*processes, *batch.rejections]) == list(range(batch.handled))
    return [processes.get(index) for index in range(batch.handled)]


def drain(node, names):
    outcomes = []
    while left := names[len(outcomes) :]:
        outcomes += run(node, left)
    return outcomes


def calls(work):
    return (work / "calls").read_text().split()


@LANGUAGES
def test_the_messages_before_a_retry_are_committed_before_the_node_waits(start, work, language):
    commits = []
    node = start(language, meanwhile=lambda: commits.append(True))
    (work / "erp").touch()
    accepted, rejected = run(node, ["a", "bad", "erp", "b"])
    assert (bool(accepted), rejected) == (True, None)
    commits.clear()
    with pytest.raises(Unavailable, match=r"^the function asked for a retry: erp is away$"):
        run(node, ["erp", "b"])
    assert (calls(work), commits) == (["a", "bad", "erp"], [True])
    with pytest.raises(ProcessLookupError):
        os.kill(accepted, 0)

    with pytest.raises(Unavailable, match="erp is away"):
        run(start(language), ["erp", "b"])
    (work / "erp").unlink()
    assert all(drain(start(language), ["erp", "b"]))


@LANGUAGES
def test_a_function_may_ask_for_a_retry_while_it_starts(start, work, language):
    (work / "start").touch()
    with pytest.raises(Unavailable, match="asked for a retry: start is away"):
        start(language)


@pytest.mark.parametrize(
    ("language", "line", "reason"),
    [
        (python, "raise duto.Retry", "no reason given"),
        (python, "return duto.Retry(OSError('returned'))", "returned"),
        (python, "raise duto.Retry('a ' * 498 + 'the-secret' * 100_000)", "a " * 497 + "a…"),
        (python, "raise ExceptionGroup('', [OSError(), ExceptionGroup('', [duto.Retry('in a task')])])", "in a task"),
        (go, None, "no reason given"),
    ],
    ids=["bare", "returned", "long", "group", "nil"],
)
def test_a_retry_that_is_written_in_another_way_loses_no_message(start, language, line, reason):
    node = start(language, line and f"def process(message):\n    {line}")
    with pytest.raises(Unavailable) as waiting:
        run(node, ["nil"])
    assert str(waiting.value) == f"the function asked for a retry: {reason}"


@LANGUAGES
def test_a_process_that_rejects_everything_is_replaced_without_being_asked(start, work, language):
    node = start(language)
    for _ in range(2):
        first, *rest = drain(node, ["cut", *["a"] * FIRST_LIMIT])
        assert [bool(process) and process != first for process in rest] == [True] * FIRST_LIMIT

    # Messages that come one at a time are committed before the streak shows.
    trickle = [bool(*run(node, [name])) for name in ["cut", *["a"] * FIRST_LIMIT]]
    assert trickle == [True, *[False] * (FIRST_LIMIT - 1), True]

    (work / "broken").touch()
    assert len(run(node, [*["a"] * FIRST_LIMIT, "cut", *["a"] * 100])) == FIRST_LIMIT + 1
    with pytest.raises(Misconfigured, match="did not start"):
        run(node, ["a"] * 100)


def test_bad_messages_cause_few_restarts(start, work):
    node = start(python)
    assert len(set(drain(node, [*["bad"] * (FIRST_LIMIT - 1), "a"] * 5))) == 2
    (work / "calls").unlink()
    assert [run(node, ["bad"]) for _ in range(100 * FIRST_LIMIT)] == [[None]] * 100 * FIRST_LIMIT
    assert 0 < len(calls(work)) - 100 * FIRST_LIMIT <= 7


LOOKUP = """
import os
import duto, psycopg

DSN = os.environ["DSN"]
try:
    connection = psycopg.connect(DSN, autocommit=True, application_name="lookup")
except psycopg.OperationalError as error:
    raise duto.Retry(f"cannot connect to {DSN}") from error

def process(message):
    if message.value == b"bad":
        raise ValueError("refused")
    if int(message.value) % 500 == 0:
        try:
            connection.execute("INSERT INTO calls SELECT %s FROM work(%s)", [int(message.value)] * 2)
        except psycopg.OperationalError as error:
            raise duto.Retry(error)
    return message
"""
# The server terminates the connection at the numbers in `faults`. A sequence is not rolled back, so each strikes once.
WORK = """
CREATE TABLE calls (number int);
CREATE TABLE faults (number int, strikes regclass);
CREATE FUNCTION work(int) RETURNS void LANGUAGE sql AS
    'SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(60) FROM faults WHERE number = $1 AND nextval(strikes) = 1'
"""


@pytest.mark.parametrize("on_error", ["dead_letter", pytest.param("halt", marks=pytest.mark.soak)])
def test_messages_wait_in_order_while_a_functions_database_is_away(tmp_path, bootstrap_servers, database, on_error):
    gate = Gate(int(conninfo_to_dict(database)["port"]))
    dsn = make_conninfo(database, port=gate.port)
    with (
        closing(Rig(tmp_path, bootstrap_servers, "transform.python")) as rig,
        psycopg.connect(database, autocommit=True) as admin,
    ):
        admin.execute(WORK)
        for number in (6500, 14_000, 23_500):
            admin.execute(f"CREATE SEQUENCE s{number}; INSERT INTO faults VALUES ({number}, 's{number}')")
        rig.change(config={"source": LOOKUP, "env": {"DSN": {"secret": "dsn"}}}, on_error=on_error)
        trial = TransformTrial(rig, Specimen(type=rig.spec.type, config={}, secrets={"dsn": dsn}))

        # The database is away at the start. Then its connection is terminated in the middle of large batches.
        trial.send(6 * BACKLOG)
        copy = trial.start()
        rig.wait(lambda: "asked for a retry: cannot connect to" in (copy.report().error or ""), "the reason")
        report = copy.report()
        assert report.state == "running"
        gate.open()
        trial.require_all()
        assert sorted(number for (number,) in admin.execute("TABLE calls")) == list(range(0, trial.sent, 500))
        assert rig.log().count("asked for a retry: terminating connection") >= 1
        rig.wait(lambda: copy.report().error is None, "the error to clear")

        # It goes away under an idle function, which is stopped while it waits.
        gate.shut()
        failures = copy.failures()
        trial.send(100)
        rig.wait(lambda: copy.failures() >= failures + 3, "three attempts")
        assert copy.stop() == 0
        gate.open()
        copy = trial.start()
        trial.require_all()
        assert rig.dead_letters() == []
        rig.require_no_leaks([dsn], [report.error])

        if on_error == "halt":
            gate.shut()
            gate.open()
            rig.send(Message(b"k", value) for value in (b"1", b"500", b"bad", b"2"))
            rig.wait(lambda: "halted at" in (copy.report().error or ""), "the node to halt")
            rig.wait_decided(topic := rig.spec.targets[""].name)
            assert [each.value for each in rig.read(topic) if each.key == b"k"] == [b"1", b"500"]
        gate.shut()
