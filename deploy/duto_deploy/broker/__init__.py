"""Runs a real single-node Apache Kafka on loopback."""

import base64
import fcntl
import json
import os
import secrets
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec

from duto_deploy.broker.config import (
    DATA,
    JVM_OPTIONS,
    LOG,
    LOGGING,
    client_settings,
    controller_properties,
    properties_text,
    server_properties,
)
from duto_deploy.broker.jars import kafka_class_path
from duto_deploy.broker.probes import is_serving, unregister_broker
from duto_deploy.errors import DeployError
from duto_deploy.host.parent_watchdog import GRACE_SECONDS, ParentWatchdog
from duto_deploy.host.ports import LOOPBACK, free_port, is_free
from duto_deploy.host.processes import child_environment, exit_message, stop_child
from duto_deploy.programs import Programs
from duto_i18n import join, tr

START_SECONDS = 600
"""The time allowed for a start. It is long, because after a crash Kafka recovers all that it had not checkpointed."""
STOP_SECONDS = 60

_CLIENT = "client.json"
_CONSOLE = "console.log"
_FULL_BYTES = 1 << 20
_SHORT_RUN = "-XX:TieredStopAtLevel=1"


class _Ports(msgspec.Struct):
    client: int
    controller: int


class Broker:
    """The bundled Kafka. It keeps its data, ports and log in `folder`, and stops by itself if this process dies.

    It flushes to disk about once a second, or on every append with `fsync`. `settings` override Kafka's properties. A
    `private` broker requires, on both its ports, the password that it keeps in `folder`. A `short_lived` one saves the
    CPU time of optimising code, and is slower under lasting load.
    """

    def __init__(
        self,
        folder: Path,
        programs: Programs,
        *,
        fsync: bool = False,
        private: bool = False,
        owner: str | None = None,
        settings: Mapping[str, str] = {},
        short_lived: bool = False,
    ) -> None:
        self.folder = folder.absolute()
        self._programs = programs
        self._fsync = fsync
        self._settings = dict(settings)
        self._java_options = [*JVM_OPTIONS, *([_SHORT_RUN] if short_lived else [])]
        # Java takes the encoding of file names from the locale.
        self._environment = child_environment(owner=owner) | {"LC_ALL": "C.UTF-8"}
        self._ports = self._saved_ports() or _new_ports()
        saved = saved_client_settings(self.folder).get("sasl.password")
        self._password = (saved or _new_password()) if private else None
        self._has_served = False
        self._process: subprocess.Popen[bytes] | None = None
        self._watchdog: ParentWatchdog | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def bootstrap_servers(self) -> str:
        """Its address. Only the first `start` changes it, if another program has taken the port."""
        return f"{LOOPBACK}:{self._ports.client}"

    @property
    def client_settings(self) -> dict[str, str]:
        """The settings that librdkafka needs to reach it, including the password of a private broker."""
        return client_settings(self._ports.client, self._password)

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process and self.alive() else None

    def properties(self) -> dict[str, str]:
        ports = self._ports
        return server_properties(ports.client, ports.controller, self._password, self._fsync) | self._settings

    def alive(self) -> bool:
        process, watchdog = self._process, self._watchdog
        if process and process.poll() is None:
            return True
        if process and watchdog:
            watchdog.watch(None)
        return False

    def start(self) -> None:
        """Starts Kafka, and returns once it serves messages, groups and transactions. Does nothing if it is running."""
        if self.alive():
            return
        self.kill()
        java = [str(self._programs.find("java")), *self._java_options, "-cp", kafka_class_path(self._programs)]
        try:
            self._prepare_folder()
            if (self.folder / DATA / "meta.properties").exists():
                self._unregister_previous_broker(java)
            else:
                self._format(java)
            process = self._launch([*java, "kafka.Kafka", "server.properties"])
            self._await(process, lambda: is_serving(client_settings(self._ports.client, self._password)))
        except BaseException as error:
            self.kill()
            if isinstance(error, OSError):
                raise DeployError(
                    tr("Kafka could not start in {folder}: {error}", folder=self.folder, error=error)
                ) from error
            raise
        self._has_served = True

    def stop(self) -> None:
        self._end(signal.SIGTERM)

    def kill(self) -> None:
        self._end(signal.SIGKILL)

    def _end(self, signum: int) -> None:
        if self._process:
            stop_child(self._process, signum, STOP_SECONDS)
        watchdog, self._process, self._watchdog = self._watchdog, None, None
        if watchdog:
            watchdog.close()

    def _saved_ports(self) -> _Ports | None:
        try:
            return msgspec.json.decode((self.folder / "ports.json").read_bytes(), type=_Ports)
        except (OSError, msgspec.DecodeError):
            return None

    def _prepare_folder(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.chmod(0o700)
        self._await_unlocked()
        self._claim_ports()
        shutil.rmtree(self.folder / "tmp", ignore_errors=True)
        (self.folder / "tmp").mkdir()
        self._write("log4j2.properties", properties_text(LOGGING))
        controller = controller_properties(self._ports.controller, self._password)
        self._write("controller.properties", properties_text(controller))
        self._write("server.properties", properties_text(self.properties()))
        self._write(_CLIENT, json.dumps(client_settings(self._ports.client, self._password)))
        with suppress(FileNotFoundError):
            (self.folder / LOG).replace(self.folder / f"{LOG}.previous")

    def _write(self, name: str, text: str) -> None:
        """Writes a file that only this user can read.

        An unchanged file is left alone, so a full disk cannot empty it.
        """
        path = self.folder / name
        path.touch(mode=0o600)
        path.chmod(0o600)
        if path.read_bytes() != text.encode():
            path.write_text(text)

    def _await_unlocked(self) -> None:
        """Waits for an earlier broker to exit. One whose parent was killed may still be shutting down."""
        deadline = time.monotonic() + GRACE_SECONDS + 2
        while _is_locked(self.folder / DATA / ".lock"):
            if time.monotonic() > deadline:
                raise DeployError(tr("Another Kafka is running in {folder}. Stop it first.", folder=self.folder))
            time.sleep(0.1)

    def _claim_ports(self) -> None:
        ports = self._ports
        if not is_free(ports.client):
            if self._has_served:
                raise DeployError(
                    tr(
                        "Kafka cannot start again: another program has taken port {port}, which its clients use. "
                        "Stop that program, or restart Duto to pick a new port.",
                        port=ports.client,
                    )
                )
            ports.client = free_port([ports.controller])
            # Clients may have sent the old password to that program.
            self._password = self._password and _new_password()
        if not is_free(ports.controller):
            ports.controller = free_port([ports.client])
        self._write("ports.json", msgspec.json.encode(ports).decode())

    def _format(self, java: list[str]) -> None:
        cluster = base64.urlsafe_b64encode(b"\x00" + os.urandom(15)).decode().rstrip("=")  # never begins with "-"
        tool = [_SHORT_RUN, "kafka.tools.StorageTool", "format", "-t", cluster]
        if status := self._launch([*java, *tool, "-c", "server.properties"]).wait():
            raise self._failure(exit_message("Kafka", status))
        self.kill()

    def _unregister_previous_broker(self, java: list[str]) -> None:
        """Runs the controller alone, to take the partitions from the previous broker before the next one starts.

        A coordinator that sees partitions lose their leader assumes that they were deleted, and ends pending
        transactions without writing their markers. That stops `read_committed` consumers for good, so no broker may see
        it happen.
        """
        process = self._launch([*java, _SHORT_RUN, "kafka.Kafka", "controller.properties"])
        self._await(process, lambda: unregister_broker(self._ports.controller, self._password))
        self.stop()

    def _launch(self, command: list[str]) -> subprocess.Popen[bytes]:
        watchdog = ParentWatchdog(signal.SIGTERM, self._environment)
        self._watchdog = watchdog
        with (self.folder / _CONSOLE).open("wb") as console:
            self._process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                start_new_session=True,
            )
        watchdog.watch(self._process.pid)
        return self._process

    def _await(self, process: subprocess.Popen[bytes], ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            if process.poll() is not None:
                raise self._failure(exit_message("Kafka", process.returncode))
            if time.monotonic() > deadline:
                raise self._failure(tr("Kafka did not answer within {seconds} seconds", seconds=START_SECONDS))

    def _failure(self, problem: str) -> DeployError:
        """Returns the error for a failed start, with the end of Kafka's logs."""
        logs = [path for path in (self.folder / LOG, self.folder / _CONSOLE) if path.exists()]
        lines = [line for path in logs for line in path.read_text(errors="replace").splitlines()]
        noise = (" ", "\t", "WARNING: ")  # stack frames, and the JVM's deprecation notices
        last_lines = list(dict.fromkeys(line[:400] for line in lines if line and not line.startswith(noise)))[-8:]
        if shutil.disk_usage(self.folder).free < _FULL_BYTES:
            return DeployError(
                tr("Kafka cannot start: the disk of {folder} is full. Free some space there.", folder=self.folder)
            )
        heading = tr("{problem} while starting. From its logs in {folder}:", problem=problem, folder=self.folder)
        return DeployError(join("\n  ", [heading, *last_lines]))


def saved_client_settings(folder: Path) -> dict[str, str]:
    """Returns the `client_settings` of the broker that last started in `folder`, or an empty dict."""
    try:
        return msgspec.json.decode((folder / _CLIENT).read_bytes(), type=dict[str, str])
    except (OSError, msgspec.DecodeError):
        return {}


def _new_password() -> str:
    return secrets.token_hex(24)


def _new_ports() -> _Ports:
    client = free_port()
    return _Ports(client, free_port([client]))


def _is_locked(path: Path) -> bool:
    try:
        with path.open("r+b") as file:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False
