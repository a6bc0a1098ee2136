"""Makes the system calls that Python's `os` lacks."""

import ctypes
import os

libc = ctypes.CDLL(None, use_errno=True)


def succeeded(result: int) -> int:
    """Returns a call's result, or raises `OSError` if it failed."""
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result


def syscall(number: int, *arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in (number, *arguments))
    return succeeded(libc.syscall(*words))
