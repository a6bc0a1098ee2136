"""Keeps one copy running in each slot, and replaces it when the workload changes or when it crashes or hangs."""

import time

from duto_deploy.host.processes import exit_message
from duto_deploy.local.copy import Copy, Host
from duto_deploy.local.endpoint import Endpoint
from duto_deploy.runner import NodeRef, Workload
from duto_i18n import join, tr
from duto_runtime.sdk.spec import EXIT_OUT_OF_MEMORY, Report

FIRST_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 30.0
MEMORY_BACKOFF_SECONDS = 2.0
"""The longest backoff for a copy that stopped for memory. It had committed its work, so the next one gets further."""
STABLE_SECONDS = 60.0
"""A copy that stayed up this long is restarted at once, however often it crashed before."""


class Slot:
    def __init__(self, host: Host, ref: NodeRef, number: int) -> None:
        self.copy: Copy | None = None
        self.restarts = 0
        self.out_of_memory = False
        self._host = host
        self._ref = ref
        self._number = number
        self._wanted: Workload | None = None
        self._backoff = 0.0
        self._start_at = 0.0
        self._error: str | None = None

    @property
    def wanted(self) -> bool:
        return self._wanted is not None

    def serving(self) -> Copy | None:
        """Returns its copy, if that is running and is not being replaced."""
        copy = self.copy
        return copy if copy and not copy.draining and not copy.hang and copy.process.poll() is None else None

    def pid(self) -> int | None:
        return self.copy.process.pid if self.copy and self.copy.process.poll() is None else None

    def idle_report(self) -> Report:
        """Returns the report of a slot that is not serving."""
        if self.copy and self.copy.hang:
            return Report("failing", error=self.copy.hang)
        if self.copy and not self.copy.draining and (status := self.copy.process.poll()) is not None:
            return Report("failing", error=_exit_message(status))
        return Report("failing", error=self._error) if self._error else Report("starting")

    def step(self, wanted: Workload | None, endpoint: Endpoint) -> None:
        """Drains, reaps, probes or starts the slot's copy, whichever is needed. It never waits."""
        changed = not _has_same_settings(wanted, self._wanted)
        self._wanted = wanted
        if self.copy and (changed or self.copy.draining):
            self.copy.drain()
        if changed:
            self._backoff, self._start_at, self._error = 0.0, 0.0, None
        if self.copy and (status := self.copy.process.poll()) is not None:
            self._reap(self.copy, status)
        if self.copy and not self.copy.draining:
            self._kill_if_hung(self.copy)
        if wanted and not self.copy and time.monotonic() >= self._start_at:
            self._start(wanted, endpoint)

    def _kill_if_hung(self, copy: Copy) -> None:
        """Kills a hung copy, since it cannot drain. What it had not committed is read again."""
        if not copy.hang and (cause := copy.probe.why_hung()):
            copy.hang = tr("The process was killed as hung: {cause}", cause=cause)
            copy.kill()
            self._host.hangs.append((copy.workload.spec, self._number, copy.hang))

    def _start(self, workload: Workload, endpoint: Endpoint) -> None:
        if endpoint.error:
            if endpoint.error != self._error:
                self._log("error", endpoint.error)
            self._error = endpoint.error
            return
        self._log("info", "Starting a process")  # verbatim
        try:
            self.copy = Copy(self._host, workload, self._number, endpoint.listener)
        except (OSError, ValueError) as error:
            self._fail(tr("The process could not start: {error}", error=error))
        else:
            self._error = None

    def _reap(self, copy: Copy, status: int) -> None:
        """Cleans up after a copy that has exited, and schedules a restart unless it was asked to stop."""
        copy.clean_up()
        self.copy = None
        ending = copy.hang or _exit_message(status)
        if copy.draining:
            self._log("warning" if status else "info", ending, pid=copy.process.pid)
            return
        uptime = time.monotonic() - copy.started
        self.out_of_memory = status == EXIT_OUT_OF_MEMORY
        if uptime >= STABLE_SECONDS:
            self._backoff = 0.0
        elif self.out_of_memory:
            self._backoff = min(self._backoff, MEMORY_BACKOFF_SECONDS)
        self.restarts += 1
        cause = self._last_error(time.time() - uptime) if status > 0 else None
        self._fail(join(": ", [ending, cause]) if cause else ending, pid=copy.process.pid)

    def _fail(self, error: str, **fields: object) -> None:
        self._log("warning", error, retry_in=self._backoff, **fields)
        self._error = error
        self._start_at = time.monotonic() + self._backoff
        self._backoff = min(2 * self._backoff or FIRST_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS)

    def _last_error(self, since: float) -> str | None:
        """Returns the last error that this slot logged.

        Failing that, any slot's: plain text has only a guessed slot.
        """
        records = self._host.logs.tail(self._ref, 50, after=since - 0.1)
        errors = [record for record in reversed(records) if record["level"] in ("error", "critical")]
        if not errors:
            return None
        record = next((record for record in errors if record["slot"] == self._number), errors[0])
        return ": ".join(str(record[field]) for field in ("event", "error") if record.get(field))[:500]

    def _log(self, level: str, event: str, **fields: object) -> None:
        self._host.logs.write(self._ref, self._number, level, event, **fields)


def _exit_message(status: int) -> str:
    if status == EXIT_OUT_OF_MEMORY:
        return tr("The process passed its memory limit")
    return exit_message(tr("The process"), status)


def _has_same_settings(one: Workload | None, other: Workload | None) -> bool:
    if one is None or other is None:
        return one is other
    return one.spec == other.spec and one.secrets == other.secrets
