"""A time limit on what a user asks of a warehouse."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.warehouses.base import Warehouse

_AGAIN_SECONDS = 0.1


class TimedOut(MedallionError):
    """The warehouse's connection may be closed after it."""


@contextmanager
def deadline(warehouse: Warehouse, seconds: float, what: str) -> Iterator[threading.Event]:
    """Gives an event that is set when the time is up. An interrupt between statements is lost, so it repeats."""
    done, late = threading.Event(), threading.Event()

    def watch() -> None:
        while not done.wait(_AGAIN_SECONDS if late.is_set() else seconds):
            late.set()
            with suppress(Exception):
                warehouse.interrupt()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield late
    except Exception:
        if late.is_set():
            raise TimedOut(
                tr(
                    "{what} was stopped after {seconds:g} s. Make it read less, or allow more time",
                    what=what,
                    seconds=seconds,
                )
            ) from None
        raise
    finally:
        done.set()
        watcher.join()
