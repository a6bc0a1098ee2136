"""Defines the tests that every Output must pass."""

import json
import signal
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import psutil
import pytest
from msgspec.structs import replace

from duto_runtime.sdk.message import Message
from duto_runtime.testing.destination import Destination, OddValue, Received
from duto_runtime.testing.gate import Gate
from duto_runtime.testing.rig import Process, Rig

_KEYS = 7
_ODD_VALUES: dict[OddValue, bytes | None] = {"binary": b"\x00\xff\xfe\n\x80", "empty": b"", "null": None}
_TEXTS = [
    "ação 日本語 😀 \u2028",
    "a \"quoted\", back\\slashed; 'text' -- %s $1",
    "line\nbreak\r\ttab",
    "",
    "=1+1",
    "null",
    "\\N",
]
_HOSTILE_VALUES = [
    *(b"[" * depth + b"]" * depth for depth in (300, 600, 100_000)),
    b"9" * 5000,
    b"1e99999999999999999999",
    b'"\xff"',
    b'"\x00"',
    b'"\\u0000"',
    b'"\\ud800"',
]
"""Values of a field that each break some parser, encoder or server."""


def _order(n: int, text: str = "plain") -> dict[str, Any]:
    return {"n": n, "k": f"key{n % _KEYS}", "text": text}


def _messages(orders: Iterable[dict[str, Any]]) -> list[Message]:
    return [Message(order["k"].encode(), json.dumps(order, ensure_ascii=False).encode()) for order in orders]


def _is_order(value: Received) -> bool:
    return isinstance(value, dict) or (value or b"").startswith(b"{")


class Trial:
    """Runs one Output for a test, with its topics, and with its destination behind a gate."""

    def __init__(self, rig: Rig, destination: Destination) -> None:
        self.rig = rig
        self.destination = destination
        self.gate = Gate(destination.port, destination.gate_port)
        self.sent = 0

    def start(self, secrets: dict[str, str] | None = None, crash: str | None = None) -> Process:
        self.rig.change(config=self.destination.config(self.gate.port))
        return self.rig.start(secrets or self.destination.secrets(self.gate.port), crash=crash)

    def send(self, count: int) -> None:
        self.rig.send(_messages(map(_order, range(self.sent, self.sent + count))))
        self.sent += count

    def orders(self) -> list[dict[str, Any]]:
        values = (value for value in self.destination.received() if _is_order(value))
        parsed = (value if isinstance(value, dict) else json.loads(value or b"") for value in values)
        return [{field: order[field] for field in ("n", "k", "text")} for order in parsed]

    def require_all(self, *, may_repeat: bool = False) -> None:
        """Waits for the node to commit, and then checks that each order that was sent has arrived."""
        self.rig.wait_committed()
        numbers = [order["n"] for order in self.orders()]
        assert sorted(set(numbers) if may_repeat else numbers) == list(range(self.sent))

    def require_no_leaks(self, *texts: str | None) -> None:
        secrets = [
            *self.destination.secrets(self.gate.port).values(),
            *self.destination.wrong_secrets(self.gate.port).values(),
        ]
        self.rig.require_no_leaks(secrets, texts)


