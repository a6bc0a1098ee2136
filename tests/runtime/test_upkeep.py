"""When a copy has itself replaced."""

import threading

import pytest

from duto_runtime import sandbox
from duto_runtime.process import memory_watchdog as upkeep
from duto_runtime.process.metrics import Meter
from duto_runtime.sdk.spec import EXIT_OUT_OF_MEMORY
from tests.support.waiting import wait_for


@pytest.fixture
def stopping(monkeypatch):
    monkeypatch.setattr(upkeep, "_LOOK_SECONDS", 0.01)
    yield (event := threading.Event())
    event.set()


def test_a_copy_that_stays_above_its_limit_drains_and_says_why(stopping):
    watcher = upkeep.Upkeep(2**20, meter := Meter(), stopping, stopping.set)
    watcher.start(sandboxed=False)
    wait_for(stopping.is_set)
    assert watcher.exit_status == EXIT_OUT_OF_MEMORY
    assert meter.activity().memory_bytes > 2**20


@pytest.mark.skipif(not sandbox.abi(), reason="The sandbox needs Linux with Landlock")
def test_a_sandboxed_copy_restarts_when_the_resolvers_settings_are_replaced(stopping, tmp_path, monkeypatch):
    (settings := tmp_path / "resolv.conf").touch()
    monkeypatch.setattr(sandbox, "NAME_SERVICE", [settings])
    watcher = upkeep.Upkeep(None, meter := Meter(), stopping, stopping.set)
    watcher.start(sandboxed=True)
    wait_for(lambda: meter.memory_bytes)
    assert not stopping.is_set()
    (new := tmp_path / "new").touch()
    new.replace(settings)
    wait_for(stopping.is_set)
    assert watcher.exit_status == 0
