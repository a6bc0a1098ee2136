"""Runs a built Go function."""

import re

from duto_i18n import tr
from duto_nodes.transforms.function import Function, Program
from duto_nodes.transforms.go.config import GoConfig
from duto_runtime.sdk.errors import Misconfigured

_CRASH_STATUS = 2
_CRASH_START = re.compile(r"panic: |fatal error: ")
_USER_FRAME = re.compile(r"^\t\./process\.go:(\d+)", re.MULTILINE)


class GoFunction(Function[GoConfig]):
    def program(self) -> Program:
        if self.context.build is None:
            raise Misconfigured(tr("the function has not been built: publish the pipeline again"))
        return Program([str(self.context.build.absolute())], _CRASH_START, _explain_crash)


def _explain_crash(status: int, crash: list[str]) -> str | None:
    """Returns the first line of the crash report, with the line number in the user's file if the report has one."""
    if status != _CRASH_STATUS or not crash:
        return None
    frame = _USER_FRAME.search("\n".join(crash))
    return crash[0].replace(":", f" at line {frame[1]}:", 1) if frame else crash[0]  # verbatim
