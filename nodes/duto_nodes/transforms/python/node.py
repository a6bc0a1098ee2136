"""Runs a Python function."""

import re
import sys
from pathlib import Path

from duto_nodes.transforms.function import Function, Program
from duto_nodes.transforms.python.config import PythonConfig
from duto_runtime.sandbox import python_paths

_SDK = Path(__file__).with_name("sdk")
_LAUNCH = "import sys; sys.path.insert(0, sys.argv.pop(1)); import duto.host; duto.host.main(*sys.argv[1:])"  # verbatim
_CRASH_START = re.compile(r"Fatal Python error: ")
_USER_FRAME = re.compile(r'^Current thread.*\n(?:  .*\n)*?  File ".*/duto_function\.py", line (\d+)', re.MULTILINE)


class PythonFunction(Function[PythonConfig]):
    def program(self) -> Program:
        source = self.context.scratch.absolute() / "duto_function.py"
        source.write_text(self.config.source, encoding="utf-8")
        python = [sys.executable, "-P", "-u", "-X", "utf8", "-X", "faulthandler"]
        command = [*python, "-c", _LAUNCH, str(_SDK), str(source), str(self.config.timeout)]
        return Program(command, _CRASH_START, _explain_crash, [*python_paths(), _SDK, source])


def _explain_crash(status: int, crash: list[str]) -> str | None:
    """Returns the first line of the crash report, with the line number in the user's file if the report has one."""
    if not crash:
        return None
    frame = _USER_FRAME.search("\n".join(crash))
    return crash[0].replace(":", f" at line {frame[1]}:", 1) if frame else crash[0]  # verbatim
