"""Runs a project in a process of its own, for the server.

The server writes the run's spec, secrets included, as one line to the process's standard input. The process kills
itself when that pipe closes, so it never outlives the server.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypedDict

from duto_deploy.host.processes import exit_message, kill_group
from duto_i18n import tr


class RunSpec(TypedDict):
    """Everything that a run's process needs, as JSON."""

    document: dict[str, Any]
    request: dict[str, Any]
    root: str
    files: str
    secrets: dict[str, str]
    kafka: dict[str, str] | None
    guards: dict[str, Any]


class RunProcess:
    """Starts a run's process, and watches it from the server."""

    def __init__(self, spec: RunSpec, environment: Mapping[str, str]) -> None:
        self.started_at = time.monotonic()
        self._kill_reason: str | None = None
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, spec["request"]["id"]],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,  # A driver may print a credential. What matters is in the run's record.
            env=environment,
            start_new_session=True,
        )
        assert self._process.stdin
        self._pipe = self._process.stdin
        with suppress(BrokenPipeError):
            self._pipe.write(json.dumps(spec).encode() + b"\n")
            self._pipe.flush()

    def poll(self) -> str | None:
        """Returns None while the process runs, and then why it ended, for a run that did not record that itself."""
        if (status := self._process.poll()) is None:
            return None
        with suppress(BrokenPipeError):
            self._pipe.close()
        return self._kill_reason or exit_message(tr("the run's process"), status)

    def kill(self, reason: str) -> None:
        """Kills the process at once. Every commit of a run is atomic, so it needs no grace period."""
        if self._process.poll() is None:
            self._kill_reason = reason
            kill_group(self._process.pid)
            self._process.wait()
        self.poll()


def _die_with_parent() -> None:
    while os.read(0, 1024):
        pass
    os.kill(os.getpid(), signal.SIGKILL)


def _run(spec: RunSpec) -> None:
    from duto_controlplane.medallions.aborted_runs import fail_run, unstarted_run
    from duto_controlplane.medallions.hosting import secret_lookup
    from duto_medallion.base.errors import MedallionError
    from duto_medallion.model.project import Guards, prefix_of
    from duto_medallion.run.project_run import RunOptions, run_project
    from duto_medallion.state.context import Host
    from duto_medallion.state.runs import RunStore
    from duto_medallion.warehouses.workspace import Workspace
    from duto_runtime.secrets.redaction import Redactor

    document, request = spec["document"], RunOptions(**spec["request"])
    host = Host(
        root=Path(spec["root"]),
        files=Path(spec["files"]),
        confined=True,
        secrets=secret_lookup(spec["secrets"]),
        kafka=spec["kafka"],
        guards=Guards(**spec["guards"]),
    )
    try:
        run_project(document, host, request)
    except Exception as error:
        redact = Redactor()
        redact.add(spec["secrets"].values())
        name, workspace = document["name"], document["workspace"]
        runs = RunStore(Workspace(host.root, prefix_of(workspace)), name)
        fields = {"version": request.version, "trigger": request.trigger, "retry_of": request.retry_of}
        cause = str(error) if isinstance(error, MedallionError) else f"{type(error).__name__}: {error}"
        fail_run(runs, runs.find(request.id) or unstarted_run(request.id, name, workspace, **fields), redact(cause))


if __name__ == "__main__":
    run_spec = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_die_with_parent, daemon=True).start()
    _run(run_spec)
