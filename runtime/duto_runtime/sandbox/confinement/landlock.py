"""Uses Landlock, Linux's allow-list of paths. It also hides the memory and environment of outside processes."""

import os
import stat
import struct

from .syscalls import syscall

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_DEVICES = 1 << 6 | 1 << 11
_REFER, _TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = (1 << bit for bit in range(13, 17))
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV | _RESOLVE_UNIX
_ABSTRACT_SOCKETS_AND_SIGNALS = 3

TRUNCATE_ABI, SIGNALS_ABI, UNIX_SOCKETS_ABI = 3, 6, 9
"""The versions from which Landlock controls truncation, signals and Unix sockets."""
_RIGHTS_SINCE = {1: _REFER - 1, 2: _REFER, TRUNCATE_ABI: _TRUNCATE, 5: _IOCTL_DEV, UNIX_SOCKETS_ABI: _RESOLVE_UNIX}

LIST = _READ_DIR
READ = _EXECUTE | _READ_FILE | _READ_DIR
WRITE = sum(_RIGHTS_SINCE.values()) & ~_MAKE_DEVICES


def version() -> int:
    """Returns Landlock's version. Raises `OSError` if the kernel lacks it, or has it switched off."""
    return syscall(_CREATE_RULESET, None, 0, _ASK_VERSION)


def restrict(rules: list[tuple[str, int]], abi: int) -> None:
    """Allows only these paths, each with its rights. A path that is gone, or has become a link, grants nothing."""
    handled = sum(rights for since, rights in _RIGHTS_SINCE.items() if abi >= since)
    attributes = struct.pack("=QQQ", handled, 0, _ABSTRACT_SOCKETS_AND_SIGNALS if abi >= SIGNALS_ABI else 0)
    ruleset = syscall(_CREATE_RULESET, attributes, len(attributes), 0)
    for path, rights in rules:
        try:
            opened = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        if allowed := rights & handled & (-1 if stat.S_ISDIR(os.fstat(opened).st_mode) else _OF_FILES):
            syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", allowed, opened), 0)
        os.close(opened)
    syscall(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
