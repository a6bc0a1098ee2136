"""A copy's memory limit, and measuring what counts against it."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

LIMIT_VARIABLE = "DUTO_MEMORY_LIMIT"
"""The bytes at which a pod's container is killed."""
DEFAULT_BYTES = 1024**3
LOOK_SECONDS = 0.02
"""Between two measurements of users' code, which fills about 50 MiB in that time if it does nothing else."""
_SAFE_SHARE = 0.9
"""Users' code is stopped short of the limit, since in a pod the kernel would kill the whole copy at it."""
_OWN = re.compile(rb"^(?:RssAnon|VmSwap):\s+(\d+)", re.MULTILINE)
_UNSHARED = re.compile(rb"^(?:Private_Dirty|SwapPss):\s+(\d+)", re.MULTILINE)


class MemoryLimit:
    """Without `given`, the limit is what the machine can spare, and code that only grows is restarted far sooner."""

    def __init__(self, given: int | None = None) -> None:
        self.bytes = given or int(os.environ.get(LIMIT_VARIABLE, 0)) or max(DEFAULT_BYTES, _machine_bytes() // 2)
        self.restarts = 0
        """Of the node's function."""
        self.restart_copy: Callable[[], None] = lambda: None
        """Has the copy commit what it has done, and exit."""
        self._given = given is not None

    def room(self, taken: int) -> int:
        """The most that users' code may have for one message, beside what the node has `taken`."""
        return max(int(self.bytes * _SAFE_SHARE) - taken, self.bytes // 4)

    def allowance(self, taken: int, need: int) -> int:
        """What it may grow to over many messages, given what it was seen to `need` when fresh."""
        room = self.room(taken)
        return room if self._given else min(room, max(int(DEFAULT_BYTES * _SAFE_SHARE) - taken, 2 * need))


def in_words(size: int) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"


def used_by(pid: int) -> int:
    """Bytes, without files that are mapped. 0 once the process is gone."""
    if _has_procfs():
        return _kilobytes(pid, "status", _OWN)
    import psutil

    with suppress(psutil.Error):
        return int(psutil.Process(pid).memory_info().rss)
    return 0


def used_by_descendants(pid: int) -> int:
    """Less what they share with it since a fork. Only Linux tells."""
    return sum(_kilobytes(each, "smaps_rollup", _UNSHARED) for each in _descendants(pid))


@cache
def _has_procfs() -> bool:
    return Path("/proc/self/status").exists()


def _kilobytes(pid: int, file: str, fields: re.Pattern[bytes]) -> int:
    with suppress(OSError), Path(f"/proc/{pid}/{file}").open("rb", buffering=0) as opened:
        return 1024 * sum(map(int, fields.findall(opened.read(16384))))
    return 0


def _descendants(pid: int) -> Iterator[int]:
    """psutil would read the entry of every process of the machine."""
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
    """Or those of the container that Duto runs in."""
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            sizes.append(int(Path(file).read_bytes()))
    return min(sizes)
