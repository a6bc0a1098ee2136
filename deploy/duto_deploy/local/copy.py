"""Manages one process of a node, from its start to the removal of its files."""

import shutil
import socket
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from secrets import token_hex

import msgspec
import psutil

from duto_deploy.host.ports import LOOPBACK
from duto_deploy.host.processes import kill_group
from duto_deploy.local.liveness import LivenessProbe
from duto_deploy.local.logs import Logs
from duto_deploy.local.secrets import SecretFolders
from duto_deploy.runner import Workload
from duto_i18n import tr
from duto_runtime.sdk.spec import STATUS_TOKEN_VARIABLE, Report, Spec

SILENCE_SECONDS = 20.0
"""How long a copy that has stopped answering keeps its last report."""


@dataclass(frozen=True)
class Host:
    """The settings and resources that all copies of one runner share."""

    command: Sequence[str]
    environment: Mapping[str, str]
    scratch: Path
    secrets: SecretFolders
    logs: Logs
    drain_seconds: float
    hangs: deque[tuple[Spec, int, str]] = field(default_factory=lambda: deque(maxlen=10_000))


class Copy:
    def __init__(self, host: Host, workload: Workload, slot: int, listener: socket.socket | None) -> None:
        self.workload = workload
        self.started = time.monotonic()
        self._drain_seconds = host.drain_seconds
        self._kill_at: float | None = None
        self.hang: str | None = None
        """Why it was killed as hung, if it was."""
        self._report: Report | None = None
        self._silent_since: float | None = None
        with ExitStack() as files, socket.create_server((LOOPBACK, 0)) as status, host.logs.open(workload.ref) as log:
            self.status_port: int = status.getsockname()[1]
            self.status_token = token_hex(16)
            secrets = host.secrets.create(workload.secrets)
            files.callback(shutil.rmtree, secrets, ignore_errors=True)
            folder = _create_folder(host, workload, slot, files)
            sockets = {"--status-fd": status.fileno()} | ({"--listen-fd": listener.fileno()} if listener else {})
            options = {"--spec": folder / "spec.json", "--secrets": secrets, "--slot": slot} | sockets
            self.process = subprocess.Popen(
                [*host.command, *(str(word) for option in options.items() for word in option), "--lifeline"],
                cwd=folder / "work",
                env={**host.environment, "TMPDIR": str(folder / "tmp"), STATUS_TOKEN_VARIABLE: self.status_token},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=list(sockets.values()),
                start_new_session=True,
            )
            self.probe = LivenessProbe(self.status_port, workload.spec.hung_after)
            files.callback(self.probe.close)
            self._files = files.pop_all()

    @property
    def draining(self) -> bool:
        return self._kill_at is not None

    def drain(self) -> None:
        """Asks the copy to stop, on the first call. A call after its time is up kills it."""
        if self._kill_at is None:
            self._kill_at = time.monotonic() + self._drain_seconds
            self.process.terminate()
        elif time.monotonic() > self._kill_at:
            self.kill()

    def kill(self) -> None:
        """Kills the copy and its descendants.

        A function runs in its own session, and would not notice if it is stuck.
        """
        if self.process.poll() is not None:
            return
        descendants = []
        with suppress(psutil.Error):
            descendants = psutil.Process(self.process.pid).children(recursive=True)
        self.process.kill()
        for descendant in descendants:
            kill_group(descendant.pid)
            with suppress(psutil.Error):
                descendant.kill()

    def clean_up(self) -> None:
        """Removes what the copy leaves behind. Call it once the process has exited."""
        assert self.process.stdin
        kill_group(self.process.pid)
        self.process.stdin.close()
        self._files.close()

    def report(self, answer: Report | None) -> Report:
        """Returns the copy's report, given what it has just answered, if anything."""
        if answer:
            self._report, self._silent_since = answer, None
            self.probe.has_answered = True
        if answer or not self._report:
            return answer or Report("starting")
        since = self._silent_since = self._silent_since or time.monotonic()
        if time.monotonic() - since > SILENCE_SECONDS:
            return Report("failing", error=tr("Process {pid} has stopped answering.", pid=self.process.pid))
        return self._report


def _create_folder(host: Host, workload: Workload, slot: int, files: ExitStack) -> Path:
    prefix = f"n{workload.spec.node}-{slot}-"
    scratch = tempfile.TemporaryDirectory(prefix=prefix, dir=host.scratch, ignore_cleanup_errors=True)
    folder = Path(files.enter_context(scratch))
    (folder / "work").mkdir()
    (folder / "tmp").mkdir()
    (folder / "spec.json").write_bytes(msgspec.json.encode(workload.spec))
    return folder
