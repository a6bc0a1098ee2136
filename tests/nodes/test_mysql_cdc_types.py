"""Checks that `input.mysql_cdc` gives each type one value, from a snapshot and from the log, on real servers."""

# ruff: noqa: F811

import json
import random
import struct
from decimal import Decimal

from tests.support.cdc import decoded
from tests.support.mysql_mirror import only_mysql, reader, source  # noqa: F401
from tests.support.postgres_output import destination  # noqa: F401

WIDE = "9" * 35 + "." + "1234567890" * 3
LABELS = ",".join(f"'m{n}'" for n in range(300))
MEMBERS = ",".join(f"'m{n}'" for n in range(64))
# Each is a declaration, the type in events, and pairs of SQL and the JSON that it must become.
TYPES = [
    ("tinyint", "int16", ("-128", -128)),
    ("year", "int32", ("0", 0), ("1901", 1901), ("2155", 2155)),
    ("tinyint unsigned", "int16", ("255", 255)),
    ("boolean", "int16", ("true", 1), ("2", 2)),
    ("smallint unsigned", "int32", ("65535", 65535)),
    ("mediumint", "int32", ("-8388608", -8388608)),
    ("int(8) zerofill", "int64", ("4294967295", 4294967295), ("7", 7)),
    ("bigint", "int64", ("-9223372036854775808", -(2**63))),
    ("bit(1)", "bool", ("1", True), ("0", False)),
    ("bit(10)", "text", ("5", "0000000101")),
    ("bit(64)", "text", ("18446744073709551615", "1" * 64)),
    ("bigint unsigned", "decimal(20,0)", ("18446744073709551615", 2**64 - 1)),
    ("decimal(65,30)", "decimal(65,30)", (WIDE, Decimal(WIDE)), (f"-{WIDE}", Decimal(f"-{WIDE}"))),
    ("decimal(6,2) zerofill", "decimal(6,2)", ("1.5", Decimal("1.50")), ("0", 0)),
    ("decimal(4,4)", "decimal(4,4)", ("-0.0001", Decimal("-0.0001"))),
    ("decimal(18,0)", "decimal(18,0)", ("-1000000000", -(10**9))),
    ("float", "float32", ("1.2345678", Decimal("1.2345678")), ("-3.4e38", Decimal("-3.4e38")), ("0.1", Decimal("0.1"))),
    ("float(7,3)", "float32", ("1.1", Decimal("1.1"))),
    (
        "double",
        "float64",
        ("1e15", 10**15),
        ("5e-324", Decimal("5e-324")),
        ("0.1e0 + 0.2e0", Decimal("0.30000000000000004")),
    ),
    ("date", "date", ("'0001-01-01'", "0001-01-01"), ("'9999-12-31'", "9999-12-31"), ("'0000-00-00'", "-infinity")),
    ("datetime", "timestamp", ("'2024-02-29 23:59:50'", "2024-02-29T23:59:50"), ("0", "-infinity")),
    ("datetime(3)", "timestamp", ("'1000-01-01 00:00:00.12'", "1000-01-01T00:00:00.12"), ("0", "-infinity")),
    ("datetime(6)", "timestamp", ("'9999-12-31 23:59:59.999999'", "9999-12-31T23:59:59.999999")),
    ("datetime(2)", "timestamp", ("'2020-10-10 10:10:10'", "2020-10-10T10:10:10")),
    ("date", "date", ("'2020-10-10'", "2020-10-10"), ("'2020-10-20'", "2020-10-20")),
    ("timestamp NULL", "timestamptz", ("'2026-03-01 09:00:00'", "2026-03-01T12:00:00Z"), ("0", "-infinity")),
    ("timestamp(1) NULL", "timestamptz", ("'1970-01-01 00:00:00.5'", "1970-01-01T03:00:00.5Z")),
    ("time", "interval", ("'838:59:59'", "PT838H59M59S"), ("'-838:59:59'", "PT-838H-59M-59S"), ("0", "PT0S")),
    ("time(2)", "interval", ("'-00:00:00.01'", "PT-0.01S"), ("'-01:00:10.5'", "PT-1H-10.5S")),
    ("time(4)", "interval", ("'-00:01:00.0001'", "PT-1M-0.0001S")),
    ("time(6)", "interval", ("'-00:00:01.000001'", "PT-1.000001S"), ("'09:30:00'", "PT9H30M")),
    ("point", "text", ("POINT(1, -2.5)", "(1,-2.5)")),
    ("geometry", "text", ("ST_GeomFromText('LINESTRING(0 0,1 1)', 3857)", "SRID=3857;LINESTRING(0 0,1 1)")),
    ("char(5)", "text", ("' a  '", " a"), ("''", "")),
    ("char(255)", "text", ("REPEAT('😀', 255)", "😀" * 255)),
    ("char(3) CHARACTER SET utf16", "text", ("'😀 '", "😀")),
    ("varchar(20)", "text", (r"""'a"\\\n%b\t '""", 'a"\\\n%b\t ')),
    ("varchar(300) CHARACTER SET latin1", "text", ("'pão € “a”'", "pão € “a”"), ("X'81'", "\x81")),
    ("tinytext CHARACTER SET sjis", "text", ("'日本ｶa'", "日本ｶa")),
    ("longtext", "text", ("REPEAT('é', 40000)", "é" * 40000), ("''", "")),
    ("binary(4)", "bytes", ("X'01'", "AQAAAA=="), ("''", "AAAAAA==")),
    ("varbinary(4)", "bytes", ("X'FF00'", "/wA=")),
    ("mediumblob", "bytes", ("X'FB'", "+w=="), ("''", "")),
    ("enum('a', 'b''c', '😀')", "text", ("'😀'", "😀"), ("2", "b'c"), ("'wrong'", "")),
    ("enum('não', 'sim') CHARACTER SET latin1", "text", ("1", "não")),
    (f"enum({LABELS})", "text", ("300", "m299")),
    ("set('a', 'é', 'c')", "text", ("'c,é'", "é,c"), ("''", "")),
    (f"set({MEMBERS})", "text", ("'m63,m0'", "m0,m63")),
    ("int INVISIBLE", "int32", ("7", 7)),
]
MYSQL_TYPES = [
    ("vector(2)", "json", ("STRING_TO_VECTOR('[0.1, 2]')", [Decimal("0.1"), 2])),
    ("text CHARACTER SET cp1251", "text", ("'я'", "я")),
    ("json", "json", ("""'{"b": [1, 2.5, true, null], "a": "é"}'""", {"a": "é", "b": [1, Decimal("2.5"), True, None]})),
    (
        "json",
        "json",
        (
            "JSON_ARRAY(19.90, DATE '2026-03-01', TIME '-08:01:01')",
            [Decimal("19.90"), "2026-03-01", "-08:01:01.000000"],
        ),
        ("JSON_ARRAY(TIMESTAMP '2026-03-01 01:02:03.5')", ["2026-03-01 01:02:03.500000"]),
        ("JSON_ARRAY(UNHEX(REPEAT('00', 58)))", [f"base64:type15:{'A' * 76}\nAA=="]),
    ),
]
MARIADB_TYPES = [
    (
        "uuid",
        "uuid",
        ("'123e4567-e89b-12d3-a456-426655440000'", "123e4567-e89b-12d3-a456-426655440000"),
        ("'01890a5d-ac96-774b-bcce-b302099a8057'", "01890a5d-ac96-774b-bcce-b302099a8057"),
    ),
    ("inet6", "text", ("'2001:db8::'", "2001:db8::"), ("'::ffff:1.2.3.4'", "::ffff:1.2.3.4")),
    ("inet4", "text", ("'10.1.0.0'", "10.1.0.0")),
    ("json", "text", ("""'{"b":1.0}'""", '{"b":1.0}')),
    ("text UNIQUE", "text", ("'a'", "a")),  # The log has a hidden column for its hash.
    ("blob COMPRESSED", "bytes", ("REPEAT('aaa', 100)", "YWFh" * 100), ("'aaa'", "YWFh"), ("''", "")),
    ("varchar(255) COMPRESSED CHARACTER SET latin1", "text", ("REPEAT('é', 255)", "é" * 255), ("'a'", "a")),
]


