import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from duto_deploy.broker.jars import kafka_class_path
from duto_deploy.errors import DeployError
from duto_deploy.programs import Programs, conda, default_cache
from duto_deploy.programs.downloads import fetch_once


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """Gives programs with only the folders a and b on PATH, and no conda-forge."""

    def install(*_):
        raise RuntimeError("no route to host")

    monkeypatch.setenv("PATH", f"{tmp_path}/a:{tmp_path}/b")
    monkeypatch.setattr(conda, "install", install)
    return Programs(tmp_path / "cache")


@pytest.mark.parametrize(
    ("name", "old", "suitable"),
    [
        ("go", "go version go1.9.7 linux/amd64", "go version go1.22rc1 darwin/arm64"),
        ("java", 'java version "1.8.0_392"', 'openjdk version "21" 2023-09-19'),
        ("mvn", "Apache Maven 3.5.4", "Apache Maven 3.10.0"),
    ],
)
def test_the_first_suitable_version_on_path_is_used(offline, tmp_path, name, old, suitable):
    script(tmp_path / "a" / name, f"echo '{old}' >&2")
    wanted = script(tmp_path / "b" / name, f"echo '{suitable}' >&2")
    assert offline.find(name) == wanted


@pytest.mark.parametrize(("version", "with_npm"), [("20.18.3", True), ("22.11.0", True), ("24.1.0", False)])
def test_a_node_js_that_cannot_build_the_console_is_skipped(offline, tmp_path, version, with_npm):
    script(tmp_path / "a/node", f"echo v{version}")
    if with_npm:
        script(tmp_path / "a/npm", "")
    script(tmp_path / "b/npm", "")
    wanted = script(tmp_path / "b/node", "echo v20.19.0")
    assert offline.find("node") == wanted


def test_postgres_is_found_through_pg_config_only_if_it_is_a_server(offline, tmp_path):
    script(tmp_path / "a/pg_config", f"echo {tmp_path}/pg")
    script(tmp_path / "pg/psql", "echo 'psql (PostgreSQL) 16.2'")
    with pytest.raises(DeployError, match="PostgreSQL 14 or later is not on PATH"):
        offline.find("postgres")
    server = script(tmp_path / "pg/postgres", "echo 'postgres (PostgreSQL) 16.2'")
    script(tmp_path / "pg/initdb", "")
    assert offline.find("postgres") == server


def test_a_failed_download_names_the_cause_and_the_fix(offline):
    with pytest.raises(DeployError, match=r"no route to host\nInstall Java 17 or later"):
        offline.find("java")


def test_a_failure_of_maven_is_shown(offline, tmp_path):
    script(tmp_path / "a/mvn", 'echo Apache Maven 3.9.0; [ "$1" = --version ] || { echo "[ERROR] 407"; exit 1; }')
    with pytest.raises(DeployError, match=r"could not fetch Apache Kafka .* 407"):
        kafka_class_path(offline)


def test_an_interrupted_download_is_discarded(tmp_path):
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fetch_once(tmp_path / "x", "Fetching", interrupted)
    folder = fetch_once(tmp_path / "x", "Fetching", lambda folder: (folder / "whole").touch())
    assert [path.name for path in folder.glob("[a-z]*")] == ["whole"]


def test_concurrent_callers_download_once(tmp_path):
    fills = []

    def slow_fill(folder):
        fills.append(folder)
        time.sleep(0.1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: fetch_once(tmp_path / "x", "Fetching", slow_fill), range(4)))
    assert len(fills) == 1


def test_an_unusable_cache_names_the_setting(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("DUTO_CACHE", str(tmp_path / "file"))
    with pytest.raises(DeployError, match="Set DUTO_CACHE"):
        fetch_once(default_cache() / "x", "Fetching", print)
