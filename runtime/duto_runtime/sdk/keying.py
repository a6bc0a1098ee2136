"""Forwards to `settings.py`."""

from duto_runtime.sdk.settings import Keying

__all__ = ["Keying"]
