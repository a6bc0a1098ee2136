"""Times a contender from before its process exists until its work is committed."""

import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bench.usage import Usage, children_usage, own_usage

_POLL_SECONDS = 0.02
_WATCH_SECONDS = 5.0
_PATIENCE_SECONDS = 900.0


class Failed(Exception):
    """A run gave a wrong result, or none."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    process: Usage | None = None
    """This is None when the work is the destination's own, as in COPY."""
    children: Usage | None = None

    @classmethod
    def of(cls, seconds: float, pids: Sequence[int]) -> "Timing":
        return cls(seconds, own_usage(pids), children_usage(pids))


def wait_until(done: Callable[[], object], what: str, watch: Callable[[], object] = lambda: None) -> None:
    """Waits until `done` is true.

    `watch` is called now and then, and raises `Failed` if there is no point in waiting.
    """
    began = watched = time.monotonic()
    while not done():
        now = time.monotonic()
        if now - began > _PATIENCE_SECONDS:
            raise Failed(f"waited {_PATIENCE_SECONDS:.0f} s for {what}")
        if now - watched > _WATCH_SECONDS:
            watch()
            watched = now
        time.sleep(_POLL_SECONDS)


def time_process(command: Sequence[str], done: Callable[[], bool]) -> Timing:
    """Times a program that, like a node, runs until it is stopped."""
    began = time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:

        def watch() -> None:
            if process.poll() is not None:
                raise Failed(f"the baseline exited with status {process.returncode}")

        try:
            wait_until(done, "the baseline to finish", watch)
            return Timing.of(time.perf_counter() - began, [process.pid])
        finally:
            process.kill()
