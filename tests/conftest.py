"""Fixtures shared by every test. Each worker has its own servers, and a test may restart them."""

import gc
import os
import random
import subprocess
import threading
from itertools import filterfalse
from pathlib import Path

import hypothesis
import pytest

from duto_deploy.broker import Broker
from duto_deploy.broker.jars import kafka_class_path
from duto_deploy.postgres import ThrowawayPostgres
from duto_deploy.programs import Programs, default_cache
from tests.support.duto import Duto
from tests.support.minio_server import running_minio
from tests.support.mysql import MySqlSource, ThrowawayMariaDb, ThrowawayMySql
from tests.support.servers import LOGICAL_DECODING, NO_EXPIRY, SecureBroker, new_database, obtaining

pytest.register_assert_rewrite("duto_runtime.testing", "tests.support.verification")

gc.set_threshold(50_000)  # A worker holds every library, so each full collection is slow.

# Cloud SDKs would otherwise probe metadata addresses.
os.environ["SNOWFLAKE_DISABLE_PLATFORM_DETECTION"] = "true"
os.environ["NO_GCE_CHECK"] = "true"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[hypothesis.HealthCheck.too_slow]
)
hypothesis.settings.register_profile(
    "long", hypothesis.settings.get_profile("seeded"), derandomize=False, max_examples=720
)
hypothesis.settings.load_profile("seeded")


_STARTED_A_PROCESS = pytest.StashKey[bool]()


def pytest_addoption(parser):
    parser.addoption("--no-servers", action="store_true", help="run only the tests that start no other process")


def pytest_configure(config):
    config.addinivalue_line("markers", "server: starts a server by itself, so `make test-fast` leaves it out")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Avoids garbage collection during imports, which make no garbage and leave objects that need no scanning."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(config, items):
    """Orders the tests. The slowest files go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: "system" not in item.nodeid.split("/"))
    if config.getoption("no_servers"):
        config.hook.pytest_deselected(items=list(filter(_needs_server, items)))
        items[:] = filterfalse(_needs_server, items)


def _needs_server(item):
    """Says whether a test needs a server.

    Kafka, PostgreSQL, `duto up` and every other fetched program come from the fixture `programs`.
    """
    return item.get_closest_marker("server") or "programs" in item.fixturenames


@pytest.fixture(scope="session", autouse=True)
def _no_servers(pytestconfig):
    """Under `--no-servers`, skips a test at the moment when it starts a process, so that a new one needs no marker."""
    start = subprocess.Popen.__init__

    def guarded(self, *arguments, **options):
        if threading.current_thread() is threading.main_thread():  # No other can end a test.
            pytestconfig.stash[_STARTED_A_PROCESS] = True
            pytest.skip("starts a process")
        start(self, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.getoption("no_servers"):
            patch.setattr(subprocess.Popen, "__init__", guarded)
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Skips the test also where the code under test has caught the skip, or raised something else in its place."""
    item.config.stash[_STARTED_A_PROCESS] = False
    try:
        return (yield)
    finally:
        if item.config.stash[_STARTED_A_PROCESS]:
            pytest.skip("starts a process")


@pytest.fixture(scope="session")
def programs(pytestconfig):
    if pytestconfig.getoption("no_servers"):
        pytest.skip("needs a server")
    return Programs(default_cache())


@pytest.fixture(scope="session")
def kafka_programs(programs):
    """Provides `programs`, once Java and Kafka's jars are at hand."""
    with obtaining():
        programs.find("java")
        kafka_class_path(programs)
    return programs


@pytest.fixture(scope="session")
def postgres_programs(programs):
    """Provides `programs`, once PostgreSQL is at hand."""
    with obtaining():
        programs.find("postgres")
    return programs


@pytest.fixture(scope="session")
def broker(kafka_programs, tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("kafka"), kafka_programs, settings=NO_EXPIRY, short_lived=True) as server:
        yield server
        server.kill()


@pytest.fixture
def bootstrap_servers(broker):
    """Provides the conformance suite's Kafka."""
    return broker.bootstrap_servers


@pytest.fixture(scope="session")
def secure_broker(kafka_programs, tmp_path_factory):
    with SecureBroker(tmp_path_factory.mktemp("secure-kafka"), kafka_programs) as server:
        yield server
        server.kill()


@pytest.fixture(scope="session")
def postgres_server(postgres_programs):
    with ThrowawayPostgres(postgres_programs, settings=LOGICAL_DECODING) as server:
        yield server


@pytest.fixture(scope="session")
def mysql_server(programs):
    with ThrowawayMySql(programs) as server:
        yield server


@pytest.fixture(scope="session")
def mariadb_server(programs):
    with ThrowawayMariaDb() as server:
        yield server


@pytest.fixture(params=["mysql", "mariadb"])
def mysql_source(request, programs):
    """Provides an empty database on MySQL, and in a second run of the test on MariaDB."""
    server = request.getfixturevalue(f"{request.param}_server")
    server.start()
    with MySqlSource(server) as source:
        yield source


@pytest.fixture(scope="session")
def minio(programs):
    with obtaining():
        programs.find("minio")
    with running_minio(programs) as server:
        yield server


@pytest.fixture
def s3_bucket(minio):
    """Provides an empty bucket."""
    from tests.support.s3 import S3Bucket  # It imports the suites, whose asserts pytest must rewrite first.

    with S3Bucket(minio) as bucket:
        yield bucket


@pytest.fixture(autouse=True)
def _servers_running(request):
    """Restarts stopped servers. A test that fails while a server is stopped must not fail the ones after it."""
    for name in {"broker", "secure_broker", "postgres_server", "mysql_server", "mariadb_server"}.intersection(
        request.fixturenames
    ):
        request.getfixturevalue(name).start()


@pytest.fixture
def file_of(tmp_path):
    """Gives a function that writes a file of so many random bytes."""

    def write(size):
        (path := tmp_path / f"{size}.bin").write_bytes(random.Random(size).randbytes(size))
        return path

    return write


@pytest.fixture
def database(postgres_server):
    """Provides the DSN of an empty database."""
    return new_database(postgres_server)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("The sample files are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def duto(broker, tmp_path_factory):
    """Provides a running `duto up` on the worker's broker, shared by its tests."""
    with Duto(tmp_path_factory.mktemp("duto") / "home", "--kafka", broker.bootstrap_servers) as server:
        yield server


@pytest.fixture
def pipeline(duto):
    """Provides a pipeline with a name of its own, deleted afterwards."""
    made = duto.pipeline()
    yield made
    made.delete()


@pytest.fixture
def warehouse(duto, database):
    """Provides the name of a secret that holds the DSN of `database`."""
    return duto.secret(database)
