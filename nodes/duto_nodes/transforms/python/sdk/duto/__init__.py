"""Provides `Message` and `Retry` to a Python function that runs in Duto.

This package is also the child's half of `transforms.function.protocol`. It imports nothing else of Duto, so that a
function restarts in a few hundredths of a second.
"""

from .message import Message
from .retry import Retry

__all__ = ["Message", "Retry"]
