"""Tests when a copy stops itself, so that it is replaced."""

import threading

import pytest

from duto_runtime import sandbox
from duto_runtime.process import memory_watchdog
from duto_runtime.process.metrics import Meter
from duto_runtime.sdk.spec import EXIT_OUT_OF_MEMORY
from tests.support.waiting import wait_for


@pytest.fixture
def stopping(monkeypatch):
    monkeypatch.setattr(memory_watchdog, "_POLL_SECONDS", 0.01)
    yield (event := threading.Event())
    event.set()


def test_a_copy_that_stays_above_its_limit_drains_and_says_why(stopping):
    watchdog = memory_watchdog.MemoryWatchdog(2**20, meter := Meter(), stopping, stopping.set)
    watchdog.start(sandboxed=False)
    wait_for(stopping.is_set)
    assert watchdog.exit_status == EXIT_OUT_OF_MEMORY
    assert meter.activity().memory_bytes > 2**20


@pytest.mark.skipif(not sandbox.abi(), reason="The sandbox needs Linux with Landlock")
def test_a_sandboxed_copy_restarts_when_the_resolvers_settings_are_replaced(stopping, tmp_path, monkeypatch):
    (settings := tmp_path / "resolv.conf").touch()
    monkeypatch.setattr(sandbox, "NAME_SERVICE", [settings])
    watchdog = memory_watchdog.MemoryWatchdog(None, meter := Meter(), stopping, stopping.set)
    watchdog.start(sandboxed=True)
    wait_for(lambda: meter.memory_bytes)
    assert not stopping.is_set()
    (new := tmp_path / "new").touch()
    new.replace(settings)
    wait_for(stopping.is_set)
    assert watchdog.exit_status == 0
