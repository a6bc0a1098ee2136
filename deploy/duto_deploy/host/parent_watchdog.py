"""Stops a server, and removes its folder, when the process that started it dies without doing so.

A guard process runs this file, and reads a pipe that only the parent holds. Each line is the pid to watch, or 0. The
pipe closes however the parent dies, on Linux and macOS alike. The guard imports only the standard library.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

GRACE_SECONDS = 10


class ParentWatchdog:
    """Starts a guard.

    If this process dies, the watched one gets `signum` and later SIGKILL, and `remove` is deleted.
    """

    def __init__(self, signum: int, environment: Mapping[str, str], remove: Path | None = None) -> None:
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, str(int(signum)), str(remove or "")],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env=environment,
            start_new_session=True,
        )

    def watch(self, pid: int | None) -> None:
        """Sets the process to watch. Pass None once it has been reaped, because its pid may be reused."""
        assert self._guard.stdin
        with suppress(BrokenPipeError, ValueError):  # the guard was killed, or another thread dismissed it
            self._guard.stdin.write(b"%d\n" % (pid or 0))

    def close(self) -> None:
        """Stops the guard, which then does nothing to the watched process."""
        self._guard.kill()
        self._guard.communicate()


def _guard(signum: int, folder: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # `sweep` must not interrupt the clean-up.
    pid = 0
    for line in sys.stdin:
        pid = int(line)
    if pid:
        _stop(pid, signum)
    if folder:
        shutil.rmtree(folder, ignore_errors=True)


def _stop(pid: int, signum: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signum)
        deadline = time.monotonic() + GRACE_SECONDS
        while time.monotonic() < deadline:
            if _is_zombie(pid):
                return
            time.sleep(0.05)
            os.kill(pid, 0)
        os.kill(pid, signal.SIGKILL)


def _is_zombie(pid: int) -> bool:
    """Returns whether a process has exited unreaped. In a Linux container, process 1 may never reap an orphan."""
    try:
        return b"\nState:\tZ" in Path(f"/proc/{pid}/status").read_bytes()
    except OSError:
        return False


if __name__ == "__main__":
    _guard(int(sys.argv[1]), sys.argv[2])
