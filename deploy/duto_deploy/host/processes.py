"""How children start, what they inherit, and how leftovers are found again."""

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
)
_WITHHELD = ("DUTO_TOKEN", "DUTO_MASTER_KEY", "DUTO_DATABASE", "DUTO_KAFKA_", "PG")


def child_environment(extra_names: Iterable[str] = (), owner: str | None = None) -> dict[str, str]:
    """What a child may see of this process's environment. The platform's credentials stay out even if named."""
    allowed = _INHERITED.union(extra_names)
    environment = {
        name: value
        for name, value in os.environ.items()
        if (name in allowed or name.startswith("LC_")) and not name.startswith(_WITHHELD)
    }
    if owner is not None:
        environment[OWNER_VARIABLE] = owner
    return environment


def describe_exit(status: int) -> str:
    """Words for a `Popen.returncode`."""
    if status >= 0:
        return tr("exited with status {status}", status=status)
    try:
        return tr("was killed by {name}", name=signal.Signals(-status).name)
    except ValueError:
        return f"was killed by signal {-status}"


def kill_group(leader: int) -> None:
    """Kill whatever is left in the process group of a child that started its own session."""
    with suppress(ProcessLookupError, PermissionError):  # macOS denies a signal to a group of zombies
        os.killpg(leader, signal.SIGKILL)


def stop_child(child: subprocess.Popen[bytes], signum: int, grace: float) -> None:
    """Signal it, kill it if it outlasts `grace` seconds, and wait until it is gone."""
    child.send_signal(signum)
    try:
        child.wait(grace)
    except subprocess.TimeoutExpired:
        kill_group(child.pid)
        child.wait()


def sweep(owner: str, grace: float = 5.0) -> int:
    """Stop every process marked with this owner, wait until they are gone, and return how many there were."""
    stopped: set[psutil.Process] = set()
    while found := _marked(owner):  # again, since one may have started another meanwhile
        stopped.update(found)
        stubborn = _outlasting(found, psutil.Process.terminate, grace)
        if stuck := _outlasting(stubborn, psutil.Process.kill, 30):
            raise DeployError(
                tr("Process {pid}, left by an earlier run, does not stop. End it and try again.", pid=stuck[0].pid)
            )
        grace = 0
    return len(stopped)


def _marked(owner: str) -> list[psutil.Process]:
    me = psutil.Process()
    spared = {me.pid, *(parent.pid for parent in me.parents())}
    found = []
    for pid in set(psutil.pids()) - spared:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(OWNER_VARIABLE) == owner and _running(process):
                found.append(process)
    return found


def _outlasting(
    processes: list[psutil.Process], send: Callable[[psutil.Process], None], seconds: float
) -> list[psutil.Process]:
    for process in processes:
        with suppress(psutil.Error):
            send(process)
    deadline = time.monotonic() + seconds
    while (processes := [process for process in processes if _running(process)]) and time.monotonic() < deadline:
        time.sleep(0.02)
    return processes


def _running(process: psutil.Process) -> bool:
    """A zombie is gone, unless it is only the first thread of a process whose others still hold its files."""
    try:
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.Error:
        return False
