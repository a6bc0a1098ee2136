"""An earlier release, installed from git's history beside today's dependencies."""

import io
import subprocess
import sysconfig
import tarfile
import tomllib
import venv
from pathlib import Path

from tests.support.servers import missing

FORMAT_1 = "a3f35e5538b5ca3916f6a62a523c7b510a9b234a"
ROOT = Path(__file__).parents[2]


def install(commit, folder):
    """Make a virtual environment in which only that commit's Duto can be imported, and return its `duto` command."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        missing(f"Commit {commit[:7]} is not in this copy's history. In a shallow clone, run: git fetch --unshallow")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(source := folder / "source")
    declared = tomllib.loads((source / "pyproject.toml").read_text())
    packages = declared["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]

    venv.create(environment := folder / "venv", symlinks=True)
    (site,) = environment.glob("lib/*/site-packages")
    # Python does not follow the .pth files of a folder that is named in one, so today's sources stay out.
    paths = [*((source / package).parent for package in packages), sysconfig.get_path("purelib")]
    (site / "release.pth").write_text("".join(f"{path}\n" for path in paths))
    (metadata := site / f"duto-{declared['project']['version']}.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Name: duto\nVersion: {declared['project']['version']}\n")
    nodes = declared["project"]["entry-points"]["duto.nodes"]
    (metadata / "entry_points.txt").write_text("[duto.nodes]\n" + "".join(f"{k} = {v}\n" for k, v in nodes.items()))

    module, function = declared["project"]["scripts"]["duto"].split(":")
    command = environment / "bin" / "duto"
    command.write_text(f"#!{command.with_name('python')}\nfrom {module} import {function}\n{function}()\n")
    command.chmod(0o755)
    return str(command)
