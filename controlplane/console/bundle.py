"""Builds the console into the Python package, unless that build is current. With arguments, runs npm with them."""

import hashlib
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from duto_deploy.errors import DeployError
from duto_deploy.programs import Programs, default_cache

HERE = Path(__file__).resolve().parent
_BUILT_FROM = HERE.parent / "duto_controlplane" / "static" / ".sources"
_MODULES = HERE / "node_modules"
_INSTALLED_FROM = _MODULES / ".sources"
_PACKAGES = [HERE / "package.json", HERE / "package-lock.json"]


def _build() -> None:
    # The API's generated types leave no trace in the bundle, and editors leave hidden files.
    code = [path for path in HERE.glob("src/**/[!.]*") if path.is_file() and path.name != "schema.d.ts"]
    digest = _digest([*_PACKAGES, HERE / "index.html", HERE / "tsconfig.json", HERE / "vite.config.ts", *code])
    if not _holds(_BUILT_FROM, digest):
        _install()
        print("Building the console", file=sys.stderr)
        _BUILT_FROM.unlink(missing_ok=True)
        _npm("run", "--silent", "build", "--", "--logLevel", "warn")
        _BUILT_FROM.write_text(digest)


def _install() -> None:
    """Leaves a linked `node_modules` alone, because another checkout owns it and `npm ci` would empty it."""
    digest = _digest(_PACKAGES)
    if not _MODULES.is_symlink() and not _holds(_INSTALLED_FROM, digest):
        print("Installing the console's packages", file=sys.stderr)
        _npm("ci", "--include=dev", "--ignore-scripts", "--loglevel=error")
        _INSTALLED_FROM.write_text(digest)


def _npm(*arguments: str) -> None:
    node = Programs(default_cache()).find("node")
    path = os.pathsep.join([str(node.parent), *os.get_exec_path()])
    environment = os.environ | {"PATH": path, "NODE_ENV": "production", "npm_config_update_notifier": "false"}
    if subprocess.call([node.with_name("npm"), *arguments], cwd=HERE, env=environment, stdin=subprocess.DEVNULL):
        raise DeployError(f"`npm {' '.join(arguments)}` failed in {HERE}; its output is above.")


def _digest(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(paths):
        digest.update(os.fsencode(path.relative_to(HERE)) + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def _holds(stamp: Path, digest: str) -> bool:
    return stamp.is_file() and stamp.read_text() == digest


def main(arguments: list[str]) -> None:
    try:
        with FileLock(HERE / ".bundle.lock"):
            (_install if arguments else _build)()
        if arguments:
            _npm(*arguments)
    except DeployError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main(sys.argv[1:])
