"""Applies the kernel's restrictions.

A bare interpreter loads this at each start of a function, so it imports little.
"""

import ctypes
import os

from . import landlock, seccomp
from .syscalls import libc, succeeded

_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION = 0x20080522
_CAP_DAC_OVERRIDE = 1 << 1


def confine(rules: list[tuple[str, int]], abi: int, *, unix_sockets: bool) -> None:
    """Restricts the calling thread for good, and every thread and process that it starts from now on."""
    # This stays open: procfs recreates a folder once nothing holds it, and the rule would be left on the old one.
    os.set_inheritable(os.open("/proc/self", os.O_PATH), True)
    succeeded(libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    landlock.restrict([*rules, (f"/proc/{os.getpid()}", landlock.READ)], abi)
    _drop_capabilities()
    seccomp.restrict(abi, unix_sockets=unix_sockets)


def _drop_capabilities() -> None:
    """Drops every capability except the one that lets root ignore the modes of the files that Landlock allows.

    Root needs that one for a Python in another user's folder.
    """
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    succeeded(libc.capget(header, sets))
    kept = sets[0] & _CAP_DAC_OVERRIDE
    succeeded(libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)))
