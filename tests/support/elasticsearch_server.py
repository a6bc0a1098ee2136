"""Elastic's own server, with security and no other optional module: fetched by Maven once, into the cache."""

import hashlib
import json
import os
import pwd
import shutil
import subprocess
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from duto_deploy.host.ports import LOOPBACK, free_port
from duto_deploy.programs import Programs
from duto_deploy.programs.maven import fetch_artifacts
from tests.support.web_process import WebProcess

VERSION = "8.19.21"
_ARTIFACT = f"org.elasticsearch.distribution.integ-test-zip:elasticsearch:zip:{VERSION}"
QUICK_START = "-XX:TieredStopAtLevel=1"
"""Halves the CPU time of a short run, and slows a long one."""


class User(NamedTuple):
    password: str
    role: dict[str, Any]


def distribution(programs: Programs) -> Path:
    """Returns the server's zip file."""
    folder = fetch_artifacts(programs, f"elasticsearch-zip-{VERSION}", f"Elasticsearch {VERSION}", _ARTIFACT)
    return folder / f"elasticsearch-{VERSION}.zip"


@contextmanager
def running_elasticsearch(
    programs: Programs, java_options: str = QUICK_START, users: Mapping[str, User] | None = None, **settings: str
) -> Iterator[int]:
    """Gives the port of an empty single-node cluster. With users, security is on; the first must be able to monitor.

    It refuses to run as root, so root runs it as `nobody`.
    """
    port = free_port()
    settings = {
        "network.host": LOOPBACK,
        "http.port": str(port),
        "transport.port": str(free_port([port])),
        "discovery.type": "single-node",
        "xpack.security.enabled": "true" if users else "false",
        "cluster.routing.allocation.disk.threshold_enabled": "false",
        **settings,
    }
    nobody = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
    account: dict[str, Any] = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []} if nobody else {}
    with WebProcess.prepared("elasticsearch", "/tmp" if nobody else None) as server:
        shutil.unpack_archive(distribution(programs), server.folder)
        home = server.folder / f"elasticsearch-{VERSION}"
        (server.folder / "tmp").mkdir()
        if users:
            _write_users(home / "config", users)
        java = _java_for(programs, server.folder, account)
        if nobody:
            for path in (server.folder, *server.folder.rglob("*")):
                os.lchown(path, nobody.pw_uid, nobody.pw_gid)
        environment = {
            "ES_JAVA_HOME": str(java.parents[1]),
            "ES_JAVA_OPTS": f"-Xms512m -Xmx512m -XX:-AlwaysPreTouch {java_options}",
            "CLI_JAVA_OPTS": QUICK_START,
            "ES_TMPDIR": str(server.folder / "tmp"),
            "TMPDIR": str(server.folder / "tmp"),
        }
        command = ["bash", str(home / "bin" / "elasticsearch"), *(f"-E{name}={v}" for name, v in settings.items())]
        sign_in = next((f"{name}:{user.password}@" for name, user in (users or {}).items()), "")
        health = f"http://{sign_in}{LOOPBACK}:{port}/_cluster/health?wait_for_status=yellow"
        server.start(command, health, environment, **account)
        yield port


def _write_users(config: Path, users: Mapping[str, User]) -> None:
    """Defines the users in files, since this build lacks an analyser that the index of users and API keys needs."""
    (config / "users").write_text("".join(f"{name}:{_hashed(user.password)}\n" for name, user in users.items()))
    (config / "users_roles").write_text("".join(f"{name}:{name}\n" for name in users))
    (config / "roles.yml").write_text("".join(f"{name}: {json.dumps(user.role)}\n" for name, user in users.items()))


def _hashed(password: str) -> str:
    salt = os.urandom(32)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, 1000, 32)
    return f"{{PBKDF2}}1000${b64encode(salt).decode()}${b64encode(digest).decode()}"


def _java_for(programs: Programs, folder: Path, account: dict[str, Any]) -> Path:
    """Returns Java, copied into the folder if it is somewhere that only root may enter."""
    java = programs.find("java").resolve()
    if subprocess.run(["test", "-x", java], cwd="/", **account).returncode == 0:
        return java
    fetched = (programs.cache / "programs" / "java").resolve()
    root = fetched if java.is_relative_to(fetched) else java.parents[1]
    return shutil.copytree(root, folder / "java", symlinks=True) / java.relative_to(root)
