"""Starts the servers that jobs run on."""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import httpx
import psycopg

from bench.bare import sign_in
from bench.clock import wait_until
from duto_controlplane.cli.client import Client, route
from duto_deploy.errors import DeployError
from duto_deploy.host.parent_watchdog import ParentWatchdog
from duto_deploy.host.ports import LOOPBACK, free_port
from duto_deploy.host.processes import stop_child
from duto_deploy.postgres import ThrowawayPostgres
from duto_deploy.programs import Programs, default_cache
from duto_runtime.kafka.clients import Cluster


@dataclass
class Testbed:
    api: Client
    postgres: ThrowawayPostgres
    programs: Programs
    scratch: Path
    pid: int
    """The process id of `duto up`."""

    @cached_property
    def kafka(self) -> Cluster:
        """Returns the cluster. From now on, the bare loops and the peers inherit its credentials."""
        settings = self.api.call("GET", "/platform/kafka-client")["config"]
        os.environ[sign_in.VARIABLE] = json.dumps(settings)
        return Cluster(settings)

    @property
    def bootstrap_servers(self) -> str:
        return self.kafka.settings["bootstrap.servers"]

    def nodes(self, pipeline: str) -> dict[int, Any]:
        """Returns each node's status, by id."""
        return {node["id"]: node for node in self.api.call("GET", route("pipelines", pipeline))["nodes"]}

    def secret(self, value: str) -> dict[str, str]:
        """Stores a secret, and returns the setting that refers to it."""
        name = f"bench-{secrets.token_hex(5)}"
        self.api.call("PUT", route("secrets", name), {"value": value})
        return {"secret": name}


@contextmanager
def real_testbed() -> Iterator[Testbed]:
    """Starts `duto up` with its bundled broker, and PostgreSQL, with their default settings, but for noting commit
    times.
    """
    programs = Programs(default_cache())
    with (
        tempfile.TemporaryDirectory(prefix="duto-bench-") as folder,
        ThrowawayPostgres(programs) as postgres,
        _duto_up(Path(folder)) as (api, pid),
    ):
        _track_commit_times(postgres)
        yield Testbed(api, postgres, programs, Path(folder), pid)


def _track_commit_times(postgres: ThrowawayPostgres) -> None:
    with psycopg.connect(postgres.dsn(), autocommit=True) as connection:
        connection.execute("ALTER SYSTEM SET track_commit_timestamp = on")
    postgres.stop()
    postgres.start()


@contextmanager
def _duto_up(folder: Path) -> Iterator[tuple[Client, int]]:
    port, token, log = free_port(), secrets.token_hex(24), folder / "duto.log"
    url = f"http://{LOOPBACK}:{port}"
    # The user's own DUTO_* settings could name a cluster or a store that is in use.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DUTO_")}
    environment |= {"DUTO_HOME": str(folder / "home"), "DUTO_CACHE": str(default_cache()), "DUTO_TOKEN": token}
    command = [str(Path(sys.executable).with_name("duto")), "up", "--port", str(port)]
    with ExitStack() as stack:
        lifeline = ParentWatchdog(signal.SIGTERM, environment)
        stack.callback(lifeline.close)
        output = stack.enter_context(log.open("wb"))
        process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        stack.callback(stop_child, process, signal.SIGTERM, 120)
        lifeline.watch(process.pid)
        http = stack.enter_context(httpx.Client(trust_env=False))

        def is_healthy() -> bool:
            if process.poll() is not None:
                raise DeployError(f"`duto up` did not start:\n{log.read_text(errors='replace')}")
            try:
                return http.get(f"{url}/healthz").is_success
            except httpx.TransportError:
                return False

        wait_until(is_healthy, "duto up")
        yield Client(url, token), process.pid
