"""Takes the driver's place on PYTHONPATH. Only the connection is replaced: its other modules are the real ones."""

import sysconfig
from pathlib import Path

__path__.append(str(Path(sysconfig.get_path("platlib"), "mssql_python")))

from .fake import connect  # noqa: E402

__all__ = ["connect", "pooling"]


def pooling(enabled):
    """The fake server has no pool."""
