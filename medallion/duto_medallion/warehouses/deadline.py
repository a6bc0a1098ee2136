"""Limits the time that a user's query or comparison may take in a warehouse."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.warehouses.base import Warehouse

_REPEAT_SECONDS = 0.1


class TimedOut(MedallionError):
    """Reports that the time limit passed. The warehouse's connection may be closed afterwards."""


@contextmanager
def deadline(warehouse: Warehouse, seconds: float, operation: str) -> Iterator[threading.Event]:
    """Interrupts the warehouse after `seconds`, and yields an event that is set at that time.

    An interrupt that arrives between two statements is lost, so it is repeated until the block ends.
    """
    done, expired = threading.Event(), threading.Event()

    def watch() -> None:
        while not done.wait(_REPEAT_SECONDS if expired.is_set() else seconds):
            expired.set()
            with suppress(Exception):
                warehouse.interrupt()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield expired
    except Exception:
        if expired.is_set():
            raise TimedOut(
                tr(
                    "{operation} was stopped after {seconds:g} s. Make it read less, or allow more time",
                    operation=operation,
                    seconds=seconds,
                )
            ) from None
        raise
    finally:
        done.set()
        watcher.join()
