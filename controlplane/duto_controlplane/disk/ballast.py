"""Keeps a spare file, the ballast, to delete when the disk is full, so that Kafka and the store can free space."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from duto_runtime.process.disk import reserve

_MAX_BYTES = 16 << 20


def maintain_ballast(folder: Path) -> None:
    """Deletes the ballast if the disk is full, and creates it if there is room."""
    with suppress(OSError):
        usage, ballast = shutil.disk_usage(folder), folder / "ballast"
        reserved = reserve(usage.total)
        if usage.free < reserved / 16:
            ballast.unlink(missing_ok=True)
        elif usage.free > 2 * reserved and not ballast.exists():
            ballast.write_bytes(os.urandom(min(reserved // 8, _MAX_BYTES)))  # A file system may compress zeros.
