"""Fetches the Java programs that the tests and the benchmarks run beside Duto. Each has a pom in this folder."""

from hashlib import sha256
from pathlib import Path

from duto_deploy.programs import Programs
from duto_deploy.programs.maven import fetch_dependencies

_HERE = Path(__file__).parent


def debezium_jars(programs: Programs) -> Path:
    """Returns the folder of Kafka Connect with Debezium's PostgreSQL and MySQL sources."""
    return fetch_jars(programs, _HERE / "debezium.xml", "debezium", "Debezium")


def apicurio_archive(programs: Programs) -> Path:
    [archive] = fetch_jars(programs, _HERE / "apicurio.xml", "apicurio", "Apicurio Registry").glob("*.tar.gz")
    return archive


def fetch_jars(programs: Programs, pom: Path, name: str, title: str) -> Path:
    """Returns the folder of a pom's dependencies. They are fetched again when the pom changes."""
    folder = f"{name}-{sha256(pom.read_bytes()).hexdigest()[:12]}"
    settings = str(_HERE / "settings.xml")
    return fetch_dependencies(programs, folder, title, pom.read_text(), "--global-settings", settings)
