"""Tests when the console's build runs npm. The wheel's test serves what the real npm has built."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

SOURCES = Path(__file__).parents[2] / "controlplane" / "console"
NPM = """#!/bin/sh
echo "$1" >> ../calls
[ "$1" = ci ] && mkdir -p node_modules && exit
[ ! -e src/broken.ts ] && mkdir -p ../duto_controlplane/static
"""


def test_packages_are_installed_and_the_bundle_is_built_only_when_their_sources_change(tmp_path):
    console, programs, calls = tmp_path / "console", tmp_path / "bin", tmp_path / "calls"
    shutil.copytree(SOURCES, console, ignore=shutil.ignore_patterns("node_modules"))
    programs.mkdir()
    for name, text in {"node": "#!/bin/sh\necho v22.13.0\n", "npm": NPM}.items():
        (programs / name).write_text(text)
        (programs / name).chmod(0o755)

    def build(changed=None, status=0):
        if changed:
            with (console / changed).open("a") as file:
                file.write("\n")
        calls.write_text("")
        env = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
        assert subprocess.run([sys.executable, console / "bundle.py"], env=env).returncode == status
        return calls.read_text().split()

    assert build() == ["ci", "run"]
    assert build("src/api/schema.d.ts") == []
    assert build("src/broken.ts", status=1) == ["run"]
    (console / "src/broken.ts").unlink()
    assert build() == ["run"]
    assert build("package-lock.json") == ["ci", "run"]
    (console / "node_modules").rename(tmp_path / "linked")
    (console / "node_modules").symlink_to(tmp_path / "linked")
    assert build("package-lock.json") == ["run"]


def test_the_lock_file_names_no_registry():
    assert '"resolved"' not in (SOURCES / "package-lock.json").read_text()
