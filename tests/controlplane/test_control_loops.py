"""Tests the control plane's background loops, on a real store with a fake runner and a fake Kafka."""

import threading
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace
from unittest.mock import MagicMock

import msgspec
import pytest
from structlog.testing import capture_logs

from duto_controlplane.background import ControlLoop
from duto_controlplane.config.settings import ServerSettings
from duto_controlplane.errors import ServiceUnavailable
from duto_controlplane.kafka.unread import UnreadSizes
from duto_controlplane.medallions.dispatch import Dispatcher
from duto_controlplane.monitor.sampling import Monitor
from duto_controlplane.reconciler import cluster, processes
from duto_controlplane.store.database import NotLeader, Store, sqlite_url
from duto_controlplane.store.events import Events
from duto_controlplane.store.locks import PipelineLocks
from duto_controlplane.store.medallions import Job, Medallions
from duto_controlplane.store.pipelines import Pipelines
from duto_controlplane.store.secrets import Secrets
from duto_deploy.runner import Replica
from duto_runtime.process.status import Status
from duto_runtime.sdk.spec import Report
from duto_runtime.secrets.redaction import Redactor
from tests.support.planning import SimulatedPipeline, append, http
from tests.support.waiting import wait_for


@pytest.fixture
def store(tmp_path):
    """A store with the published pipelines `bad` and `good`."""
    with closing(Store(sqlite_url(tmp_path / "duto.db"))) as store:
        Secrets(store, "key").put("warehouse", "hunter2", "ana")
        pipelines, compiled = Pipelines(store), SimulatedPipeline().publish(http(), append(3, 1))
        for name in ("bad", "good"):
            pipelines.save_draft(name, {}, [], None, "ana")
            about = {"actor": "ana", "action": "pipeline.publish", "note": "", "losses": [], "draft_suffixes": {}}
            pipelines.publish(pipelines.get(name), {}, compiled, **about)
        yield store


@contextmanager
def running(loop):
    with capture_logs() as logs:
        loop.start()
        try:
            yield logs
        finally:
            loop.stop()


def tracebacks(logs):
    return [(each["step"], type(each["exc_info"])) for each in logs if each.get("exc_info")]


def fails_for_bad(name_of, then):
    def step(*arguments):
        if name_of(*arguments) == "bad":
            raise ZeroDivisionError
        return then(*arguments)

    return step


def monitor(store, replicas):
    runner = MagicMock(scales=True, replicas=replicas)
    return Monitor(store, SimpleNamespace(unavailable=True), runner, MagicMock(copies=lambda ref: 1))


def test_a_step_that_raises_is_logged_once_with_its_traceback_and_the_next_still_runs():
    taken = []

    def iterate():
        return loop.attempt("divide", lambda: 1 / 0) & loop.attempt("count", taken.append, 1)

    with running(loop := ControlLoop("test", iterate)) as logs:
        wait_for(lambda: len(taken) > 3)
    assert tracebacks(logs) == [("divide", ZeroDivisionError)]
    assert (loop.failing("divide"), loop.failing("count")) == (True, False)


@pytest.mark.parametrize(
    ("error", "continues"), [(ServiceUnavailable("Kafka is unavailable"), True), (NotLeader("replaced"), False)]
)
def test_an_outage_needs_no_traceback_and_a_former_leader_takes_no_further_step(error, continues):
    taken = []

    def iterate():
        return loop.attempt("ask", MagicMock(side_effect=error)) & loop.attempt("count", taken.append, 1)

    with running(loop := ControlLoop("test", iterate)) as logs:
        loop.wake_and_wait(30)
    assert ([each["error"] for each in logs], tracebacks(logs), bool(taken)) == ([str(error)], [], continues)


