"""Installs a seccomp filter for what Landlock leaves open, which is more on older kernels."""

# verbatim file: its strings are the names of system calls.

import ctypes
import errno
import os
import struct

from .landlock import SIGNALS_ABI, TRUNCATE_ABI, UNIX_SOCKETS_ABI
from .syscalls import libc, succeeded

MACHINES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
# fmt: off
_NUMBERS = {  # on each of `MACHINES`
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53), "fchmodat2": (452, 452),
    "chown": (92, None), "lchown": (94, None), "fchown": (93, 55), "fchownat": (260, 54),
    "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7), "setxattrat": (463, 463),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16), "removexattrat": (466, 466),
    "add_key": (248, 217), "request_key": (249, 218), "keyctl": (250, 219), "io_uring_setup": (425, 425),
    "shmat": (30, 196), "shmctl": (31, 195), "semctl": (66, 191), "msgctl": (71, 187), "prlimit64": (302, 261),
    "truncate": (76, 45), "open": (2, None), "openat": (257, 56), "openat2": (437, 437),
    "kill": (62, 129), "tkill": (200, 130), "tgkill": (234, 131), "pidfd_send_signal": (424, 424),
    "rt_sigqueueinfo": (129, 138), "rt_tgsigqueueinfo": (297, 240), "fcntl": (72, 25), "ioctl": (16, 29),
    "socket": (41, 198), "socketpair": (53, 199),
}
# fmt: on
_LOAD, _AND, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_AT, _MACHINE_AT, _ARGUMENTS_AT = 0, 4, 16
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_DENY = _FAIL | errno.EPERM
_WORD = 0xFFFFFFFF
_X32_CALLS = 0x40000000
_PR_SET_SECCOMP, _FILTER_MODE = 22, 2
_AF_UNIX, _SOCK_STREAM, _SOCK_SEQPACKET, _SOCKET_TYPE = 1, 1, 5, 0xF
_F_SETOWN, _F_SETOWN_EX, _FIOSETOWN, _SIOCSPGRP = 8, 15, 0x8901, 0x8902

_Code = list[tuple[int, int, int, int]]


def restrict(abi: int, *, unix_sockets: bool) -> None:
    if (machine := os.uname().machine) not in MACHINES:
        return
    # A program could use another architecture's call numbers, such as the 32-bit ones, so all those are refused.
    code = [(_LOAD, 0, 0, _MACHINE_AT), (_JUMP_IF_EQUAL, 1, 0, MACHINES[machine]), *_return(_DENY)]
    code += [(_LOAD, 0, 0, _NUMBER_AT), (_JUMP_IF_AT_LEAST, 0, 1, _X32_CALLS), *_return(_DENY)]
    for names, check in _checks(abi, unix_sockets).items():
        for name in names.split():
            if (number := _NUMBERS[name][list(MACHINES).index(machine)]) is not None:
                code += [(_JUMP_IF_EQUAL, 0, len(check), number), *check]
    code += _return(_ALLOW)
    filters = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *each) for each in code))
    program = struct.pack("HP", len(code), ctypes.addressof(filters))
    succeeded(libc.prctl(_PR_SET_SECCOMP, ctypes.c_ulong(_FILTER_MODE), program))


def _checks(abi: int, unix_sockets: bool) -> dict[str, _Code]:
    """Returns the filter's code for each group of system calls."""
    pid = os.getpid()
    checks = {
        # A filter cannot see paths. These succeed and do nothing, since an error would break every copying of a file.
        "chmod fchmod fchmodat fchmodat2 chown lchown fchown fchownat": _return(_FAIL | 0),
        "setxattr lsetxattr fsetxattr setxattrat": _return(_FAIL | errno.ENOTSUP),
        "removexattr lremovexattr fremovexattr removexattrat": _return(_FAIL | errno.ENOTSUP),
        "add_key request_key keyctl shmat shmctl semctl msgctl": _return(_DENY),
        "io_uring_setup": _return(_FAIL | errno.ENOSYS),  # Its operations would bypass the filter.
        "prlimit64": _allow_only(0, [0, pid]),
    }
    if abi < TRUNCATE_ABI:
        mask = os.O_ACCMODE | os.O_TRUNC
        emptying = [os.O_RDONLY | os.O_TRUNC, mask]
        checks["open"], checks["openat"] = _deny_if(1, emptying, mask), _deny_if(2, emptying, mask)
        checks["truncate"], checks["openat2"] = _return(_DENY), _return(_FAIL | errno.ENOSYS)
    if abi < SIGNALS_ABI:
        checks["kill"] = _allow_only(0, [0, pid, -pid])
        checks["tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"] = _allow_only(0, [pid])
        checks["pidfd_send_signal"] = _return(_DENY)
        checks["fcntl"] = _deny_if(1, [_F_SETOWN, _F_SETOWN_EX])
        checks["ioctl"] = _deny_if(1, [_FIOSETOWN, _SIOCSPGRP])
    if abi < UNIX_SOCKETS_ABI and not unix_sockets:
        checks["socket"] = _deny_if(0, [_AF_UNIX])
        checks["socketpair"] = _allow_only(
            1, [_SOCK_STREAM, _SOCK_SEQPACKET], _SOCKET_TYPE
        )  # Datagrams take an address.
    return checks


def _return(action: int) -> _Code:
    return [(_RETURN, 0, 0, action)]


def _allow_only(argument: int, values: list[int], mask: int = _WORD) -> _Code:
    return _skip_if_among(argument, values, mask) + _return(_DENY) + _return(_ALLOW)


def _deny_if(argument: int, values: list[int], mask: int = _WORD) -> _Code:
    return _skip_if_among(argument, values, mask) + _return(_ALLOW) + _return(_DENY)


def _skip_if_among(argument: int, values: list[int], mask: int) -> _Code:
    """Returns code that skips the next instruction if the argument has one of these values."""
    tests = [(_JUMP_IF_EQUAL, len(values) - index, 0, value & _WORD) for index, value in enumerate(values)]
    return [(_LOAD, 0, 0, _ARGUMENTS_AT + 8 * argument), (_AND, 0, 0, mask), *tests]