def snapshot_and_stream(source, reader, columns, rows):
    """Returns the events of rows, given as SQL, after checking that a snapshot and the log give the same bytes."""
    names = ", ".join(f"c{index}" for index in range(len(columns)))
    definitions = ", ".join(f"c{index} {column}" for index, column in enumerate(columns))
    source.sql("SET sql_mode = 'ALLOW_INVALID_DATES'")
    source.sql(f"CREATE TABLE t (id int PRIMARY KEY, {definitions})")
    assert reader.drain() == []
    for id, row in enumerate(rows):
        source.sql(f"INSERT INTO t (id, {names}) VALUES ({id}, {', '.join(row)})")
    source.sql("UPDATE t SET id = id - 100000 ORDER BY id")
    streamed = [message for message in reader.drain()[len(rows) :] if message.value]
    reader.restart(tables=[{"name": "t", "snapshot": 2}])
    snapshotted = reader.drain()
    assert len(streamed) == len(snapshotted) == len(rows)
    for first, second in zip(streamed, snapshotted, strict=True):
        assert first.value.split(b',"c') == second.value.split(b',"c')
        assert first.key == second.key
        assert all(first.header(name) == second.header(name) for name in ("duto-types", "duto-json-nulls"))
    return snapshotted


def test_each_type_has_one_value_which_postgresql_accepts(source, reader, db):
    types = TYPES + (MARIADB_TYPES if source.server.is_mariadb else MYSQL_TYPES)
    types += [(f"int AS (id * 0 + 5) {kind}", "int32", *[("DEFAULT", 5)] * 4) for kind in ("VIRTUAL", "STORED")]
    rows = [[(*pairs, *[("NULL", None)] * 4)[index] for _, _, *pairs in types] for index in range(4)]
    messages = snapshot_and_stream(
        source, reader, [each[0] for each in types], [[sql for sql, _ in row] for row in rows]
    )
    assert list(json.loads(messages[0].header("duto-types")).values())[1:] == [each[1] for each in types]
    for message, row in zip(messages, rows, strict=True):
        assert list(decoded(message.value).values())[1:] == [value for _, value in row]
    assert not db.load(*messages, mode="upsert")
    assert db.column("SELECT count(*) FROM t") == [4]


