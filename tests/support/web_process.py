"""A program that serves HTTP on loopback for the length of a block."""

import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import httpx

from duto_deploy.host.parent_watchdog import ParentWatchdog
from duto_deploy.host.processes import child_environment

START_SECONDS = 240


class WebProcess:
    """Runs a web server. Its folder is removed and its process is killed, even if this process dies."""

    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self.folder = folder
        self._stack = stack
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        self._lifeline = ParentWatchdog(signal.SIGKILL, child_environment(), remove=folder)
        stack.callback(self._lifeline.close)

    @classmethod
    @contextmanager
    def prepared(cls, name: str, parent: str | None = None) -> Iterator["WebProcess"]:
        with ExitStack() as stack:
            yield cls(stack, Path(tempfile.mkdtemp(prefix=f"duto-{name}-", dir=parent)))

    def start(self, command: Sequence[str | Path], ready_url: str, env: Mapping[str, str], **account: Any) -> None:
        """Returns once `ready_url` answers 200."""
        log = self.folder / "output.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=child_environment() | dict(env),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **account,
            )
        self.pid = process.pid
        self._lifeline.watch(process.pid)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        deadline = time.monotonic() + START_SECONDS
        with httpx.Client(trust_env=False, verify=False) as http:
            while not _answers(http, ready_url):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text(errors='replace')[-3000:]}")
                time.sleep(0.1)


def _answers(http: httpx.Client, url: str) -> bool:
    try:
        return http.get(url).is_success
    except httpx.TransportError:
        return False