class OutputConformance:
    """The suite for an Output.

    Subclass it as `Test…`, and provide two fixtures: `destination`, and the `bootstrap_servers` of a real Kafka.
    """

    @pytest.fixture
    def trial(self, tmp_path: Path, bootstrap_servers: str, destination: Destination) -> Iterator[Trial]:
        (folder := tmp_path / "conformance").mkdir()
        with closing(Rig(folder, bootstrap_servers, destination.type)) as rig:
            trial = Trial(rig, destination)
            trial.gate.open()
            yield trial
            trial.gate.shut()

    def test_messages_arrive_whole_and_again_after_a_new_group_suffix(self, trial: Trial) -> None:
        orders = [_order(n, text) for n, text in enumerate([*_TEXTS, "çx" * 300_000])]
        odd = [Message(name.encode(), value) for name, value in _ODD_VALUES.items()]
        trial.rig.send(_messages(orders[:3]) + odd + _messages(orders[3:]))
        carried = [value for name, value in _ODD_VALUES.items() if name in trial.destination.carries]
        for generation in (1, 2):
            trial.rig.change(
                generation=generation, reload=generation > 1, group=f"{trial.rig.spec.pipeline}-v{generation}"
            )
            copy = trial.start()
            trial.rig.wait_committed()
            assert sorted(trial.orders(), key=lambda order: order["n"]) == orders
            others = [value for value in trial.destination.received() if not _is_order(value)]
            assert sorted(others, key=repr) == sorted(carried, key=repr)
            dead = [dead_letter.value for dead_letter in trial.rig.dead_letters()]
            assert sorted(dead + carried, key=repr) == sorted(_ODD_VALUES.values(), key=repr)
            assert copy.stop() == 0
            trial.destination.clear()

    def test_the_messages_of_one_key_keep_their_order(self, trial: Trial) -> None:
        keeps_last = trial.destination.keep_last_by_key()
        trial.start()
        for _ in range(3):
            trial.send(100)
            trial.send(50)
            trial.rig.wait_committed()
        for key in range(_KEYS):
            sent = list(range(key, trial.sent, _KEYS))
            arrived = [order["n"] for order in trial.orders() if order["k"] == f"key{key}"]
            assert arrived == (sent[-1:] if keeps_last else sent)

    def test_a_refused_message_costs_only_itself_and_can_be_redriven(self, trial: Trial) -> None:
        trial.rig.open_redrives()
        refused = trial.destination.refused_value()
        trial.send(20)
        trial.rig.send([Message(b"key0", refused)])
        trial.send(20)
        trial.start()
        trial.require_all()
        (dead_letter,) = trial.rig.dead_letters()
        assert (dead_letter.key, dead_letter.value, bool(dead_letter.error)) == (b"key0", refused, True)
        trial.require_no_leaks()

        (corrected,) = _messages([_order(trial.sent)])
        trial.rig.redrive([dead_letter, replace(dead_letter, key=corrected.key, value=corrected.value)])
        trial.sent += 1
        trial.require_all()
        (again,) = trial.rig.dead_letters()
        assert (again.message(), again.topic_id, again.redrives) == (dead_letter.message(), dead_letter.topic_id, 1)

        trial.rig.send(Message(b"key0", b'{"n": 0, "k": "key0", "text": %b}' % value) for value in _HOSTILE_VALUES)
        trial.rig.wait_committed()
        assert len(trial.destination.received()) + len(trial.rig.dead_letters()) == trial.sent + 1 + len(
            _HOSTILE_VALUES
        )

    def test_it_waits_for_a_destination_that_is_down_at_start_or_goes_away_and_leaks_nothing(
        self, trial: Trial
    ) -> None:
        trial.gate.shut()
        copy = trial.start()
        handles = []
        for _ in range(3):
            trial.send(30)
            trial.rig.wait(lambda: copy.report().error, "the node to say what it waits for")
            assert copy.report().state == "running", copy.report().error
            trial.gate.open()
            trial.require_all(may_repeat=trial.destination.repeats)
            trial.rig.wait(lambda: not copy.report().error, "the error to clear")
            trial.rig.wait(lambda: trial.gate.connections <= trial.destination.most_connections, "connections to close")
            handles.append(psutil.Process(copy.popen.pid).num_fds() - trial.gate.connections)
            trial.send(30)
            trial.gate.shut()
        trial.gate.open()
        trial.require_all(may_repeat=trial.destination.repeats)

        def has_closed_files() -> bool:
            return bool(psutil.Process(copy.popen.pid).num_fds() - trial.gate.connections <= handles[0] + 2)

        trial.rig.wait(has_closed_files, f"the open files to come back to where they were ({handles})")
        assert trial.rig.dead_letters() == []
        trial.require_no_leaks()

    def test_a_kill_between_writing_and_committing_loses_nothing(self, trial: Trial) -> None:
        for point in ("written", "delivered"):
            trial.send(40)
            copy = trial.start(crash=point)
            assert trial.rig.wait(copy.popen.poll, "the copy to die") == -signal.SIGKILL
        assert trial.orders()
        trial.send(40)
        trial.start()
        trial.require_all(may_repeat=trial.destination.repeats)

    def test_wrong_credentials_show_as_failing_while_messages_wait(self, trial: Trial) -> None:
        trial.send(10)
        copy = trial.start(trial.destination.wrong_secrets(trial.gate.port))
        trial.rig.wait(lambda: copy.failures() >= 3, "three attempts")
        report = copy.report()
        assert report.state == "failing", report.error
        trial.rig.wait(lambda: trial.gate.connections == 0, "the attempts' connections to close")
        assert (trial.destination.received(), trial.rig.dead_letters()) == ([], [])
        trial.require_no_leaks(report.error)
        assert copy.stop() == 0
        trial.start()
        trial.require_all()
