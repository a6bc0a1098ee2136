"""Waits for a condition instead of for a fixed time."""

import time


def wait_for(condition, timeout=60, what=""):
    """Calls `condition` until it returns something truthy, and returns that."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s for {what or 'a condition'}; the last value was {value!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return value
