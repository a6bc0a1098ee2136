"""A run's own process. Its orders, secrets included, are one line on a pipe; when that pipe ends, so does it."""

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

from duto_deploy.host.processes import describe_exit, kill_group


class Orders(TypedDict):
    document: dict[str, Any]
    request: dict[str, Any]
    root: str
    files: str
    secrets: dict[str, str]
    kafka: dict[str, str] | None
    guards: dict[str, Any]


class Child:
    def __init__(self, orders: Orders, environment: Mapping[str, str]) -> None:
        self.began = time.monotonic()
        self._stopped_for: str | None = None
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, orders["request"]["id"]],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,  # A driver may print a credential. What matters is in the run's record.
            env=environment,
            start_new_session=True,
        )
        assert self._process.stdin
        self._pipe = self._process.stdin
        with suppress(BrokenPipeError):
            self._pipe.write(json.dumps(orders).encode() + b"\n")
            self._pipe.flush()

    def ending(self) -> str | None:
        """None while it runs. Then why it ended, for a run that did not say so itself."""
        if (status := self._process.poll()) is None:
            return None
        with suppress(BrokenPipeError):
            self._pipe.close()
        return self._stopped_for or f"the run's process {describe_exit(status)}"

    def kill(self, reason: str) -> None:
        """Every commit of a run is atomic, so it needs no grace."""
        if self._process.poll() is None:
            self._stopped_for = reason
            kill_group(self._process.pid)
            self._process.wait()
        self.ending()


def _die_with_parent() -> None:
    while os.read(0, 1024):
        pass
    os.kill(os.getpid(), signal.SIGKILL)


def _obey(orders: Orders) -> None:
    from duto_controlplane.medallions.aborted_runs import close, never_began
    from duto_controlplane.medallions.hosting import looking_in
    from duto_medallion.base.errors import MedallionError
    from duto_medallion.model.project import Guards, prefix_of
    from duto_medallion.run.entry import Request, run_project
    from duto_medallion.state.context import Host
    from duto_medallion.state.runs import Runs
    from duto_medallion.warehouses.workspace import Workspace
    from duto_runtime.secrets.redaction import Redactor

    document, request = orders["document"], Request(**orders["request"])
    host = Host(
        root=Path(orders["root"]),
        files=Path(orders["files"]),
        confined=True,
        secrets=looking_in(orders["secrets"]),
        kafka=orders["kafka"],
        guards=Guards(**orders["guards"]),
    )
    try:
        run_project(document, host, request)
    except Exception as error:
        (redact := Redactor()).add(orders["secrets"].values())
        name, workspace = document["name"], document["workspace"]
        runs = Runs(Workspace(host.root, prefix_of(workspace)), name)
        about = {"version": request.version, "trigger": request.trigger, "retry_of": request.retry_of}
        cause = str(error) if isinstance(error, MedallionError) else f"{type(error).__name__}: {error}"
        close(runs, runs.find(request.id) or never_began(request.id, name, workspace, **about), redact(cause))


if __name__ == "__main__":
    given = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_die_with_parent, daemon=True).start()
    _obey(given)
