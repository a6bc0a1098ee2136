"""Fetches Java artifacts with Maven, so that a user's mirror settings apply."""

import ssl
import subprocess
import tempfile
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

from duto_deploy.errors import DeployError
from duto_deploy.host.processes import child_environment
from duto_deploy.programs import Programs
from duto_deploy.programs.downloads import fetch_once, is_fetched
from duto_i18n import tr

_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_POM = """\
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>duto</groupId><artifactId>fetch</artifactId><version>1</version><packaging>pom</packaging>
  <dependencies>{}</dependencies>
</project>
"""  # verbatim
_DEPENDENCY = """
    <dependency><groupId>{}</groupId><artifactId>{}</artifactId><type>{}</type><version>{}</version></dependency>
"""


def fetch_artifacts(programs: Programs, name: str, title: str, *artifacts: str) -> Path:
    """Returns the cache's folder `name`, holding each `group:artifact:type:version` and all its dependencies."""
    pom = _POM.format("".join(_DEPENDENCY.format(*artifact.split(":")) for artifact in artifacts))
    return fetch_dependencies(programs, name, title, pom)


def fetch_dependencies(programs: Programs, name: str, title: str, pom: str, *options: str) -> Path:
    """Returns the cache's folder `name`, holding all that a pom depends on. `options` are given to Maven."""
    folder = programs.cache / name
    if not is_fetched(folder):
        maven = programs.find("mvn")  # first, since it may have a progress display of its own
        download = partial(_download, [maven, *options], maven.is_relative_to(programs.cache), pom, title)
        fetch_once(folder, tr("Fetching {program}", program=title), download)
    return folder


def _download(maven: list[str | Path], from_conda: bool, pom: str, title: str, folder: Path) -> None:
    environment = child_environment(["MAVEN_OPTS", "MAVEN_ARGS", "JAVA_TOOL_OPTIONS"])
    with tempfile.TemporaryDirectory(dir=folder) as project:
        Path(project, "pom.xml").write_text(pom)
        if from_conda and (trusted := _machine_trust_store()):
            Path(project, "trust.p12").write_bytes(trusted)
            environment["MAVEN_OPTS"] = f"-Djavax.net.ssl.trustStore=trust.p12 {environment.get('MAVEN_OPTS', '')}"
        options = ["-DincludeScope=runtime", "-DoutputDirectory=..", "-Dmaven.repo.local=repository"]
        result = subprocess.run(
            [*maven, "--batch-mode", "--quiet", "--strict-checksums", _GOAL, *options],
            cwd=project,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    if result.returncode:
        lines = result.stdout.strip().splitlines()
        cause = "\n".join([line for line in lines if "ERROR" in line][:3] or lines[-5:])
        raise DeployError(
            tr(
                "Maven could not fetch {program}: {cause}\n"
                "Check the network and any proxy or mirror in ~/.m2/settings.xml.",
                program=title,
                cause=cause,
            )
        )


def _machine_trust_store() -> bytes | None:
    """Returns the authorities that this machine trusts. The list of conda-forge's Java lacks a company's own."""
    authorities = []
    for der in ssl.create_default_context().get_ca_certs(binary_form=True):
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):  # some old roots are malformed
            authorities.append(pkcs12.PKCS12Certificate(x509.load_der_x509_certificate(der), None))
    return pkcs12.serialize_java_truststore(authorities, NoEncryption()) if authorities else None
