"""Forwards to `node.py`."""

from duto_runtime.sdk.node import Changes, StatefulTransform

__all__ = ["Changes", "StatefulTransform"]
