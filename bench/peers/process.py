"""A peer's process."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from bench.clock import Failed
from bench.peers import fetching
from bench.run_context import RunContext
from bench.testbed import Testbed
from duto_deploy.broker.config import properties_text


class Peer:
    """Runs from now until its context's resources are closed."""

    def __init__(self, context: RunContext, name: str, command: Sequence[str | Path]) -> None:
        self.name = name
        self._command = command
        self._log = context.testbed.scratch / f"{context.pipeline}-{name}.log"
        self.start()
        context.resources.callback(self.kill)

    def start(self) -> None:
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def pids(self) -> list[int]:
        """Raises `Failed` if it has ended, or logged an error: a Connect worker outlives its tasks."""
        log = self._log.read_text(errors="replace")
        if self._process.poll() is not None or " ERROR " in log:
            raise Failed(f"{self.name} failed:\n{log[max(0, log.find(' ERROR ')) :][:6000]}")
        return [self._process.pid]


def jvm(testbed: Testbed, *options: str, classes: Path | None = None, jars: Path | None = None) -> list[str | Path]:
    """Returns the start of a command that has `jars` on its class path, or else the peers' jars."""
    programs = testbed.programs
    class_path = ":".join(map(str, filter(None, [classes, (jars or fetching.jars(programs)) / "*"])))
    return [fetching.java(programs), "-Djava.net.preferIPv4Stack=true", *options, "-cp", class_path]


def java_client(testbed: Testbed) -> dict[str, str]:
    """Returns the Java client's settings for reaching the broker."""
    settings = dict(testbed.kafka.settings)
    if "sasl.password" not in settings:
        return settings
    user = f'username="{settings.pop("sasl.username")}" password="{settings.pop("sasl.password")}"'
    return settings | {"sasl.jaas.config": f"org.apache.kafka.common.security.plain.PlainLoginModule required {user};"}


def properties_file(context: RunContext, name: str, properties: Mapping[str, str]) -> Path:
    path = context.testbed.scratch / f"{context.pipeline}-{name}.properties"
    path.touch(mode=0o600)
    path.write_text(properties_text(properties))
    return path
