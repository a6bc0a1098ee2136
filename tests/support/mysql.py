"""Real MySQL and MariaDB servers, and a database on one as the source of `input.mysql_cdc`."""

import getpass
import itertools
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import pymysql

from duto_deploy.host.parent_watchdog import ParentWatchdog
from duto_deploy.host.ports import LOOPBACK, free_port
from duto_deploy.host.processes import child_environment, stop_child
from tests.support.servers import missing, obtaining
from tests.support.waiting import wait_for

_SERVER_IDS = itertools.count(1)


class _ThrowawayServer:
    """Listens on loopback with the documented settings. If this process dies, it stops and its folder is removed.

    Its time zone is -03:00, so that a value which depends on the zone shows it. `options` are for its command line.
    """

    is_mariadb = False

    def __init__(self, program, options):
        self.port = free_port()
        self.folder = None
        self.options = [
            f"--server-id={next(_SERVER_IDS)}",
            "--log-bin=binlog",
            "--binlog-format=ROW",
            "--binlog-row-metadata=FULL",
            "--default-time-zone=-03:00",
            "--character-set-server=utf8mb4",
            "--max-allowed-packet=64M",
            *options,
        ]
        self._program = program
        self._process = self._watchdog = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.remove()
            raise
        return self

    def __exit__(self, *_):
        self.remove()

    @property
    def pid(self):
        return self._process.pid if self.alive() else None

    def alive(self):
        return self._process is not None and self._process.poll() is None

    def start(self):
        """Starts it with the data and port that it had, and returns once it answers. Does nothing if it runs."""
        if self.alive():
            return
        if self.folder is None:
            self.folder = Path(tempfile.mkdtemp(prefix="duto-mysql-"))
            self._watchdog = ParentWatchdog(signal.SIGKILL, child_environment(), remove=self.folder)
            assert self._launch(*self._initialization()).wait() == 0, self._log()
        address = f"--bind-address={LOOPBACK}", f"--port={self.port}", f"--socket={self.folder}/socket"
        self._launch(self._program, *address, *self.options)
        wait_for(self._answers, 120, "the server to start")

    def stop(self):
        """Ends every session and shuts down cleanly, keeping the data."""
        self._end(signal.SIGTERM)

    def kill(self):
        """Stops at once, as a crash would."""
        self._end(signal.SIGKILL)

    def remove(self):
        self.kill()
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)
            self._watchdog.close()
        self.folder = self._watchdog = None

    def connect(self, database=None, **options):
        """Returns a new connection as root, in autocommit mode."""
        socket = str(self.folder / "socket")
        return pymysql.connect(
            unix_socket=socket, user="root", database=database, autocommit=True, ssl_disabled=True, **options
        )

    def sql(self, statement, *parameters):
        """Runs one statement as root, and returns its rows."""
        with self.connect() as connection:
            return run(connection, statement, *parameters)

    def _launch(self, program, *options):
        common = "--no-defaults", f"--user={getpass.getuser()}", f"--datadir={self.folder}/data"
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                [program, *common, f"--tmpdir={self.folder}", *options],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._watchdog.watch(self._process.pid)
        return self._process

    def _answers(self):
        assert self.alive(), self._log()
        with suppress(pymysql.OperationalError):
            return self.sql("SELECT 1")
        return False

    def _log(self):
        return (self.folder / "log").read_text(errors="replace")[-3000:]

    def _end(self, signum):
        if self._process:
            stop_child(self._process, signum, 60)
            self._watchdog.watch(None)
        self._process = None


class ThrowawayMySql(_ThrowawayServer):
    def __init__(self, programs, options=()):
        with obtaining():
            program = programs.find("mysqld")
        small = "--mysqlx=OFF", "--performance-schema=OFF"
        super().__init__(program, ["--gtid-mode=ON", "--enforce-gtid-consistency=ON", *small, *options])

    def _initialization(self):
        return self._program, "--initialize-insecure", "--innodb-doublewrite=OFF", "--innodb-flush-method=nosync"


class ThrowawayMariaDb(_ThrowawayServer):
    is_mariadb = True

    def __init__(self, options=()):
        path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
        program, self._installer = (shutil.which(name, path=path) for name in ("mariadbd", "mariadb-install-db"))
        if not (program and self._installer):
            missing("MariaDB is missing: apt-get install mariadb-server-core mariadb-client-core")
        super().__init__(program, ["--skip-name-resolve", *options])

    def _initialization(self):
        return self._installer, "--auth-root-authentication-method=normal", "--skip-test-db"


class MySqlSource:
    """An empty database, and a user who has only the documented privileges."""

    type = "input.mysql_cdc"

    def __init__(self, server):
        self.server = server
        self.database = self.username = f"test_{uuid.uuid4().hex[:12]}"
        self.settings = {
            "host": LOOPBACK,
            "port": server.port,
            "database": self.database,
            "username": self.username,
            "password": secrets.token_hex(12),
        }
        self._connection = None
        server.sql(f"CREATE DATABASE {self.database}")
        self.sql(f"CREATE USER {self.username} IDENTIFIED BY %s", self.settings["password"])
        self.sql(f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {self.username}")
        self.sql(f"GRANT SELECT ON {self.database}.* TO {self.username}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.disconnect()

    def sql(self, statement, *parameters):
        """Runs one statement as root, and returns its rows. Each parameter stands for a `%s`.

        All statements share a session, so `BEGIN` and `SET` work. After a lost connection, the next opens a new one.
        """
        if self._connection is None or not self._connection.open or self._pid != self.server.pid:
            self._connection, self._pid = self.server.connect(self.database), self.server.pid
        return run(self._connection, statement, *parameters)

    def route(self, table="t"):
        return f"{self.database}-{table}"

    @contextmanager
    def global_setting(self, name, value):
        """Changes a setting of the shared server for a while."""
        [(before,)] = self.server.sql(f"SELECT @@global.{name}")
        self.server.sql(f"SET GLOBAL {name} = %s", value)
        try:
            yield
        finally:
            self.server.sql(f"SET GLOBAL {name} = %s", before)

    def disconnect(self):
        if self._connection and self._connection.open:
            self._connection.close()


def run(connection, statement, *parameters):
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters or None)
        return list(cursor.fetchall())