def test_a_date_that_is_in_no_calendar_is_kept_as_it_is(source, reader):
    rows = [["'2024-00-10'", "'2024-02-31 01:00:00'"]]
    (message,) = snapshot_and_stream(source, reader, ["date", "datetime"], rows)
    assert list(decoded(message.value).values())[1:] == ["2024-00-10", "2024-02-31T01:00:00"]


def test_text_in_every_character_set_is_what_the_server_converts_it_to(source, reader):
    charsets = [name for name, *_ in source.sql("SHOW CHARACTER SET") if name != "binary"]
    text = "'a\\\\~ãç€Ωяאعąİ日本語ｶ한\uff5e①😀'"
    columns = [f"varchar(30) CHARACTER SET {name}" for name in charsets]
    (message,) = snapshot_and_stream(source, reader, columns, [[f"CONVERT({text} USING {name})" for name in charsets]])
    converted = ", ".join(f"CONVERT(c{index} USING utf8mb4)" for index in range(len(charsets)))
    assert [tuple(decoded(message.value).values())[1:]] == source.sql(f"SELECT {converted} FROM t")


@only_mysql
def test_random_json_documents_have_the_servers_own_text(source, reader):
    generator = random.Random(1)

    def document(depth):
        kind = generator.randrange(7 if depth else 5)
        if kind == 5:
            return [document(depth - 1) for _ in range(generator.randrange(8))]
        if kind == 6:
            return {str(document(0)): document(depth - 1) for _ in range(generator.randrange(8))}
        return [
            generator.choice([None, True, False, -0.0, 2**64 - 1]),
            generator.randrange(-(2**63), 2**63) >> generator.randrange(64),
            round(generator.uniform(-9, 9), generator.randrange(17)) * 10.0 ** generator.randrange(-20, 20),
            struct.unpack(">d", b"\x6f" + generator.randbytes(7))[0],
            "".join(generator.choices('a"\\/\0\x1f\x7f\b\f\n\r\té😀', k=generator.choice([0, 3, 200]))),
        ][kind]

    documents = [document(4) for _ in range(150)] + [{"large": ["x" * 70_000, 2**31 - 1, -5, {"a": True}]}]
    rows = [[f"CONVERT(X'{json.dumps(each).encode().hex()}' USING utf8mb4)"] for each in documents]
    assert json.loads(snapshot_and_stream(source, reader, ["json"], rows)[-1].value)["c0"] == documents[-1]


