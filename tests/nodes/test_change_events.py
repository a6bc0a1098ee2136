"""Tests the format of change events, and how PostgreSQL loads them."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

from duto_nodes.formats.changes import Kind, SourceType, read_types, write_types
from duto_runtime.sdk.errors import Rejected
from tests.support.change_events import EVERY_TYPE, EVERY_VALUE, change
from tests.support.postgres_output import destination  # noqa: F401

ID = {"id": SourceType(Kind.INT32)}


def test_types_are_read_as_they_were_written_and_parsed_once():
    types = EVERY_TYPE | {'odd", name': SourceType(Kind.DECIMAL)}
    assert read_types(write_types(types)) == types
    assert read_types(write_types(types)) is read_types(write_types(types))
    assert write_types(ID | {"v": SourceType(Kind.DECIMAL, 12, 2)}) == b'{"id":"int32","v":"decimal(12,2)"}'


@pytest.mark.parametrize("header", [b"\xff", b"[]", b'{"a":1}', b'{"a":"int); drop"}', b'{"a":"decimal(2,3)"}'])
def test_a_malformed_header_is_refused(header):
    with pytest.raises(Rejected, match="duto-types"):
        read_types(header)


def test_a_table_gets_the_types_and_key_of_its_source_even_from_nulls(db):
    types = ID | EVERY_TYPE
    assert db.load(change({"id": 1}, dict.fromkeys(EVERY_VALUE), types)) == {}
    assert list(db.types().values()) == [
        "integer", "boolean", "smallint", "integer", "bigint", "real", "double precision", "numeric(30,10)", "text",
        "bytea", "date", "time without time zone", "timestamp without time zone", "timestamp with time zone",
        "uuid", "jsonb", "time with time zone", "interval",
    ]  # fmt: skip
    assert db.load(change({"id": 1}, EVERY_VALUE, types)) == {}
    assert db.sql("SELECT * FROM t") == [(
        1, True, -32768, 7, 2**63 - 1, 0.1, 1e-300, Decimal(EVERY_VALUE["c_decimal"]), "ação", b"\0\xff", date.min,
        time.max, datetime.fromisoformat("9999-12-31T23:59:59.999999"), datetime(2031, 5, 6, 5, 8, 9, 123456, UTC),
        UUID(EVERY_VALUE["c_uuid"]), {"a": [1]}, time(7, 8, 9, tzinfo=UTC), timedelta(seconds=90),
    )]  # fmt: skip


def test_one_node_mirrors_tables_of_differing_keys_and_adds_columns(db):
    pair = {"a": SourceType(Kind.BYTES), "b": SourceType(Kind.DATE)}
    one, other = {"a": "AP8=", "b": "2031-05-06"}, {"a": "AA==", "b": "2031-05-06"}
    rejections = db.load(
        change({"id": 9}, None, ID),
        change({"id": 1}, {}, ID),
        change(one, {}, pair, "u"),
        change(other, {}, pair, "u"),
        change(one | {"a": "not base64"}, {}, pair, "u"),
        change({"id": 1}, {"day": "2031-05-06"}, ID | {"day": SourceType(Kind.DATE)}),
        change(one, None, pair, "u"),
        table="{table}",
    )
    assert list(rejections) == [4]
    assert db.sql("SELECT * FROM t") == [(1, date(2031, 5, 6))]
    assert db.column("SELECT a FROM u") == [b"\0"]


def test_an_explicit_append_keeps_every_version(db):
    assert db.load(change({"id": 1}, {}, ID), change({"id": 1}, {}, ID), mode="append") == {}
    assert (db.column("SELECT id FROM t"), db.types()) == ([1, 1], {"id": "integer"})


def test_keys_that_differ_below_a_microsecond_do_not_merge(db):
    events = [change({"at": f"2031-05-06T07:08:09.123456{n}"}, {}, {"at": SourceType(Kind.TIMESTAMP)}) for n in (0, 1)]
    assert "finer than a microsecond" in db.load(*events)[1]
