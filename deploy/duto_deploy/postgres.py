"""Runs a PostgreSQL server that lasts for one demo or test run."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import psycopg

from duto_deploy.errors import DeployError
from duto_deploy.host.parent_watchdog import ParentWatchdog
from duto_deploy.host.ports import LOOPBACK, free_port
from duto_deploy.host.processes import child_environment, exit_message, stop_child
from duto_deploy.programs import Programs
from duto_i18n import join, tr

USER = "duto"
START_SECONDS = 120
STOP_SECONDS = 60


class ThrowawayPostgres:
    """Listens on loopback, and requires a password. If this process dies, it stops and its folder is removed.

    PostgreSQL refuses to run as root, so root runs it as `nobody`.
    """

    def __init__(self, programs: Programs, owner: str | None = None, settings: Sequence[str] = ()) -> None:
        """Takes further `settings` for the server, like `wal_level=logical`."""
        self._settings = settings
        self.port = free_port()
        self.folder: Path | None = None
        self._programs = programs
        self._password = secrets.token_hex(16)
        self._environment = child_environment(owner=owner) | {"LC_ALL": "C"}
        self._account = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        self._server = Path()
        self._process: subprocess.Popen[bytes] | None = None
        self._watchdog: ParentWatchdog | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.remove()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def dsn(self, database: str = "postgres") -> str:
        return f"postgresql://{USER}:{self._password}@{LOOPBACK}:{self.port}/{quote(database, safe='')}"

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process and self.alive() else None

    def alive(self) -> bool:
        if self._process and self._process.poll() is not None:
            self.kill()
        return self._process is not None

    def start(self) -> None:
        """Starts it with the data and port that it had, and returns once it accepts connections.

        Does nothing if it runs.
        """
        if self.alive():
            return
        folder = self.folder or self._create()
        settings = [f"listen_addresses={LOOPBACK}", f"port={self.port}", "unix_socket_directories="]
        options = [word for setting in (*settings, *self._settings) for word in ("-c", setting)]
        try:
            self._await_connection(folder, self._launch(folder, [self._server, "-D", "data", *options]))
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        """Ends every session and shuts down cleanly, keeping the data."""
        self._end(signal.SIGINT)

    def kill(self) -> None:
        """Stops at once, as a crash would. The next start recovers from the write-ahead log."""
        self._end(signal.SIGQUIT)

    def remove(self) -> None:
        """Stops, and deletes the data."""
        self.kill()
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)
        if self._watchdog:
            self._watchdog.close()
        self.folder = self._watchdog = None

    def _end(self, signum: int) -> None:
        if self._process and self._watchdog:
            stop_child(self._process, signum, STOP_SECONDS)
            self._watchdog.watch(None)
        self._process = None

    def _create(self) -> Path:
        self._server = self._programs.find("postgres")
        # Root's own TMPDIR may be closed to the other user.
        parent = None if self._can_run("test", "-x", tempfile.gettempdir()) else "/tmp"
        folder = self.folder = Path(tempfile.mkdtemp(prefix="duto-postgres-", dir=parent))
        self._watchdog = ParentWatchdog(signal.SIGQUIT, self._environment, remove=folder)
        try:
            if not self._can_run(self._server, "--version"):
                self._server = self._install_beside_data(folder)
            self._initialize(folder)
        except BaseException:
            self.remove()
            raise
        return folder

    def _install_beside_data(self, folder: Path) -> Path:
        """Installs the programs into the server's folder, for when they are somewhere that only root may enter."""
        server = self._programs.postgres_in(folder / "programs")
        for directory, _, _ in os.walk(folder / "programs"):
            Path(directory).chmod(0o755)
        return server

    def _initialize(self, folder: Path) -> None:
        password = folder / "password"
        password.touch(mode=0o600)
        password.write_text(self._password)
        (folder / "data").mkdir(mode=0o700)
        if self._account:
            folder.chmod(0o711)
            for path in (password, folder / "data"):
                os.chown(path, self._account.pw_uid, self._account.pw_gid)
        options = ["--auth=scram-sha-256", "--pwfile=password", "--encoding=UTF8", "--locale=C", "--no-sync"]
        status = self._launch(folder, [self._server.with_name("initdb"), "-D", "data", "-U", USER, *options]).wait()
        password.unlink()
        if status:
            raise _failure(folder, exit_message("initdb", status))

    def _as_account(self) -> dict[str, Any]:
        account = self._account
        return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []} if account else {}

    def _can_run(self, *command: str | Path) -> bool:
        if not self._account:
            return True
        try:
            result = subprocess.run(command, capture_output=True, cwd="/", env=self._environment, **self._as_account())
        except OSError:
            return False
        return result.returncode == 0

    def _launch(self, folder: Path, command: list[str | Path]) -> subprocess.Popen[bytes]:
        assert self._watchdog
        try:
            (folder / "postgres.log").touch(mode=0o600)  # it quotes the values that a statement failed on
            with (folder / "postgres.log").open("wb") as log:
                process: subprocess.Popen[bytes] = subprocess.Popen(
                    command,
                    cwd=folder,
                    env=self._environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                    **self._as_account(),
                )
        except OSError as error:
            raise DeployError(tr("PostgreSQL could not start: {error}", error=error)) from error
        self._process = process
        self._watchdog.watch(process.pid)
        return process

    def _await_connection(self, folder: Path, process: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while process.poll() is None:
            try:
                psycopg.connect(self.dsn(), connect_timeout=2, sslmode="disable", gssencmode="disable").close()
            except psycopg.OperationalError as error:
                if time.monotonic() > deadline:
                    cause = tr(
                        "it accepted no connection in {seconds} seconds ({error})", seconds=START_SECONDS, error=error
                    )
                    raise _failure(folder, cause) from error
                time.sleep(0.05)
            else:
                return
        raise _failure(folder, exit_message("postgres", process.returncode))


def _failure(folder: Path, cause: str) -> DeployError:
    lines = (folder / "postgres.log").read_text(errors="replace").strip().splitlines()
    heading = tr("PostgreSQL could not start: {cause}. From its log:", cause=cause)
    return DeployError(join("\n  ", [heading, *lines[-8:]]))