@only_mysql
def test_a_null_document_is_no_sql_null_and_an_index_on_documents_adds_no_column(source, reader):
    column = "json, INDEX ((CAST(c0->'$.a' AS UNSIGNED ARRAY))), INDEX ((id + 1))"
    messages = snapshot_and_stream(source, reader, [column], [["'null'"], ["NULL"], ["""'{"a": [1, 2]}'"""]])
    assert [message.header("duto-json-nulls") for message in messages] == [b'["c0"]', None, None]
    assert [decoded(message.value)["c0"] for message in messages] == [None, None, {"a": [1, 2]}]


def test_a_snapshot_and_a_repair_find_keys_of_every_type_in_the_servers_order(source, reader):
    keys = {
        "varchar(9) CHARACTER SET latin1 COLLATE latin1_german2_ci": ["'B'", "'ä'", "'a\\'\\\\'", "'€'", "''"],
        "varchar(9)": ["'Z'", "'a'", "'é'", "'😀'"],
        "char(3) CHARACTER SET sjis": ["'日'", "'本'", "'a'"],
        "enum('z', 'a''', '1')": ["'z'", "2", "3", "'wrong'"],
        "set('z', 'a')": ["''", "'z'", "'a'", "'z,a'"],
        "bigint unsigned": ["18446744073709551615", "18446744073709551614", "0"],
        "decimal(40,20)": ["1.00000000000000000001", "1.00000000000000000002", "-1"],
        "float": ["0.1", "1.2345678", "1.2345679", "-1e30"],
        "bit(9)": ["0", "49", "256"],
        "bit(1)": ["0", "1"],
        "binary(2)": ["''", "X'01'", "X'FF27'"],
        "year": ["0", "1999", "2000"],
        "date": ["0", "'2024-00-10'", "'2024-02-31'", "'2024-03-01'"],
        "timestamp(3)": ["0", "'2024-01-01 00:00:00.5'", "'2024-01-01 00:00:00'"],
        "time(1)": ["'-100:00:00'", "'-00:00:00.5'", "'09:00:00'", "'100:00:00'"],
    }
    if source.server.is_mariadb:
        keys["uuid"] = ["'ff3e4567-e89b-12d3-a456-006655440000'", "'003e4567-e89b-12d3-a456-ff6655440000'"]
        keys["inet6"] = ["'::1'", "'ff::'", "'10::'"]
    source.sql("SET sql_mode = 'ALLOW_INVALID_DATES'")
    source.sql("CREATE TABLE t (unused int)")
    for index, (declaration, values) in enumerate(keys.items()):
        source.sql(f"CREATE TABLE k{index} (`a'%` {declaration}, n int, PRIMARY KEY (`a'%`, n))")
        source.sql(f"INSERT INTO k{index} VALUES " + ",".join(f"({value}, {n})" for value in values for n in (1, 2)))
    reader.restart(tables=["k*"], page_rows=3)
    messages = reader.drain()
    found = {source.route(f"k{index}"): [] for index in range(len(keys))}
    for message in messages:
        found[message.route].append(message.key.decode())
    counts = [(declaration, len(each), len(set(each))) for declaration, each in zip(keys, found.values(), strict=True)]
    assert counts == [(declaration, 2 * len(values), 2 * len(values)) for declaration, values in keys.items()]

    reader.checkpoints |= {f"repair/{route}": {"route": route, "keys": each} for route, each in found.items()}
    reader.restart(page_rows=100)
    assert sorted((each.route, each.value) for each in reader.drain()) == sorted((m.route, m.value) for m in messages)
