"""Tests how stalls, backlogs and totals are worked out from samples."""

import pytest

from duto_controlplane.monitor.health import Backlog, Stall, assess, bottleneck, compacted
from duto_controlplane.monitor.samples import Sample, Totals
from duto_deploy.runner import Replica
from duto_runtime.sdk.spec import Activity, Report


def after(seconds, fields, stalled_after=60):
    history = []
    for time in range(0, seconds + 1, 2):
        history = compacted([*history, Sample(**{"time": time, "copies": 1, "ready": 1} | fields(time))])
    assert len(history) < 40
    return assess(history, stalled_after)


def test_a_stall_is_dated_from_the_last_progress_and_keeps_its_last_error_however_long_it_is():
    def fields(time):
        return {"lag": 5, "read": min(time, 100), "error": "refused" if time == 120 else None}

    assert after(158, fields).stall is None
    assert after(4000, fields, stalled_after=3600).stall == Stall(3900, "refused")


@pytest.mark.parametrize(
    "fields",
    [{"lag": 0}, {"lag": None}, {"lag": 5, "staged": 5}, {"lag": 5, "waiting": True}, {"lag": 5, "copies": 0}],
    ids=["idle", "Kafka unavailable", "a file fills", "a window is open", "held"],
)
def test_waiting_on_purpose_is_no_stall(fields):
    found = after(600, lambda time: fields)
    assert (found.stall, found.backlog) == (None, None)


def test_a_flush_that_fails_hangs_or_keeps_crashing_is_a_stall():
    assert after(600, lambda time: {"lag": 5, "staged": 5, "error": "disk full"}).stall.error == "disk full"
    assert after(600, lambda time: {"lag": 5, "staged": 5, "blocked_seconds": max(0, time - 500)}).stall.seconds == 96
    assert after(600, lambda time: {"lag": 5, "staged": 5, "restarts": time // 200}).stall.seconds == 200


def test_the_bottleneck_is_the_last_to_catch_up():
    quick = after(40, lambda time: {"lag": 10_000 - 200 * time, "read": 200 * time})
    slow = after(40, lambda time: {"lag": 1000 - 5 * time, "read": 20 * time})
    losing = after(40, lambda time: {"lag": 500 + time, "read": 20 * time})
    keeping_up = after(40, lambda time: {"lag": 900, "read": 1000 * time})
    stalled = after(60, lambda time: {"lag": 1})
    assert [each.backlog for each in (quick, slow, losing)] == [
        Backlog(2000, 10),
        Backlog(800, 160),
        Backlog(540, None),
    ]
    nodes = [keeping_up, quick, slow, losing, stalled]
    assert [bottleneck(dict(enumerate(nodes[:count]))) for count in range(1, 6)] == [None, 1, 2, 3, 4]


def test_totals_never_fall_as_copies_restart_and_leave():
    def copy(slot, started, read, restarts=0):
        return Replica(slot, 1, restarts, Report("running", activity=Activity(started=started, read=read)))

    totals, silent = Totals(), Replica(0, 1, 0, Report("starting"))
    polls = [[copy(0, 1, 10), copy(1, 1, 5)], [silent], [copy(0, 1, 12)], [copy(0, 2, 3, restarts=1), copy(1, 3, 1)]]
    samples = [totals.sample(0, 2, replicas) for replicas in polls]
    assert [(each.read, each.restarts, each.ready) for each in samples] == [
        (15, 0, 2),
        (15, 0, 0),
        (17, 0, 1),
        (21, 1, 2),
    ]
