"""Confines this process, and then executes the program that standard input describes.

The program's variables come that way too, so that none of them, such as `LD_PRELOAD`, acts before the sandbox does.
"""

import _signal  # type: ignore[import-not-found]  # `signal` takes a third as long again to start
import marshal
import os
import sys

from . import confine


def main() -> None:
    command, environment, rules, abi, unix_sockets = marshal.loads(sys.stdin.buffer.read())
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for ignored_by_python in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(ignored_by_python, _signal.SIG_DFL)
    try:
        confine(rules, abi, unix_sockets=unix_sockets)
        os.execve(command[0], command, environment)
    except OSError as error:
        sys.exit(f"cannot start in the sandbox: {error}")  # verbatim
