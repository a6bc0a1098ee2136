"""Chooses the environment of child processes, stops them, and finds those that an earlier run left behind."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

from duto_deploy.errors import DeployError
from duto_i18n import tr

OWNER_VARIABLE = "DUTO_OWNER"

_INHERITED = frozenset(
    {"PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "TZ", "TZDIR", "TMPDIR"}
    | {"LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "JAVA_HOME"}
    | {"SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}
    | {"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy"}
    | {"PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONUTF8", "PYTHONDONTWRITEBYTECODE"}
    | {"SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "NO_GCE_CHECK", "GOOGLE_APPLICATION_CREDENTIALS"}
    | {"AWS_EC2_METADATA_DISABLED", "AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"}
)
_WITHHELD = ("DUTO_TOKEN", "DUTO_MASTER_KEY", "DUTO_DATABASE", "DUTO_KAFKA_", "PG")


def child_environment(extra_names: Iterable[str] = (), owner: str | None = None) -> dict[str, str]:
    """Returns the variables that a child may inherit. Duto's own credentials are withheld even if they are named."""
    allowed = _INHERITED.union(extra_names)
    environment = {
        name: value
        for name, value in os.environ.items()
        if (name in allowed or name.startswith("LC_")) and not name.startswith(_WITHHELD)
    }
    if owner is not None:
        environment[OWNER_VARIABLE] = owner
    return environment


def exit_message(process: str, status: int) -> str:
    """Says how a process ended, given its name and its `Popen.returncode`."""
    if status >= 0:
        return tr("{process} exited with status {status}", process=process, status=status)
    try:
        return tr("{process} was killed by {signal}", process=process, signal=signal.Signals(-status).name)
    except ValueError:
        return tr("{process} was killed by signal {number}", process=process, number=-status)


def kill_group(leader: int) -> None:
    """Kills whatever is left in the process group of a child that started its own session."""
    with suppress(ProcessLookupError, PermissionError):  # macOS denies a signal to a group of zombies
        os.killpg(leader, signal.SIGKILL)


def stop_child(child: subprocess.Popen[bytes], signum: int, grace: float) -> None:
    """Signals a child, kills it if it still runs after `grace` seconds, and waits until it is gone."""
    child.send_signal(signum)
    try:
        child.wait(grace)
    except subprocess.TimeoutExpired:
        kill_group(child.pid)
        child.wait()


def sweep(owner: str, grace: float = 5.0) -> int:
    """Stops every process marked with this owner, waits until they are gone, and returns how many there were."""
    stopped: set[psutil.Process] = set()
    while processes := _owned_by(owner):  # Repeat, since one may have started another meanwhile.
        stopped.update(processes)
        survivors = _signal_and_wait(processes, psutil.Process.terminate, grace)
        if stuck := _signal_and_wait(survivors, psutil.Process.kill, 30):
            raise DeployError(
                tr("Process {pid}, left by an earlier run, does not stop. End it and try again.", pid=stuck[0].pid)
            )
        grace = 0
    return len(stopped)


def _owned_by(owner: str) -> list[psutil.Process]:
    this_process = psutil.Process()
    spared = {this_process.pid, *(parent.pid for parent in this_process.parents())}
    processes = []
    for pid in set(psutil.pids()) - spared:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(OWNER_VARIABLE) == owner and _is_running(process):
                processes.append(process)
    return processes


def _signal_and_wait(
    processes: list[psutil.Process], send: Callable[[psutil.Process], None], seconds: float
) -> list[psutil.Process]:
    """Signals the processes, and returns those that still run after this many seconds."""
    for process in processes:
        with suppress(psutil.Error):
            send(process)
    deadline = time.monotonic() + seconds
    while (processes := [process for process in processes if _is_running(process)]) and time.monotonic() < deadline:
        time.sleep(0.02)
    return processes


def _is_running(process: psutil.Process) -> bool:
    """Counts a zombie as gone, unless it is only the first thread of a process whose other threads hold its files."""
    try:
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.Error:
        return False
