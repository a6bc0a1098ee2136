"""Real OpenSSH and Samba on loopback, each with a private configuration, for benchmarks and tests.

Both serve an ordinary user, so that permissions count: the one who runs the tests or, for root, `nobody`.
"""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import psutil
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from duto_deploy.errors import DeployError
from duto_deploy.host.parent_watchdog import ParentWatchdog
from duto_deploy.host.ports import LOOPBACK, free_port

Key = ed25519.Ed25519PrivateKey | ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


def program(name: str, package: str) -> str:
    if found := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin"):
        return found
    raise DeployError(f"{name} is missing. Get it with: apt-get install --no-install-recommends {package}")


def private_text(key: Key, passphrase: str = "", form: Any = serialization.PrivateFormat.OpenSSH) -> str:
    lock = serialization.BestAvailableEncryption(passphrase.encode()) if passphrase else serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, form, lock).decode()


def public_line(key: Key) -> str:
    return key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()


class FileDaemon(ABC):
    """Serves the folder `files` while it is entered."""

    type: str
    keeps_root = False
    """Whether root starts it as root, and leaves the change of user to it."""

    def __init__(self) -> None:
        self.port = free_port()
        self._is_root = os.geteuid() == 0
        self._account = pwd.getpwnam("nobody") if self._is_root else pwd.getpwuid(os.geteuid())
        self.username = self._account.pw_name
        self._environment = dict(os.environ)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # Root's own TMPDIR may be closed to the other user, and Samba's socket paths must be short.
            self.home = self.own(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="duto-", dir="/tmp"))))
            self.files = self._folder(self.home / "files")
            lifeline = ParentWatchdog(signal.SIGTERM, os.environ, remove=self.home)
            stack.callback(lifeline.close)
            self._process = self._launch(self._prepare())
            stack.callback(self._stop)
            lifeline.watch(self._process.pid)
            self._await_listening()
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @abstractmethod
    def settings(self, folder: Path) -> dict[str, Any]:
        """Returns the settings that reach a folder directly inside `files`, without the credentials."""

    @abstractmethod
    def credentials(self) -> dict[str, str]: ...

    @abstractmethod
    def wrong_credentials(self) -> dict[str, str]: ...

    @abstractmethod
    def _prepare(self) -> list[str]:
        """Writes the configuration, and returns the command."""

    def new_folder(self) -> Path:
        return self._folder(self.files / secrets.token_hex(6))

    def own(self, path: Path) -> Path:
        """Hands it to the server's user."""
        if self._is_root:
            os.chown(path, self._account.pw_uid, self._account.pw_gid)
        return path

    def workers(self) -> list[psutil.Process]:
        """Returns the processes that it has forked, among them those that serve each connection."""
        return psutil.Process(self._process.pid).children(recursive=True)

    def _folder(self, path: Path) -> Path:
        path.mkdir()
        return self.own(path)

    def _file(self, name: str, text: str) -> Path:
        path = self.home / name
        path.touch(0o600)
        path.write_text(text)
        return self.own(path)

    def _launch(self, command: list[str]) -> subprocess.Popen[bytes]:
        user = {"user": self._account.pw_uid, "group": self._account.pw_gid, "extra_groups": []}
        options: dict[str, Any] = user if self._is_root and not self.keeps_root else {}
        options["env"] = self._environment
        with (self.home / "output").open("ab") as log:
            return subprocess.Popen(
                command, cwd=self.home, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True, **options
            )

    def _await_listening(self) -> None:
        deadline = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection((LOOPBACK, self.port)):
                return
            time.sleep(0.02)
        raise self._failure()

    def _failure(self) -> RuntimeError:
        return RuntimeError(f"{type(self).__name__} did not start:\n{(self.home / 'output').read_text()}")

    def _stop(self) -> None:
        with suppress(psutil.NoSuchProcess):
            for worker in self.workers():
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
        self._process.kill()
        self._process.communicate()


