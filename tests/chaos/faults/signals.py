"""Signals that are seen to arrive."""

import time
from contextlib import contextmanager, suppress

import psutil

from tests.chaos.faults import Missed
from tests.support.waiting import wait_for


def status(process):
    with suppress(psutil.NoSuchProcess):
        if process.is_running():
            return process.status()
    return psutil.STATUS_DEAD


def is_gone(process):
    return status(process) in (psutil.STATUS_DEAD, psutil.STATUS_ZOMBIE)


def kill(process):
    with suppress(psutil.NoSuchProcess):
        if not is_gone(process):
            process.kill()
            wait_for(lambda: is_gone(process), what="a killed process to end")
            return
    raise Missed("the process had already ended")


@contextmanager
def frozen(process, *, with_children=False):
    """Keeps the processes stopped throughout the block, or raises `Missed`."""
    family = _freeze(process, with_children)
    try:
        yield
        if status(process) != psutil.STATUS_STOPPED:
            raise Missed("the process ended before its thaw")
    finally:
        _each(family, psutil.Process.resume)


def kill_with_children(process):
    """Kills a process and its children. They are stopped first, so that none of them tidies up after another."""
    family = _freeze(process, with_children=True)
    _each(family, psutil.Process.kill)
    wait_for(lambda: all(map(is_gone, family)), what="killed processes to end")


def last(chance, longest):
    """Lets a fault last for a random time, more often short than long, and returns a description of that."""
    seconds = 0.5 + (longest - 0.5) * chance.random() ** 2
    time.sleep(seconds)
    return f"for {seconds:.1f} s"


def _freeze(process, with_children):
    _each([process], psutil.Process.suspend)
    wait_for(lambda: status(process) == psutil.STATUS_STOPPED or is_gone(process), what="a process to stop")
    if is_gone(process):
        raise Missed("the process had already ended")
    children = process.children() if with_children else []
    _each(children, psutil.Process.suspend)
    return [process, *children]


def _each(processes, send):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            send(process)
