"""Takes the driver's place on PYTHONPATH. Only the connection is replaced: its other modules are the real ones."""

from pkgutil import extend_path

__path__ = extend_path(__path__, __name__)

from .fake import connect

__all__ = ["connect", "pooling"]


def pooling(enabled):
    """The fake server has no pool."""
