"""Import these into a test module, and each test that uses `source` runs on both back ends."""

import os
from contextlib import closing

import mssql_python
import pytest

from tests.support.sqlserver.back_ends import DRIVER_PATH, Server, Source, running_container, running_fake_server


@pytest.fixture(scope="module", params=["fake", "real"])
def sqlserver(request):
    """Yields a server. With the fake one, the driver is faked too, in this process and in those that it starts."""
    if request.param == "fake":
        with running_fake_server() as server, pytest.MonkeyPatch.context() as patch:
            patch.setattr(mssql_python, "connect", server.driver.connect)
            patch.setenv("PYTHONPATH", str(DRIVER_PATH), prepend=os.pathsep)
            yield server
    elif dsn := os.environ.get("DUTO_TEST_SQLSERVER"):
        yield Server.at(dsn)
    elif os.environ.get("DUTO_TEST_DOCKER") == "1":
        with running_container() as server:
            yield server
    else:
        pytest.skip("No real SQL Server: set DUTO_TEST_SQLSERVER=mssql://sa:PASSWORD@127.0.0.1, or DUTO_TEST_DOCKER=1")


@pytest.fixture
def source(sqlserver):
    with closing(Source(sqlserver)) as database:
        yield database
