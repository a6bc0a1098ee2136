"""Defines the tests that every Transform must pass."""

import signal
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest
from msgspec.json import decode, encode
from msgspec.structs import replace

from duto_runtime.sdk.message import Message
from duto_runtime.sdk.nodetype import Workshop
from duto_runtime.testing.rig import Process, Rig

ROUTE = "aside"
_KEYS = 7


@dataclass(frozen=True, kw_only=True)
class Specimen:
    """Describes a Transform that is set up for the conformance suite.

    It has the route `aside`, and passes each message on unchanged unless the value is one of these:

    - `drop`: it returns nothing;
    - `twice`: it returns the message twice;
    - `aside`: it sends the message to that route;
    - `reject`: it rejects the message, with an error that quotes every secret that it has.
    """

    type: str
    config: dict[str, Any]
    secrets: Mapping[str, str] = field(default_factory=dict)
    workshop: Workshop | None = None
    """The resources for the build, if the type has one."""
    stateful: bool = False
    """Whether it needs a changelog."""
    repeats: bool = False
    """Whether a crash may make a result arrive twice."""
    json: bool = False
    """Whether it takes only JSON objects. Each value then comes as text, in the field `value` of an object."""
    routes_deletes: bool = False
    """Whether it sends a message with a null value to its route too."""


class TransformTrial:
    """Runs one Transform for a test, with its topics."""

    def __init__(self, rig: Rig, specimen: Specimen) -> None:
        self.rig = rig
        self.specimen = specimen
        self.sent = 0

    def start(self, slot: int = 0, crash: str | None = None) -> Process:
        if self.specimen.stateful:
            self.rig.keep_state()
        return self.rig.start(self.specimen.secrets, slot=slot, crash=crash)

    def send(self, count: int) -> None:
        self.put(Message(b"%d" % (n % _KEYS), b"%d" % n) for n in range(self.sent, self.sent + count))
        self.sent += count

    def put(self, messages: Iterable[Message]) -> None:
        self.rig.send(replace(message, value=self.wrapped(message.value)) for message in messages)

    def wrapped(self, value: bytes | None) -> bytes | None:
        """Returns a value as the Transform gets it."""
        return encode({"value": value.decode("latin-1")}) if self.specimen.json and value is not None else value

    def _unwrapped(self, value: bytes | None) -> bytes | None:
        return decode(value)["value"].encode("latin-1") if self.specimen.json and value is not None else value

    def results(self, route: str = "") -> list[Message]:
        self.rig.wait_committed()
        self.rig.wait_decided(self.rig.spec.targets[route].name)
        messages = self.rig.read(self.rig.spec.targets[route].name)
        return [replace(message, value=self._unwrapped(message.value)) for message in messages]

    def require_all(self) -> None:
        """Checks that each message that was sent has one result, in its key's order."""
        results = self.results()
        for key in range(_KEYS):
            arrived = [int(result.value or b"") for result in results if result.key == b"%d" % key]
            assert (list(dict.fromkeys(arrived)) if self.specimen.repeats else arrived) == list(
                range(key, self.sent, _KEYS)
            )


class TransformConformance:
    """The suite for a Transform.

    Subclass it as `Test…`, and provide two fixtures: `specimen`, and the `bootstrap_servers` of a real Kafka.
    """

    @pytest.fixture
    def trial(self, tmp_path: Path, bootstrap_servers: str, specimen: Specimen) -> Iterator[TransformTrial]:
        (folder := tmp_path / "conformance").mkdir()
        with closing(Rig(folder, bootstrap_servers, specimen.type, [ROUTE])) as rig:
            rig.change(config=specimen.config)
            if specimen.workshop:
                rig.build(specimen.workshop)
            yield TransformTrial(rig, specimen)

    def test_messages_pass_byte_for_byte_and_a_rejected_one_costs_only_itself(self, trial: TransformTrial) -> None:
        whole = [
            Message(b"text", "ação 日本語 😀".encode(), [("a", b"1"), ("none", None), ("a", b"\xff"), ("empty", b"")]),
            Message(b"\x00\xff", b"\x00\xff\xfe\n\x80"),
            Message(b"null", None),
            Message(b"", b""),
            Message(None, b"keyless"),
            Message(b"large", b"x" * 900_000),
        ]
        drop, twice, aside, reject = (Message(b"text", value) for value in (b"drop", b"twice", b"aside", b"reject"))
        trial.put([drop, reject, twice, aside, *whole])
        trial.start()

        def contents(messages: list[Message]) -> list[str]:
            return sorted(repr((message.key, message.value, message.headers or [])) for message in messages)

        assert contents(trial.results()) == contents([twice, twice, *whole])
        deletes = [message for message in whole if message.value is None and trial.specimen.routes_deletes]
        assert contents(trial.results(ROUTE)) == contents([aside, *deletes])
        (dead_letter,) = trial.rig.wait(trial.rig.dead_letters, "the dead letter")
        assert (dead_letter.key, dead_letter.value, bool(dead_letter.error)) == (
            b"text",
            trial.wrapped(b"reject"),
            True,
        )
        trial.rig.require_no_leaks(trial.specimen.secrets.values())

    def test_each_key_keeps_its_order_through_kills_and_changes_of_copies(self, trial: TransformTrial) -> None:
        for point in ("uncommitted", "committed"):
            trial.send(100)
            copy = trial.start(crash=point)
            assert trial.rig.wait(copy.popen.poll, "the copy to die") == -signal.SIGKILL
        first, second = trial.start(), trial.start(slot=1)

        def both_run() -> bool:
            trial.send(20)
            return first.report().state == second.report().state == "running"

        trial.rig.wait(both_run, "both copies to run")
        trial.send(100)
        assert second.stop() == 0
        trial.send(100)
        trial.require_all()

    def test_halt_stops_at_the_rejected_message_and_a_new_group_suffix_starts_over(self, trial: TransformTrial) -> None:
        trial.put(Message(b"key", value) for value in (b"before", b"reject", b"after"))
        trial.rig.change(on_error="halt")
        copy = trial.start()
        trial.rig.wait(lambda: "halted" in (copy.report().error or ""), "the node to halt")
        assert (copy.report().state, trial.rig.dead_letters()) == ("failing", [])
        assert copy.stop() == 0
        trial.rig.change(on_error="dead_letter", generation=2, reload=True, group=f"{trial.rig.spec.pipeline}-v2")
        trial.start()
        assert [result.value for result in trial.results()] == [b"before", b"before", b"after"]
