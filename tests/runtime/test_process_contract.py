"""Tests a copy that is started from a spec file, as any runner would start it, with no control plane."""

import json
import signal
import subprocess
import sys
import time

import pytest

from duto_runtime.sdk.spec import Target


@pytest.fixture
def rig(sample_rig):
    return sample_rig("input.counter")


def counted(rig):
    return [json.loads(message.value) for message in rig.read(rig.spec.targets[""].name)]


def wait_for_epochs(rig, count):
    rig.wait(lambda: len({message["epoch"] for message in counted(rig)}) == count, f"{count} epochs")


def test_a_checkpoint_moves_with_its_messages_and_a_replaced_copy_never_writes_again(rig):
    killed = rig.start()
    wait_for_epochs(rig, 1)
    killed.popen.kill()
    frozen = rig.start()
    wait_for_epochs(rig, 2)
    frozen.popen.send_signal(signal.SIGSTOP)
    last = rig.start()
    wait_for_epochs(rig, 3)
    frozen.popen.send_signal(signal.SIGCONT)
    assert frozen.popen.wait(60) == 3
    assert "a newer copy has taken this slot" in rig.log()

    reached = len(counted(rig))
    rig.wait(
        lambda: len(counted(rig)) > reached + 100 and last.report().state == "running", "the last copy to continue"
    )
    assert f'duto_messages_written_total{{node="2",pipeline="{rig.spec.pipeline}"}}' in last.page("/metrics")
    assert last.stop() == 0
    assert json.loads(rig.log().splitlines()[-1]).items() >= {"event": "stopped", "node": 2, "slot": 0}.items()

    messages = counted(rig)
    every = range(messages[-1]["n"] + 1)
    assert [message["n"] for message in messages] == [n for n in every if n % 100]
    assert [letter.offset for letter in rig.dead_letters()] == list(every[::100])
    epochs = [message["epoch"] for message in messages]
    assert epochs == sorted(epochs)


def test_a_new_generation_has_no_checkpoint(rig):
    first = rig.start()
    wait_for_epochs(rig, 1)
    first.popen.kill()
    rig.change(generation=2)
    rig.start()
    wait_for_epochs(rig, 2)
    assert [message["n"] for message in counted(rig)].count(1) == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda spec: {"format": 99}, "newer Duto"),
        (lambda spec: {"config": {"stray": 1}}, "config.stray"),
        (lambda spec: {"targets": {"": Target(spec.targets[""].name, "another id")}}, "replaced outside Duto"),
    ],
)
def test_a_copy_that_cannot_run_says_why_and_writes_nothing(rig, change, cause):
    rig.change(**change(rig.spec))
    copy = rig.start()
    rig.wait(lambda: copy.report().state == "failing", "the copy to fail")
    assert cause in copy.report().error
    assert counted(rig) == []


def test_a_copy_that_waits_for_a_better_spec_is_not_taken_for_hung(rig):
    rig.change(config={"stray": 1})
    copy, blocked = rig.start(), [0.0]
    rig.wait(lambda: copy.report().state == "failing", "the copy to fail")

    def has_beaten():
        blocked.append(copy.report().activity.blocked_seconds)
        return blocked[-1] < blocked[-2]

    assert rig.wait(has_beaten, "a sign of life")


def test_a_copy_does_not_load_rich_and_a_node_still_can():
    script = "import sys, duto_runtime.__main__; print('rich' in sys.modules); import rich.console"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_an_input_whose_checkpoints_were_deleted_stops_until_it_is_replayed(rig):
    first = rig.start()
    wait_for_epochs(rig, 1)
    assert first.stop() == 0
    sent, state = len(counted(rig)), f"{rig.spec.pipeline}-new-state"
    rig.create_topics({state: 1})
    rig.change(state_topic=state, epoch_base=int(time.time() + 1) << 30)
    copy = rig.start()
    rig.wait(lambda: copy.report().decision, "the copy to ask")
    assert "its checkpoints are gone" in copy.report().error
    assert (copy.stop(), len(counted(rig))) == (0, sent)
    rig.change(generation=2)
    rig.start()
    wait_for_epochs(rig, 2)


def test_each_message_that_an_input_cannot_send_is_a_dead_letter_of_its_own(sample_rig):
    rig = sample_rig("input.oversized")
    rig.start()
    rig.wait(lambda: rig.read(rig.spec.targets[""].name), "the message that fits")
    letters = rig.wait(rig.dead_letters, "the dead letters")
    assert sorted(letter.value[:1] for letter in letters) == [b"a", b"b"]
