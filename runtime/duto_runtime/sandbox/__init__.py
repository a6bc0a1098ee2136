"""Confining users' code to its own files, the system's, and the network. Where the kernel cannot, it runs as it is."""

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
    """The version of Landlock that the kernel offers, or 0."""
    try:
        return landlock.version() if sys.platform == "linux" else 0
    except OSError:
        return 0


def shortfall() -> str | None:
    """What this machine cannot keep from a function, for the operator to read."""
    if not abi():
        return tr(
            "functions are not sandboxed on this machine, so they can read whatever Duto's OS user can. "
            "The sandbox needs Linux 5.13 or later, with Landlock enabled and not blocked by a container"
        )
    if (machine := os.uname().machine) not in seccomp.MACHINES:
        return tr(
            "on {machine}, the sandbox does not keep functions from Unix sockets, signals and the modes of files",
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
    """Start a program in the sandbox, with no input. `options` are those of `Popen`."""
    environment = {name: value for name, value in environment.items() if name != GRANTS_VARIABLE}
    if not abi():
        return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, **options)
    allowed = rules(grants, [command[0], *read], write)
    with os.fdopen(os.memfd_create("launch"), "w+b") as orders:
        marshal.dump((list(command), environment, allowed, abi(), _has_socket(grants)), orders)
        orders.seek(0)
        launcher = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _LAUNCH, str(Path(__file__).parent)]
        return subprocess.Popen(launcher, stdin=orders, **options)


def confine_process(scratch: Path, *, read: Iterable[Path] = (), write: Iterable[Path] = ()) -> None:
    """Put this process into the sandbox, and to work in `scratch`. A thread that is running would stay outside."""
    os.chdir(scratch)
    os.environ.update(folder_variables(scratch))
    tempfile.tempdir = None
    if not abi():
        return
    if len(os.listdir("/proc/self/task")) > 1:  # noqa: PTH208
        raise Misconfigured(tr("the node cannot be sandboxed, because a package starts a thread when Python loads it"))
    grants = Grants.inherited()
    own = [(os.path.realpath(path), landlock.READ) for path in read]
    confinement.confine(rules(grants, python_paths(), [scratch, *write]) + own, abi(), unix_sockets=_has_socket(grants))


@contextmanager
def scratch_folder(prefix: str) -> Iterator[Path]:
    """From within the sandbox it can only be emptied, on which Python 3.11's `TemporaryDirectory` recurses for ever."""
    folder = Path(tempfile.mkdtemp(prefix=prefix))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def folder_variables(scratch: Path) -> dict[str, str]:
    """Libraries keep their caches and temporary files where these say. Python must still find the user's packages."""
    return {"PYTHONUSERBASE": site.getuserbase(), "HOME": str(scratch), "TMPDIR": str(scratch)}


def name_service_files() -> list[int]:
    """Rules hold for the files that were there at the start. Once this changes, names resolve only after another."""
    return [path.stat().st_ino for path in map(Path, NAME_SERVICE) if path.exists()] if abi() else []


def _has_socket(grants: Grants) -> bool:
    """An older kernel cannot tell one Unix socket from another, so there a grant of one opens all."""
    return any(Path(path).is_socket() for path in grants.write)
