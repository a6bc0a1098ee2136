"""Provides workspaces on each of the three warehouses."""

import pytest

from tests.support.snowflake_server import running_snowflake


@pytest.fixture(scope="session")
def fake_snowflake():
    with running_snowflake() as account:
        yield account


@pytest.fixture
def medallion(tmp_path):
    """Gives a workspace on embedded DuckDB."""
    from tests.support.medallion import Medallion

    return Medallion(tmp_path)


@pytest.fixture(params=["duckdb", "postgres", "snowflake"])
def warehouse_setting(request):
    """Gives a project's `warehouse`, and the secrets that it names."""
    if request.param == "postgres":
        return {"type": "postgres", "dsn": {"secret": "dsn"}}, {"dsn": request.getfixturevalue("database")}
    if request.param == "snowflake":
        account = request.getfixturevalue("fake_snowflake")
        return account | {"type": "snowflake", "private_key": {"secret": "key"}}, {"key": account["private_key"]}
    return None, {}


@pytest.fixture
def everywhere(tmp_path, warehouse_setting):
    """Gives a workspace on each of the warehouses in turn."""
    from tests.support.medallion import Medallion

    return Medallion(tmp_path, *warehouse_setting)
