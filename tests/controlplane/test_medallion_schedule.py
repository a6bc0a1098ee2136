"""Checks when scheduled runs and retries are due, and which of them may start."""

import time

import pytest
from msgspec.structs import replace

from duto_controlplane.medallions.schedule import due_tick, next_tick, retry_job, startable_jobs
from duto_controlplane.store.database import Store, sqlite_url
from duto_controlplane.store.medallions import Job, Medallions, VersionSummary

HOURLY = VersionSummary(
    workspace="a", tables=[], secrets=[], topics=[], warehouse=None, schedule="0 * * * *", timezone="UTC", retries=8
)


@pytest.fixture(params=["sqlite", "postgresql"])
def projects(request, tmp_path):
    store = Store(sqlite_url(tmp_path / "db") if request.param == "sqlite" else request.getfixturevalue("database"))
    yield Medallions(store)
    store.close()


def job(id, project, workspace, **more):
    return Job(**{"id": id, "project": project, "workspace": workspace, "version": 1, "trigger": "", "due": 0} | more)


def test_a_tick_runs_once_and_missed_ones_become_one_run(projects):
    projects.save_draft("p", {}, None, "ana")
    projects.publish(projects.get("p"), {}, HOURLY, actor="ana", action="publish", note="")
    project = projects.get("p")
    first = next_tick(project)
    assert first % 3600 == 0
    assert first > time.time() - 60
    assert due_tick(project, [], first - 0.5) is None

    for _ in range(2):  # A second server would try again, with what it read before.
        projects.tick(project, *due_tick(project, [], first))
    [queued] = projects.jobs()
    assert due_tick(projects.get("p"), [], first + 3599) is None
    assert due_tick(projects.get("p"), [queued], first + 4 * 3600) is None

    projects.publish(projects.get("p"), {}, HOURLY, actor="ana", action="publish", note="")
    assert next_tick(projects.get("p")) == first + 3600
    assert due_tick(projects.get("p"), [replace(queued, stage="alerting")], first + 4 * 3600 + 5)[0] == first + 4 * 3600
    projects.delete(projects.get("p"), "ana")
    assert projects.jobs() == []


def test_retries_back_off_and_end():
    failed, delays = job("1", "p", "a", retries=8), []
    while retry := retry_job(failed, 10, 0):
        assert retry.retry_of == failed.id
        failed, delays = retry, [*delays, retry.due]
    assert delays == [10, 20, 40, 80, 160, 320, 600, 600]


def test_runs_are_bounded_and_run_one_at_a_time_in_a_workspace():
    jobs = [
        job("1", "p", "a-b", stage="started"),
        job("2", "q", "a_b"),
        job("3", "r", "c", due=99),
        job("4", "s", "d"),
        job("5", "s", "d"),
        job("6", "t", "e"),
    ]
    assert [[each.id for each in startable_jobs(jobs, max_running, 1)] for max_running in (1, 2, 9)] == [
        [],
        ["4"],
        ["4", "6"],
    ]
    assert [each.id for each in startable_jobs([jobs[2], job("7", "r", "c")], 9, 1)] == ["3"]
