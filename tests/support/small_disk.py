"""A real file system that fills quickly: a tmpfs in a mount namespace of its own."""

import os
import shlex
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.support.duto import COMMAND, Duto
from tests.support.servers import missing

MIB = 1 << 20


class SmallDisk:
    """Mounts a small disk. Only what `command` starts finds it at `path`; this process finds it at `outside`."""

    def __init__(self, folder, size=200 * MIB):
        self.path = Path(folder) / "disk"
        self.path.mkdir(parents=True)
        self._size = size
        self._as_root = os.geteuid() == 0

    def __enter__(self):
        if not (shutil.which("unshare") and shutil.which("nsenter")):
            missing("A small disk needs Linux, with util-linux's unshare and nsenter")
        script = f'mount -t tmpfs -o size={self._size} small "$0" && echo mounted && read _'
        command = ["unshare", "--mount", *([] if self._as_root else ["--map-root-user"]), "sh", "-c", script, self.path]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        if not self._holder.stdout.readline():
            missing(f"A small disk needs a mount namespace: {self._holder.communicate()[1].decode().strip()}")
        self.outside = Path(f"/proc/{self._holder.pid}/root{self.path}")
        return self

    def __exit__(self, *_):
        self._holder.communicate()

    def command(self, program):
        """Returns a script that becomes `program`, inside the namespace."""
        user = "" if self._as_root else "--user --preserve-credentials"
        script = self.path.with_name(f"{Path(program).name}-on-small-disk")
        enter = f'nsenter --target {self._holder.pid} --mount {user} --wd="$PWD"'
        script.write_text(f'#!/bin/sh\nexec {enter} {shlex.quote(str(program))} "$@"\n')
        script.chmod(0o755)
        return str(script)

    def duto(self, *flags, env=None):
        """Returns a Duto with its home on this disk, and its log beside it."""
        return Duto(self.path / "home", *flags, env=env, command=self.command(COMMAND))

    def free(self):
        return shutil.disk_usage(self.outside).free

    def fill(self, leave=0):
        """Takes the free space, as another program would, but for `leave` bytes."""
        with suppress(OSError), (self.outside / "filler").open("ab", buffering=0) as filler:
            while (excess := self.free() - leave) > 0:
                filler.write(bytes(min(excess, MIB)))

    def unfill(self):
        (self.outside / "filler").unlink(missing_ok=True)
