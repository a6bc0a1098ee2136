"""Faults of a node's processes."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from duto_deploy.host.ports import LOOPBACK, free_port
from duto_deploy.host.processes import child_environment
from duto_runtime.sdk.spec import STATUS_TOKEN_VARIABLE
from tests.chaos.faults import Missed, signals
from tests.chaos.rig import PATIENCE
from tests.support.waiting import wait_for

_FENCED = 3
"""The exit status of a copy that finds it has been replaced."""


def kill_node(rig, chance, node):
    copy = _pick(rig, chance, node)
    signals.kill(copy.process)
    return f"n{node} slot {copy.slot}"


def freeze_node(rig, chance, node):
    """Freezes a copy for a random time.

    The longest outlast the copy's place in its group, so its partitions move while it holds their messages.
    """
    copy = _pick(rig, chance, node)
    with signals.frozen(copy.process):
        return f"n{node} slot {copy.slot} {signals.last(chance, 13)}"


def wake_replaced_node(rig, chance, node):
    """Wakes a replaced copy. A frozen copy wakes beside its working replacement, and must give way.

    The local runner kills a copy before it replaces it, so the replacement is started here, as by a scheduler that has
    lost sight of a machine. When the woken copy exits the runner starts a third, to which the second must give way.
    """
    copy = _pick(rig, chance, node)
    _wait_holding(copy, node)
    with _replacement(rig, node, copy) as start:
        with signals.frozen(copy.process):
            replacement = start()
        wait_for(lambda: signals.is_gone(copy.process), PATIENCE, f"the woken copy of n{node} to give way")
        wait_for(lambda: replacement.poll() is not None, PATIENCE, f"the replacement of n{node} to give way")
        assert replacement.returncode == _FENCED, f"The replacement of n{node} ended with {replacement.returncode}"
    return f"n{node} slot {copy.slot}"


def _pick(rig, chance, node):
    if not (copies := rig.copies(node)):
        raise Missed("the node had no process")
    return copies[int(chance.random() * len(copies))]


def _wait_holding(copy, node):
    """Waits until the copy holds its slot.

    A copy that is frozen before it has claimed its slot claims it on waking, and is then rightly the newer one.
    """
    try:
        [port] = [each.laddr.port for each in copy.process.net_connections("tcp") if each.fd == copy.status_fd]
        headers = {"Authorization": f"Bearer {copy.process.environ()[STATUS_TOKEN_VARIABLE]}"}
    except (psutil.NoSuchProcess, ValueError, KeyError):
        raise Missed("the process had already ended") from None
    with httpx.Client(base_url=f"http://{LOOPBACK}:{port}", headers=headers, trust_env=False) as http:
        wait_for(lambda: signals.is_gone(copy.process) or _works(http), PATIENCE, f"a copy of n{node} to work")


@contextmanager
def _replacement(rig, node, copy):
    """Yields a function that starts a process in the copy's slot, and returns it once it holds its partitions."""
    started, port = [], free_port()

    def start():
        options = ["--spec", spec, "--secrets", secrets, "--slot", str(copy.slot), "--status-port", str(port)]
        command = [sys.executable, "-P", "-m", "duto_runtime", *options, "--lifeline"]
        environment = child_environment() | {"TMPDIR": folder}
        process = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log)
        started.append(process)
        wait_for(lambda: process.poll() is not None or _works(http), PATIENCE, f"a replacement of n{node} to work")
        if process.returncode == _FENCED:
            raise Missed("the runner replaced the copy first")
        assert process.returncode is None, f"The replacement of n{node} ended with {process.returncode}"
        return process

    with (
        tempfile.TemporaryDirectory(prefix="duto-chaos-copy-") as folder,
        (rig.folder / f"replacements-n{node}.log").open("ab") as log,
        httpx.Client(base_url=f"http://{LOOPBACK}:{port}", trust_env=False) as http,
    ):
        try:
            spec, secrets = shutil.copy(copy.spec, folder), shutil.copytree(copy.secrets, Path(folder, "secrets"))
        except OSError:
            raise Missed("the process had already ended") from None
        try:
            yield start
        finally:
            for process in started:
                process.kill()
                process.communicate()


def _works(http):
    with suppress(httpx.TransportError):
        report = http.get("/status").json()
        return report["state"] == "running" and not report.get("error")
