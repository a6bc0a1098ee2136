"""A file that gives way when something else fills the disk, so that Kafka and the store can still free space."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from duto_runtime.process.disk import reserve

_LARGEST = 16 << 20


def tend_ballast(folder: Path) -> None:
    """Delete it if the disk is full, and make it if there is room."""
    with suppress(OSError):
        usage, ballast = shutil.disk_usage(folder), folder / "ballast"
        kept = reserve(usage.total)
        if usage.free < kept / 16:
            ballast.unlink(missing_ok=True)
        elif usage.free > 2 * kept and not ballast.exists():
            ballast.write_bytes(os.urandom(min(kept // 8, _LARGEST)))  # a file system may compress zeros
