"""Runs one test on both table Outputs: in PostgreSQL, and on the fake Snowflake."""

from contextlib import ExitStack, closing

import pytest

from tests.support.postgres_output import Destination
from tests.support.snowflake_output import Driver

postgres_only = pytest.mark.parametrize("db", ["postgres"], indirect=True)


@pytest.fixture(name="db", params=["postgres", "snowflake"])
def each_database(request, tmp_path):
    if request.param == "postgres":
        with closing(Destination(request.getfixturevalue("database"))) as destination:
            destination.schema = "public"
            yield destination
    else:
        with Driver(request.getfixturevalue("fake_account")) as driver, ExitStack() as driver.stack:
            driver.scratch, driver.late = tmp_path, []
            yield driver


def reloading(db, ends, *, generation=2, only=(), reload=True, pending=None, **settings):
    """Opens a node for a replay of topics `a` and `b`, which end at `ends`. `pending` collects `await_swap` calls."""
    context = {
        "ends": lambda: ends,
        "reload_only": frozenset(only),
        "source_ids": {"a": "id-a", "b": "id-b"},
        "await_swap": ([] if pending is None else pending).append,
    }
    return db.open(generation=generation, reload=reload, context=context, **{"on_reload": "swap"} | settings)


def shadows(db):
    names = db.column(f"SELECT table_name FROM information_schema.tables WHERE table_schema = '{db.schema}'")
    return [name for name in names if name.startswith("_duto_swap_")]
