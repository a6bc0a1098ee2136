"""Starts verifications, on request and by their schedules, and records their results."""

import threading
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache

import structlog

from duto_controlplane.background import ControlLoop
from duto_controlplane.errors import Conflict, NotFound
from duto_controlplane.pipeline.compiled import Node
from duto_controlplane.store.database import record_audit
from duto_controlplane.store.events import Events
from duto_controlplane.store.pipelines import Pipeline, require_node
from duto_controlplane.store.verifications import LastVerification, TableResult, Verification, Verifications
from duto_controlplane.verifications.run import Environment, Run, VerifyOptions
from duto_i18n import join, tr
from duto_runtime.sdk.cron import Cron

log = structlog.get_logger()

MAX_RUNNING = 2
"""How many pipelines are verified at a time. Others wait for their turn."""
_STOP_SECONDS = 5.0
_TURN_SECONDS = 0.5

_cron = lru_cache(maxsize=1024)(Cron)


class VerificationService:
    def __init__(self, environment: Environment, results: Verifications, events: Events) -> None:
        self._env, self._results, self._events = environment, results, events
        self._guard = threading.Lock()
        self._turns = threading.Semaphore(MAX_RUNNING)
        self._runs: dict[str, Run] = {}
        """The verification of each pipeline that has one running, by pipeline id."""
        self._revision: int | None = None
        self._scheduled: list[tuple[Pipeline, Node]] = []
        self._waiting_since: dict[tuple[str, int], float] = {}
        """For each Output with a schedule, the time after which its next tick is due."""
        self.loop = ControlLoop("verifications", self._start_due)

    def start(self, name: str, options: VerifyOptions, actor: str | None) -> Run:
        """Starts a verification, or raises `Conflict` with the reason. A schedule has no actor."""
        pipeline = self._env.pipelines.get(name)
        if pipeline.version is None:
            raise Conflict(tr("{name} is not published. Publish it with: duto publish {name}", name=name))
        if options.node is not None:
            require_node(pipeline, options.node)
        with self._guard:
            if (running := self._runs.get(pipeline.id)) and not running.verification.finished_at:
                message = tr("{name} is being verified already. Wait for that to end", name=name)
                raise Conflict(message, code="verification_running", id=running.verification.id)
            verification = Verification(
                id=self._results.next_id(pipeline.id),
                repair=options.repair,
                started_by=actor,
                started_at=datetime.now(UTC),
                progress=tr("starting"),
            )
            run = Run(self._env, pipeline, options, verification)
            if not run.mirrors:
                reasons = (_refusal(id, reason) for id, reason in run.refusals.items())
                raise Conflict(join("; ", reasons), code="not_a_mirror")
            if actor:
                with self._env.store.write(quiet=True) as connection:
                    record_audit(connection, actor, "pipeline.verify", name, verification=verification.id)
            self._runs[pipeline.id] = run
        threading.Thread(target=self._execute, args=[run], name="verification", daemon=True).start()
        return run

    def get(self, name: str, id: int) -> Verification:
        pipeline = self._env.pipelines.get(name)
        if (run := self._runs.get(pipeline.id)) and run.verification.id == id:
            return run.verification
        if result := self._results.find(pipeline.id, id):
            return result
        message = tr("{name} has no verification {id}. One that a restart of Duto interrupts is lost", name=name, id=id)
        raise NotFound(message)

    def newest(self, name: str, before: int | None, limit: int) -> list[Verification]:
        """Returns the results, newest first, after the verification that is running, if there is one."""
        pipeline = self._env.pipelines.get(name)
        run = self._runs.get(pipeline.id) if before is None else None
        running = [run.verification] if run and not run.verification.finished_at else []
        return running + self._results.newest(pipeline.id, running[0].id if running else before, limit)

    def cancel(self, name: str, id: int) -> Verification:
        if (run := self._runs.get(self._env.pipelines.get(name).id)) and run.verification.id == id:
            run.cancelled.set()
            run.finished.wait(_STOP_SECONDS)
        return self.get(name, id)

    def stop(self) -> None:
        self.loop.stop(timeout=1)
        runs = list(self._runs.values())
        for run in runs:
            run.cancelled.set()
        for run in runs:
            run.finished.wait(_STOP_SECONDS)

    def _execute(self, run: Run) -> None:
        try:
            try:
                self._execute_in_turn(run)
            except Exception as error:
                log.exception("a verification failed", pipeline=run.pipeline.name)
                run.fail(tr("the verification failed with {error}. See Duto's log", error=type(error).__name__))
            result = run.result().model_copy(update={"finished_at": datetime.now(UTC)})
            try:
                self._record(run, result)
            except Exception:
                log.exception("a verification's result could not be stored", pipeline=run.pipeline.name)
            run.verification = result
        finally:
            with self._guard:
                if self._runs.get(run.pipeline.id) is run:
                    del self._runs[run.pipeline.id]
            run.finished.set()

    def _execute_in_turn(self, run: Run) -> None:
        while not self._turns.acquire(timeout=_TURN_SECONDS):
            if run.cancelled.is_set():
                run.fail(tr("the verification was stopped"))
                return
            waiting = tr("waiting for other pipelines' verifications")
            run.verification = run.verification.model_copy(update={"progress": waiting})
        try:
            run.execute()
        finally:
            self._turns.release()

    def _record(self, run: Run, result: Verification) -> None:
        totals = {}
        for output in result.outputs:
            if output.state == "refused":
                continue
            tables = [table for table in result.tables if table.node == output.node]
            error = output.reason or next(filter(None, (table.error for table in tables)), None)
            last = _totals(result, tables, complete=error is None)
            # One that was stopped says nothing new about the mirror.
            if not (error and run.cancelled.is_set()):
                totals[output.node] = last
                self._record_event(run.pipeline, output.node, last, error)
        self._results.add(run.pipeline.id, result, totals)

    def _record_event(self, pipeline: Pipeline, node: int, last: LastVerification, error: str | None) -> None:
        counts = {"missing": last.missing, "extra": last.extra, "different": last.different}
        if any(counts.values()):
            reason = tr(
                "verification {id} found rows that differ from the source: {missing:,} missing, {extra:,} extra and "
                "{different:,} different",
                id=last.id,
                missing=last.missing,
                extra=last.extra,
                different=last.different,
            )
            self._events.record(pipeline.id, node, "differences", reason, verification=last.id, **counts)
        if error:
            reason = tr("verification {id} could not finish: {error}", id=last.id, error=error)
            self._events.record(pipeline.id, node, "warning", reason, verification=last.id)

    def _start_due(self) -> bool:
        """Starts the scheduled verifications. Ticks that pass during one, or while Duto is down, become one."""
        if (revision := self._env.store.revision()) != self._revision:
            self._read_schedules()
            self._revision = revision
        # The one that has waited longest goes first, so that a frequent schedule cannot keep another from running.
        for pipeline, node in sorted(self._scheduled, key=lambda each: self._waiting_since[each[0].id, each[1].id]):
            assert node.verify is not None
            cron, now = _cron(node.verify.schedule or "", node.verify.timezone), time.time()
            if pipeline.id not in self._runs and cron.next(int(self._waiting_since[pipeline.id, node.id])) <= now:
                self._waiting_since[pipeline.id, node.id] = now
                options = VerifyOptions.model_validate({"node": node.id})
                self.loop.attempt(pipeline.name, self.start, pipeline.name, options, None)
        return True

    def _read_schedules(self) -> None:
        self._scheduled = [
            (pipeline, node)
            for pipeline in self._env.pipelines.all()
            for node in pipeline.published.nodes.values()
            if node.verify and node.verify.schedule
        ]
        latest = self._results.latest({pipeline.id for pipeline, _ in self._scheduled})
        waiting_since = {}
        for pipeline, node in self._scheduled:
            key = pipeline.id, node.id
            last = latest.get(pipeline.id, {}).get(node.id) if self._revision is None else None
            waiting_since[key] = self._waiting_since.get(key) or (last.time.timestamp() if last else time.time())
        self._waiting_since = waiting_since


def _refusal(node: int, reason: str) -> str:
    return tr("n{node} cannot be verified: {reason}", node=node, reason=reason)


def _totals(result: Verification, tables: Sequence[TableResult], *, complete: bool) -> LastVerification:
    return LastVerification(
        id=result.id,
        time=result.finished_at or result.started_at,
        ok=complete and not any(table.differences for table in tables),
        complete=complete,
        rows=sum(table.rows for table in tables),
        missing=sum(table.missing for table in tables),
        extra=sum(table.extra for table in tables),
        different=sum(table.different for table in tables),
    )