def test_retention_continues_when_earlier_steps_and_another_pipeline_s_retention_raise(store, monkeypatch):
    trimmed = []
    monkeypatch.setattr(cluster, "trim_interval", lambda pipeline: 0)
    monkeypatch.setattr(cluster.TopicReconciler, "reconcile", MagicMock(side_effect=KeyError))
    trim = fails_for_bad(lambda _, pipeline, *__: pipeline.name, lambda _, pipeline, *__: trimmed.append(pipeline.name))
    monkeypatch.setattr(cluster.Trimmer, "trim", trim)
    monkeypatch.setattr(cluster.GroupKeepAlive, "step", keepalive := MagicMock())
    parts = MagicMock(), MagicMock(ended=[]), PipelineLocks(), UnreadSizes(), MagicMock()
    with running(cluster.KafkaReconciler(store, MagicMock(unavailable=False), 1, *parts).loop) as logs:
        wait_for(lambda: trimmed and keepalive.called)
    assert {("reconcile topics", KeyError), ("trim bad", ZeroDivisionError)} <= set(tracebacks(logs))
    assert set(trimmed) == {"good"}


def test_other_pipelines_run_when_one_s_workloads_cannot_be_built_and_it_joins_them_later(store, monkeypatch):
    def applied():
        return runner.apply.called and {each.ref.pipeline for each in runner.apply.call_args.args[0]}

    runner, build_spec = MagicMock(scales=True, live=dict), processes.build_spec
    monkeypatch.setattr(processes, "build_spec", fails_for_bad(lambda pipeline, *_: pipeline.name, build_spec))
    reconciler = processes.ProcessReconciler(store, Secrets(store, "key"), SimpleNamespace(settings={}), runner)
    with running(reconciler.loop) as logs:
        assert wait_for(applied) == {"good"}
        monkeypatch.setattr(processes, "build_spec", build_spec)
        wait_for(lambda: applied() == {"bad", "good"})
    assert tracebacks(logs) == [("bad n1", ZeroDivisionError), ("bad n3", ZeroDivisionError)]


def test_other_pipelines_are_watched_when_one_cannot_be_sampled(store):
    watcher = monitor(store, fails_for_bad(lambda ref: ref.pipeline, lambda ref: []))
    with running(watcher.loop) as logs:
        wait_for(lambda: watcher.observations(Pipelines(store).get("good"), 3).last)
    assert tracebacks(logs) == [("sample bad n1", ZeroDivisionError), ("sample bad n3", ZeroDivisionError)]


def test_a_run_that_cannot_be_started_leaves_its_place_to_the_next(store, tmp_path, monkeypatch):
    projects, started = Medallions(store), threading.Event()
    for id, name in enumerate(("bad", "good")):
        job = Job(id=str(id), project=name, workspace=name, version=1, trigger="manual", due=0, retries=0)
        projects.enqueue(job, "ana")
    monkeypatch.setattr(Dispatcher, "_start", fails_for_bad(lambda _, job: job.project, lambda *_: started.set()))
    settings = ServerSettings(home=tmp_path, medallion_runs=1)
    with running(Dispatcher(store, Secrets(store, "key"), {}, {}, settings).loop) as logs:
        wait_for(started.is_set)
    assert tracebacks(logs) == [("start a run of bad", ZeroDivisionError)]


def test_each_warning_of_a_node_is_one_event_across_its_copies_and_restarts_of_the_control_plane(store):
    good = Pipelines(store).get("good")
    spec = processes.build_spec(good, good.published.nodes[3], {})
    copies = [Status(spec, Redactor()) for _ in range(2)]

    def replicas(ref):
        reports = [msgspec.json.decode(each.page("/status")[2], type=Report) for each in copies]
        return [Replica(slot, 1, 0, report) for slot, report in enumerate(reports) if ref == ("good", 3)]

    def recorded_events():
        watcher = monitor(store, replicas)
        with running(watcher.loop):
            watcher.loop.wake_and_wait(30)
        return [(each.node, each.kind, each.reason) for each in Events(store).newest(good.id, None, None, 100)][::-1]

    for copy in copies:
        copy.warn("the broker lost 500 messages")
    copies[1].warn("the destination was restored")
    expected = [(3, "warning", "the broker lost 500 messages"), (3, "warning", "the destination was restored")]
    assert recorded_events() == recorded_events() == expected

    recorded = time.time()
    wait_for(lambda: time.time() > recorded)
    copies[:] = [Status(spec, Redactor())]
    copies[0].warn("the destination was restored")
    assert recorded_events() == [*expected, expected[1]]
