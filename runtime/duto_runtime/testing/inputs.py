"""Defines the tests that every Input must pass."""

import signal
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from duto_runtime.sdk.message import Message
from duto_runtime.sdk.spec import EXIT_FENCED, Address
from duto_runtime.testing.gate import LOOPBACK, Gate
from duto_runtime.testing.origin import Origin
from duto_runtime.testing.rig import Process, Rig


class InputTrial:
    """Runs one Input for a test, with its topics, and with its origin behind a gate."""

    def __init__(self, rig: Rig, origin: Origin) -> None:
        self.rig = rig
        self.origin = origin
        self.gate = Gate(origin.port, origin.gate_port)
        self.due = 0
        """How many items must arrive in the end."""

    def start(self, secrets: dict[str, str] | None = None, crash: str | None = None) -> Process:
        port = self.gate.port
        self.rig.change(config=self.origin.config(port), listen=Address(LOOPBACK, port) if self.origin.pushes else None)
        if self.origin.dedupes:
            self.rig.keep_delivery_ids()
        return self.rig.start(secrets or self.origin.secrets(port), crash=crash)

    def add(self, count: int) -> None:
        self.due = self.origin.add(count)

    def messages(self) -> list[Message]:
        return [message for target in self.rig.spec.targets.values() for message in self.rig.read(target.name)]

    def require_all(self) -> None:
        """Waits for every item that is due, and checks that each arrived once and in its key's order."""
        self.rig.wait(lambda: set(self.origin.numbers(self.messages())) >= set(range(self.due)), f"{self.due} items")
        messages = self.messages()
        numbers = self.origin.numbers(messages)
        if self.origin.repeats:
            return
        assert len(numbers) == len(set(numbers))
        by_key = defaultdict(list)
        for message, number in zip(messages, numbers, strict=True):
            by_key[message.topic, message.partition, message.key].append(number)
        assert all(key_numbers == sorted(key_numbers) for key_numbers in by_key.values())

    def require_no_leaks(self, *texts: str | None) -> None:
        port = self.gate.port
        self.rig.require_no_leaks(
            [*self.origin.secrets(port).values(), *self.origin.wrong_secrets(port).values()], texts
        )


class InputConformance:
    """The suite for an Input or a Listener.

    Subclass it as `Test…`, and provide two fixtures: `origin`, and the `bootstrap_servers` of a real Kafka. A test is
    skipped only where the origin says that its case cannot arise.
    """

    @pytest.fixture
    def trial(self, tmp_path: Path, bootstrap_servers: str, origin: Origin) -> Iterator[InputTrial]:
        (folder := tmp_path / "conformance").mkdir()
        with closing(Rig(folder, bootstrap_servers, origin.type, origin.routes)) as rig:
            trial = InputTrial(rig, origin)
            if origin.port:
                trial.gate.open()
            yield trial
            trial.gate.shut()

    def test_items_arrive_whole_once_and_in_order_through_a_stop_and_kills(self, trial: InputTrial) -> None:
        copy = trial.start()
        trial.add(40)
        trial.require_all()
        assert copy.stop() == 0
        for point in ("uncommitted", "committed"):
            copy = trial.start(crash=point)
            trial.add(40)
            assert trial.rig.wait(copy.popen.poll, "the copy to die") == -signal.SIGKILL
        trial.start()
        trial.add(40)
        trial.require_all()
        assert trial.rig.dead_letters() == []
        trial.require_no_leaks()

    def test_a_frozen_copy_that_wakes_after_its_replacement_writes_nothing(self, trial: InputTrial) -> None:
        if trial.origin.pushes:
            pytest.skip("two copies of a Listener cannot open one port")
        frozen = trial.start()
        trial.add(20)
        trial.require_all()
        frozen.popen.send_signal(signal.SIGSTOP)
        trial.start()
        trial.add(20)
        trial.require_all()
        frozen.popen.send_signal(signal.SIGCONT)
        trial.add(20)
        assert trial.rig.wait(frozen.popen.poll, "the old copy to give up") == EXIT_FENCED
        trial.require_all()

    def test_an_unreadable_item_costs_only_itself(self, trial: InputTrial) -> None:
        trial.add(0 if trial.origin.pushes else 10)
        if (value := trial.origin.add_unreadable()) is None:
            pytest.skip("every item of this origin can be a message")
        trial.add(10)
        trial.start()
        trial.require_all()
        (dead_letter,) = trial.rig.wait(trial.rig.dead_letters, "the dead letter")
        assert (dead_letter.value, bool(dead_letter.error)) == (value, True)

    def test_it_waits_for_a_server_that_is_down_at_start_or_goes_away(self, trial: InputTrial) -> None:
        if not trial.origin.port:
            pytest.skip("this origin has no server")
        trial.gate.shut()
        copy = trial.start()
        for _ in range(2):
            trial.add(20)
            trial.rig.wait(lambda: copy.report().error, "the node to say what it waits for")
            assert copy.report().state == "running", copy.report().error
            trial.gate.open()
            trial.require_all()
            trial.rig.wait(lambda: not copy.report().error, "the error to clear")
            trial.gate.shut()
        assert trial.rig.dead_letters() == []
        trial.require_no_leaks()

    def test_wrong_credentials_show_as_failing_and_lose_nothing(self, trial: InputTrial) -> None:
        if not (wrong := trial.origin.wrong_secrets(trial.gate.port)):
            pytest.skip("this node signs in nowhere")
        trial.add(10)
        copy = trial.start(wrong)
        trial.rig.wait(lambda: copy.report().state == "failing", "the node to fail")
        assert (trial.messages(), trial.rig.dead_letters()) == ([], [])
        trial.require_no_leaks(copy.report().error)
        assert copy.stop() == 0
        trial.start()
        trial.require_all()
