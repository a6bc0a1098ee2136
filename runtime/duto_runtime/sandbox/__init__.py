"""Confines users' code to its own files, the system's, and the network. Where the kernel cannot, it runs unconfined."""

import marshal
import os
import shutil
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from duto_i18n import tr
from duto_runtime.sandbox import confinement
from duto_runtime.sandbox.confinement import landlock, seccomp
from duto_runtime.sandbox.paths import GRANTS_VARIABLE, NAME_SERVICE, Grants, python_paths, rules
from duto_runtime.sdk.errors import Misconfigured

__all__ = [
    "Grants",
    "confine_process",
    "folder_variables",
    "name_service_files",
    "python_paths",
    "scratch_folder",
    "shortfall",
    "spawn",
]

_LAUNCH = "import sys; sys.path.append(sys.argv[1]); import confinement.launch; confinement.launch.main()"  # verbatim


@cache
def abi() -> int:
    """Returns the version of Landlock that the kernel offers, or 0."""
    try:
        return landlock.version() if sys.platform == "linux" else 0
    except OSError:
        return 0


def shortfall() -> str | None:
    """Returns a warning for the operator if this machine cannot sandbox functions fully."""
    if not abi():
        return tr(
            "functions are not sandboxed on this machine, so they can read whatever Duto's OS user can. "
            "The sandbox needs Linux 5.13 or later, with Landlock enabled and not blocked by a container"
        )
    if (machine := os.uname().machine) not in seccomp.MACHINES:
        return tr(
            "on {machine}, the sandbox does not stop functions from using Unix sockets, sending signals or "
            "changing file modes",
            machine=machine,
        )
    return None


def spawn(
    command: Sequence[str],
    environment: Mapping[str, str],
    grants: Grants,
    *,
    read: Iterable[str | Path],
    write: Iterable[str | Path],
    **options: Any,
) -> "subprocess.Popen[Any]":
    """Starts a program in the sandbox, with no standard input. `options` are those of `Popen`."""
    environment = {name: value for name, value in environment.items() if name != GRANTS_VARIABLE}
    if not abi():
        return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, **options)
    allowed = rules(grants, [command[0], *read], write)
    with os.fdopen(os.memfd_create("launch"), "w+b") as launch_file:
        marshal.dump((list(command), environment, allowed, abi(), _has_socket(grants)), launch_file)
        launch_file.seek(0)
        launcher = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _LAUNCH, str(Path(__file__).parent)]
        return subprocess.Popen(launcher, stdin=launch_file, **options)


def confine_process(scratch: Path, *, read: Iterable[Path] = (), write: Iterable[Path] = ()) -> None:
    """Puts this process into the sandbox, working in `scratch`.

    No other thread may be running: it would stay outside.
    """
    os.chdir(scratch)
    os.environ.update(folder_variables(scratch))
    tempfile.tempdir = None
    if not abi():
        return
    if len(os.listdir("/proc/self/task")) > 1:  # noqa: PTH208
        raise Misconfigured(tr("the node cannot be sandboxed, because a package starts a thread when Python loads it"))
    grants = Grants.inherited()
    read_rules = [(os.path.realpath(path), landlock.READ) for path in read]
    confinement.confine(
        rules(grants, python_paths(), [scratch, *write]) + read_rules, abi(), unix_sockets=_has_socket(grants)
    )


@contextmanager
def scratch_folder(prefix: str) -> Iterator[Path]:
    """Makes a temporary folder.

    A sandboxed process can only empty it, and Python 3.11's `TemporaryDirectory` would then recurse for ever.
    """
    folder = Path(tempfile.mkdtemp(prefix=prefix))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def folder_variables(scratch: Path) -> dict[str, str]:
    """Returns the variables that send libraries' caches and temporary files to `scratch`.

    Python must still find the user's packages, although `HOME` changes.
    """
    return {"PYTHONUSERBASE": site.getuserbase(), "HOME": str(scratch), "TMPDIR": str(scratch)}


def name_service_files() -> list[int]:
    """Returns the inodes of the DNS settings. If they change, the sandbox hides the new files until a restart."""
    return [path.stat().st_ino for path in map(Path, NAME_SERVICE) if path.exists()] if abi() else []


def _has_socket(grants: Grants) -> bool:
    """Returns whether a Unix socket is granted. An older kernel cannot tell sockets apart, so one grant opens all."""
    return any(Path(path).is_socket() for path in grants.write)
