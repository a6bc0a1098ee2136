"""Defines a copy's memory limit, and measures the memory that counts against it."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

LIMIT_VARIABLE = "DUTO_MEMORY_LIMIT"
"""The environment variable that holds the number of bytes at which a pod's container is killed."""
DEFAULT_BYTES = 1024**3
SAMPLE_SECONDS = 0.02
"""The time between two measurements of users' code, which can allocate about 50 MiB in that time."""
_SAFE_SHARE = 0.9
"""The share of the limit at which users' code is stopped. At the limit, a pod's kernel would kill the whole copy."""
_ANONYMOUS_FIELDS = re.compile(rb"^(?:RssAnon|VmSwap):\s+(\d+)", re.MULTILINE)
_UNSHARED_FIELDS = re.compile(rb"^(?:Private_Dirty|SwapPss):\s+(\d+)", re.MULTILINE)


class MemoryLimit:
    """The memory that a copy may use, including the users' code that it runs.

    If the node sets no limit (`given` is None), the limit is what the machine can spare, and code that keeps growing is
    restarted well before that.
    """

    def __init__(self, given: int | None = None) -> None:
        self.bytes = given or int(os.environ.get(LIMIT_VARIABLE, 0)) or max(DEFAULT_BYTES, _machine_bytes() // 2)
        self.restarts = 0
        """How often the node's function was restarted for passing the limit."""
        self.restart_copy: Callable[[], None] = lambda: None
        """Makes the copy commit what it has done, and exit."""
        self._is_explicit = given is not None

    def room(self, taken: int) -> int:
        """Returns the most bytes that users' code may use for one message, when the node has `taken` some itself."""
        return max(int(self.bytes * _SAFE_SHARE) - taken, self.bytes // 4)

    def allowance(self, taken: int, need: int) -> int:
        """Returns the bytes that users' code may grow to over many messages. `need` is what it used when fresh."""
        room = self.room(taken)
        return room if self._is_explicit else min(room, max(int(DEFAULT_BYTES * _SAFE_SHARE) - taken, 2 * need))


def format_size(size: int) -> str:
    """Formats a number of bytes in MiB or GiB."""
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"


def used_by(pid: int) -> int:
    """Returns the bytes that a process uses, excluding mapped files. Returns 0 once the process is gone."""
    if _has_procfs():
        return _proc_bytes(pid, "status", _ANONYMOUS_FIELDS)
    import psutil

    with suppress(psutil.Error):
        return int(psutil.Process(pid).memory_info().rss)
    return 0


def used_by_descendants(pid: int) -> int:
    """Returns the bytes that a process's descendants use, excluding the pages that they share since a fork.

    Only Linux reports this. Elsewhere the result is 0.
    """
    return sum(_proc_bytes(child, "smaps_rollup", _UNSHARED_FIELDS) for child in _descendants(pid))


@cache
def _has_procfs() -> bool:
    return Path("/proc/self/status").exists()


def _proc_bytes(pid: int, file: str, fields: re.Pattern[bytes]) -> int:
    """Adds up these fields of a file in `/proc/PID`, and converts their kilobytes to bytes."""
    with suppress(OSError), Path(f"/proc/{pid}/{file}").open("rb", buffering=0) as opened:
        return 1024 * sum(map(int, fields.findall(opened.read(16384))))
    return 0


def _descendants(pid: int) -> Iterator[int]:
    """Yields the pid of each descendant. psutil is not used, because it reads every process of the machine."""
    children: list[bytes] = []
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                children += (thread / "children").read_bytes().split()
    for child in map(int, children):
        yield child
        yield from _descendants(child)


@cache
def _machine_bytes() -> int:
    """Returns the memory of the machine, or of the container that Duto runs in if that is less."""
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            sizes.append(int(Path(file).read_bytes()))
    return min(sizes)
