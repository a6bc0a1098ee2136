"""What live processes have used since they started, by the kernel's own accounts."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil


class Usage(NamedTuple):
    cpu_seconds: float
    peak_bytes: int
    """The resident high-water mark of the largest process."""


def own_usage(pids: Sequence[int]) -> Usage:
    times = [psutil.Process(pid).cpu_times() for pid in pids]
    return Usage(sum(cpu.user + cpu.system for cpu in times), max(map(_high_water_mark, pids)))


def children_usage(pids: Sequence[int]) -> Usage | None:
    """Returns the descendants' usage, or None if none is alive. For ended ones, only the CPU time is known."""
    children = [child.pid for pid in pids for child in psutil.Process(pid).children(recursive=True)]
    if not children:
        return None
    times = [psutil.Process(pid).cpu_times() for pid in (*pids, *children)]
    live = own_usage(children)
    return Usage(live.cpu_seconds + sum(cpu.children_user + cpu.children_system for cpu in times), live.peak_bytes)


def total_usage(pids: Sequence[int]) -> Usage:
    """Returns the usage of these processes and their live descendants. Here the peaks are added up."""
    family = _with_descendants(pids)
    return Usage(own_usage(family).cpu_seconds, sum(map(_high_water_mark, family)))


def resident_bytes(pids: Sequence[int]) -> int:
    """Returns the resident memory of these processes and their live descendants, now."""
    return sum(psutil.Process(pid).memory_info().rss for pid in _with_descendants(pids))


def _with_descendants(pids: Sequence[int]) -> list[int]:
    return [*pids, *(child.pid for pid in pids for child in psutil.Process(pid).children(recursive=True))]


def _high_water_mark(pid: int) -> int:
    [kibibytes] = re.findall(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) * 1024