class OpenSsh(FileDaemon):
    type = "output.sftp"
    methods = "publickey"
    keeps_root = True

    def __init__(self) -> None:
        super().__init__()
        self._sshd = program("sshd", "openssh-server")
        self.host_keys, self.user_keys = _keys(), _keys()

    def settings(self, folder: Path) -> dict[str, Any]:
        reach = {"host": LOOPBACK, "port": self.port, "host_key": public_line(self.host_keys["ed25519"])}
        return reach | {"username": self.username, "folder": str(folder)}

    def credentials(self) -> dict[str, str]:
        return {"private_key": self._key_texts[0]}

    def wrong_credentials(self) -> dict[str, str]:
        return {"private_key": self._key_texts[1]}

    def _prepare(self) -> list[str]:
        if self._is_root:
            Path("/run/sshd").mkdir(0o755, exist_ok=True)  # for privilege separation; its service would make it too
        self._key_texts = private_text(self.user_keys["ed25519"]), private_text(ed25519.Ed25519PrivateKey.generate())
        authorized = self._file("authorized_keys", "\n".join(map(public_line, self.user_keys.values())))
        lines = [
            *(f"HostKey {self._file(name, private_text(key))}" for name, key in self.host_keys.items()),
            f"ListenAddress {LOOPBACK}:{self.port}",
            f"AuthorizedKeysFile {authorized}",
            f"AuthenticationMethods {self.methods}",
            f"AllowUsers {self.username}",
            "StrictModes no",
            "PidFile none",
            "DisableForwarding yes",
            "Subsystem sftp internal-sftp",
            "ForceCommand internal-sftp",
        ]
        command = [self._sshd, "-D", "-e", "-f", str(self._file("sshd_config", "\n".join(lines) + "\n"))]
        # From 9.8 it would shut out an address after a few refused sign-ins; earlier versions refuse the option.
        lenient = [*command, "-o", "PerSourcePenalties=no"]
        with self._launch([*lenient, "-t"]) as trial:
            return command if trial.wait() else lenient


class Samba(FileDaemon):
    type = "output.smb"
    share = "dados"
    domain = "ACME"

    def __init__(self, encryption: str = "if_required") -> None:
        super().__init__()
        self._smbd, self._pdbedit = program("smbd", "samba"), program("pdbedit", "samba")
        self._encryption = encryption
        self._password = "sénha " + secrets.token_hex(8)

    def settings(self, folder: Path) -> dict[str, Any]:
        reach = {"host": LOOPBACK, "port": self.port, "share": self.share}
        return reach | {"username": self.username, "folder": folder.name}

    def credentials(self) -> dict[str, str]:
        return {"password": self._password}

    def wrong_credentials(self) -> dict[str, str]:
        return {"password": self._password[::-1]}

    def _prepare(self) -> list[str]:
        places = ["private dir", "state directory", "cache directory", "lock directory", "pid directory", "ncalrpc dir"]
        lines = [
            "[global]",
            *(f"{place} = {self._folder(self.home / place.split()[0])}" for place in places),
            f"log file = {self.home}/log",
            f"smb ports = {self.port}",
            f"interfaces = {LOOPBACK}",
            "bind interfaces only = yes",
            "disable netbios = yes",
            "multicast dns register = no",
            "server multi channel support = no",
            "load printers = no",
            "disable spoolss = yes",
            "server role = standalone server",
            "netbios name = FILES",
            f"workgroup = {self.domain}",
            f"server smb encrypt = {self._encryption}",
            f"[{self.share}]",
            f"path = {self.files}",
            "read only = no",
        ]
        configuration = str(self._file("smb.conf", "\n".join(lines) + "\n"))
        with self._launch([self._pdbedit, "-s", configuration, "-a", "-t", "-u", self.username]) as adding:
            adding.communicate(f"{self._password}\n".encode() * 2)
        if adding.returncode:
            raise self._failure()
        return [self._smbd, "-F", "--no-process-group", "--debug-stdout", "-l", str(self.home), "-s", configuration]


def _keys() -> dict[str, Key]:
    return {
        "ed25519": ed25519.Ed25519PrivateKey.generate(),
        "ecdsa": ec.generate_private_key(ec.SECP256R1()),
        "rsa": rsa.generate_private_key(65537, 2048),
    }
