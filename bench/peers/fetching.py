"""Downloads the peers into Duto's cache. No part of Duto depends on them."""

import subprocess
import sys
from pathlib import Path

from duto_deploy.errors import DeployError
from duto_deploy.programs import Programs, conda
from duto_deploy.programs.downloads import fetch_once
from tests.support.jars import fetch_jars

JAVA_VERSION = 25
"""Connect is fastest on it."""
QUIX = "quixstreams==3.28.1"
HERE = Path(__file__).parent


def java(programs: Programs) -> Path:
    def install(prefix: Path) -> None:
        conda.install(f"openjdk {JAVA_VERSION}.*", prefix, programs.cache / "conda")

    folder = programs.cache / "peers" / f"java-{JAVA_VERSION}"
    return fetch_once(folder, f"Fetching Java {JAVA_VERSION}", install) / "bin" / "java"


def jars(programs: Programs) -> Path:
    """Returns the folder of Kafka Connect, its JDBC sink and Kafka Streams."""
    return fetch_jars(programs, HERE / "pom.xml", "peers", "Kafka Connect and Kafka Streams")


def quix_python(programs: Programs) -> Path:
    """Returns the Python that has Quix Streams.

    Quix Streams pins a Kafka client of its own, so it has a virtual environment to itself.
    """

    def install(folder: Path) -> None:
        _run(sys.executable, "-m", "venv", folder)
        _run(folder / "bin" / "python", "-m", "pip", "install", "--quiet", QUIX)

    folder = programs.cache / "peers" / QUIX.replace("==", "-")
    return fetch_once(folder, "Fetching Quix Streams", install) / "bin" / "python"


def _run(*command: str | Path) -> None:
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        raise DeployError(f"{Path(command[0]).name} failed:\n{(result.stdout + result.stderr)[-2000:]}")
