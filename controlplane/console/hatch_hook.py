"""Puts the built console into every wheel, sdist and editable install."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ConsoleHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # `duto_deploy` comes from the sources. From PYTHONPATH, pip would strip a folder that is installed as editable.
        folders = [str(Path(self.root, folder)) for folder in ("i18n", "deploy", "controlplane/console")]
        script = "import sys; sys.path[:0] = sys.argv[1:]; import bundle; bundle.main([])"
        if subprocess.call([sys.executable, "-B", "-c", script, *folders]):
            sys.exit("The console could not be built. To install Duto without it, set HATCH_BUILD_NO_HOOKS=true.")
