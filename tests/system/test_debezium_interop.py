"""Mirrors the same changes by a real Debezium through `input.kafka`, and by Duto's own Inputs."""

import random
import struct

import psycopg
import pytest

from tests.support.connect import json_converter, mysql_source, postgres_source, running_connect
from tests.support.duto import postgres, query
from tests.support.elasticsearch_server import QUICK_START
from tests.support.jars import debezium_jars
from tests.support.mysql import MySqlSource
from tests.support.postgres_output import destination  # noqa: F401
from tests.support.schema_registry import schema_registry  # noqa: F401
from tests.support.servers import obtaining

KEEP_NULLS = json_converter("value", {"replace.null.with.default": "false"})
LAST = 999
"""The key of the row that each table gets last."""

POSTGRES_VALUES = {
    "boolean": ["true", "false"],
    "smallint": ["-32768", "32767"],
    "integer": ["-2147483648", "0"],
    "bigint": ["9223372036854775807", "-9223372036854775808"],
    "real": ["0.1", "NaN", "-Infinity", "3.4028235e38", "1e-45"],
    "double precision": ["0.1", "NaN", "Infinity", "1.7976931348623157e308", "-0"],
    "numeric(12,2)": ["19.90", "-0.05", "9999999999.99", "NaN"],
    "numeric": ["0.1000000000000000055511", "1e40", "19.90", "NaN", "Infinity"],
    "numeric(5,-2)": ["12300"],
    "numeric(3,5)": ["0.00123"],
    "money": ["1234.56", "-0.01"],
    "text": ["ação 😀", "", 'a\t"b"\n\\N', "null"],
    "varchar(10)": ["São Paulo", " "],
    "char(4)": ["SP", ""],
    "bytea": ["\\x00ff", ""],
    "date": ["2031-05-06", "1500-03-01", "0001-01-01", "infinity", "-infinity"],
    "time": ["07:08:09.123456", "00:00", "24:00"],
    "time(3)": ["07:08:09.123", "24:00"],
    "timetz": ["07:08:09.5+00", "07:08:09.5-03"],
    "timestamp": ["2031-05-06 07:08:09.123456", "1969-12-31 23:59:59.999999", "1500-03-01", "infinity", "-infinity"],
    "timestamp(0)": ["2031-05-06 07:08:09", "9999-12-31 23:59:59", "infinity"],
    "timestamptz": [
        "2031-05-06 07:08:09.123456-03",
        "1969-12-31 23:59:59.9+00",
        "1500-03-01 00:00+00",
        "infinity",
        "-infinity",
    ],
    "interval": ["1 year 2 mons 3 days 04:05:06.789012", "-1 day -00:00:01.5", "0", "1 mon -1 day", "100 hours"],
    "uuid": ["6f9619ff-8b86-d011-b42d-00c04fc964ff"],
    "json": ['{"a": 1.10, "b": [null]}', '"text"', "7", "null"],
    "jsonb": ['{"a": 0.1000000000000000055511, "ç": {}}', '"text"', "[]", "null"],
    "xml": ["<a>ç</a>"],
    "inet": ["10.0.0.1", "2001:db8::/32"],
    "cidr": ["10.0.0.0/8"],
    "macaddr": ["08:00:2b:01:02:03"],
    "bit(1)": ["1", "0"],
    "bit(10)": ["1000000011", "0000000001"],
    "varbit": ["101", "0010"],
    "oid": ["4294967295"],
    "point": ["(1.5,2)"],
    "tsvector": ["'a':1 'b'"],
    "int4range": ["[1,5)", "empty"],
    "daterange": ["[2031-05-06,)"],
    "tstzrange": ['["2031-05-06 07:08:09+00",)'],
    "mood": ["feliz"],
    "cents": ["12.30"],
    "citext": ["Ab"],
    "hstore": ["a=>1, b=>NULL"],
    "integer[]": ["{1,NULL,3}", "{}", "{{1,2},{3,4}}"],
    "text[]": ['{"a,b",NULL,"NULL",""}'],
    "boolean[]": ["{t,f}"],
    "numeric(6,2)[]": ["{19.90,NULL}"],
    "double precision[]": ["{0.1,NaN}"],
    "date[]": ["{2031-05-06}"],
    "timestamptz[]": ['{"2031-05-06 07:08:09.5+00"}'],
    "uuid[]": ["{6f9619ff-8b86-d011-b42d-00c04fc964ff}"],
    "jsonb[]": ['{"{\\"a\\": 1}"}'],
    "mood[]": ["{feliz,triste}"],
}

MYSQL_VALUES = {
    "boolean": [1, 0, 7],
    "tinyint unsigned": [255],
    "smallint": [-32768],
    "mediumint unsigned": [16777215],
    "int": [-(2**31)],
    "int unsigned": [2**32 - 1],
    "bigint": [-(2**63)],
    "bigint unsigned": [2**64 - 1, 1],
    "decimal(12,2)": ["19.90", "-0.05"],
    "decimal(65,30)": ["0.1000000000000000055511", "-1e34"],
    "float": ["0.1", "-1.5e30"],
    "double": ["0.1", "1.7976931348623157e308"],
    "bit(1)": [1, 0],
    "bit(10)": [515, 1],
    "char(4)": ["SP", ""],
    "varchar(20)": ["ação 😀", "", 'a\t"b"\n\\N ', "null"],
    "varchar(20) charset latin1": ["ação €"],
    "mediumtext": ["ç" * 50_000],
    "binary(4)": [b"\xff\0", b""],
    "varbinary(4)": [b"\0\xff\0", b""],
    "blob": [bytes(range(256))],
    "date": ["2031-05-06", "1500-03-01", "9999-12-31", "0001-01-01"],
    "time": ["07:08:09", "00:00:00", "24:00:00", "838:59:59", "-00:00:01"],
    "time(6)": ["07:08:09.123456", "-01:02:03.5"],
    "datetime": ["2031-05-06 07:08:09", "1500-03-01 00:00:00"],
    "datetime(6)": ["2031-05-06 07:08:09.123456", "1969-12-31 23:59:59.999999"],
    "timestamp(3) null": ["2031-05-06 09:00:00.123", "1970-01-01 00:00:01"],
    "year": [2031, 1901],
    "enum('feliz','a,b')": ["feliz", "a,b"],
    "set('a','b','c')": ["a,c", ""],
    "json": ['{"a": 1.5, "ç": [null, 18446744073709551615]}', '"text"', "[]", "null"],
    "point": [struct.pack("<IBIdd", 0, 1, 1, 1.5, 2)],
    "int default 7": [1],
}


@pytest.fixture(scope="module")
def connect(broker, programs):
    with obtaining():
        java = [programs.find("java"), QUICK_START, "-XX:+UseSerialGC", "-cp", debezium_jars(programs) / "*"]
    with running_connect(java, {"bootstrap.servers": broker.bootstrap_servers}) as worker:
        yield worker


class Mirrors:
    """Loads a source's tables into the schema `debezium` by nodes 1 and 2, and into `direct` by nodes 3 and 4."""

    def __init__(self, pipeline, connect, database):
        self._pipeline, self._connect, self._database = pipeline, connect, database

    def publish(self, schema, tables, type, config, **reading):
        name, secret = self._pipeline.name, self._pipeline.duto.secret(self._database)
        self._tables = tables
        topics = [f"{name}.{schema}.{table}" for table in tables]
        self._pipeline.publish(
            {"id": 1, "type": "input.kafka", "config": {"topics": topics, "format": "debezium", **reading}},
            postgres(2, ["n1"], secret, "debezium.{table}"),
            {"id": 3, "type": type, "config": config | {"tables": tables}},
            postgres(4, ["n3"], secret, "direct.{table}"),
        )

    def wait_for_row(self, id):
        def has_arrived(_):
            self._connect.require_healthy()
            names = [f"{schema}.{table}" for schema in ("debezium", "direct") for table in self._tables]
            return all(query(self._database, f"SELECT id FROM {name} WHERE id = {id}") for name in names)

        try:
            self._pipeline.wait(has_arrived, f"row {id} in every table", 120)
        except AssertionError as error:
            raise AssertionError(f"{error}\nDead letters: {self.dead_letters()}") from None
        self._pipeline.wait_caught_up()

    def dead_letters(self):
        return [(node, letter["error"]) for node in (1, 2, 3, 4) for letter in self._pipeline.dead_letters(node)]


@pytest.fixture
def mirrors(pipeline, connect, database):
    return Mirrors(pipeline, connect, database)


class EveryType:
    """The table `tipos`, with a column for each type. Each kind of change happens to each of the type's values."""

    def __init__(self, execute, values):
        self._execute = execute
        self.types = {f"c{index}": type for index, type in enumerate(values)}
        count = max(map(len, values.values())) + 1
        self._rows = list(zip(*([*each, *[None] * (count - len(each))] for each in values.values()), strict=True))
        execute(f"CREATE TABLE tipos (id int PRIMARY KEY, {', '.join(map(' '.join, self.types.items()))})")
        for first in (0, 100, 200, 300):
            self._insert(first)

    def change(self):
        """Leaves the rows from 0 as the snapshot has them."""
        assignments = ", ".join(f"{name} = %s" for name in self.types)
        for id, row in enumerate(reversed(self._rows), 100):
            self._execute(f"UPDATE tipos SET {assignments} WHERE id = {id}", *row)
        self._execute("UPDATE tipos SET id = id + 200 WHERE id BETWEEN 200 AND 299")
        self._execute("DELETE FROM tipos WHERE id BETWEEN 300 AND 399")
        self._insert(500)
        self._execute(f"INSERT INTO tipos (id) VALUES ({LAST})")

    def _insert(self, first):
        for id, row in enumerate(self._rows, first):
            self._execute(f"INSERT INTO tipos VALUES ({id}{', %s' * len(row)})", *row)


def postgres_differences(db, table, mirror):
    """Returns each column and value that the mirror has otherwise, once that is read as the source's type."""
    found = set()
    for name, type in db.types(table).items():
        # An array is JSON in a mirror.
        from_json = f"(jsonb_populate_record(NULL::{table}, jsonb_build_object('{name}', m.{name}))).{name}"
        pairs = f"SELECT s.{name}::text, {{}}::text FROM {table} s JOIN {mirror} m USING (id)"
        try:
            rows = db.sql(pairs.format(from_json if type.endswith("[]") else f"m.{name}::text::{type}"))
        except (psycopg.DataError, psycopg.InternalError, psycopg.errors.SyntaxError):
            rows = db.sql(pairs.format(f"m.{name}"))
        found |= {(type, source, mirrored) for source, mirrored in rows if source != mirrored}
    return found


def keys(db, table):
    return db.column(f"SELECT id FROM {table} ORDER BY id")


def different_types(db, types):
    """Returns the types that the two mirrors store differently, with Debezium's choice and then Duto's."""
    theirs, ours = db.types("debezium.tipos"), db.types("direct.tipos")
    assert list(theirs) == list(ours) == ["id", *types]
    return {type: (theirs[name], ours[name]) for name, type in types.items() if theirs[name] != ours[name]}


def create_large_rows(db, table):
    """Gives three rows values that are stored out of line, so that the log leaves them out of other updates."""
    db.sql(
        f"CREATE TABLE {table} (id int PRIMARY KEY, uf text DEFAULT 'SP', nota text, doc jsonb, anexo bytea, "
        "itens integer[], medidas double precision[])"
    )
    seeded = random.Random(1)
    for id in (1, 2, 3):
        text, numbers = seeded.randbytes(50_000).hex(), [seeded.getrandbits(31) for _ in range(5000)]
        row = [id, text, f'["{text[:20_000]}"]', seeded.randbytes(20_000), numbers, numbers]
        db.admin.execute(f"INSERT INTO {table} VALUES (%s, 'RJ', %s, %s, %s, %s, %s)", row)


def avro_converters(registry):
    """Returns the settings of Apicurio's converter, in the Schema Registry's wire format."""
    options = {
        "url": registry.url.replace("ccompat/v6", "registry/v2"),
        "auto-register": "true",
        "as-confluent": "true",
        "use-id": "contentId",
        "headers.enabled": "false",
    }
    converter = {"": "io.apicurio.registry.utils.converter.AvroConverter"}
    converter |= {f".apicurio.registry.{name}": value for name, value in options.items()}
    return {f"{part}.converter{name}": value for part in ("key", "value") for name, value in converter.items()}


@pytest.mark.parametrize("form", ["json", pytest.param("avro", marks=pytest.mark.soak)])
def test_postgres_is_mirrored_alike_apart_from_what_debezium_loses(duto, pipeline, db, connect, mirrors, request, form):
    db.sql("CREATE EXTENSION hstore; CREATE EXTENSION citext")
    db.sql("CREATE TYPE mood AS ENUM ('feliz', 'triste'); CREATE DOMAIN cents AS numeric(8, 2)")
    tipos = EveryType(lambda statement, *row: db.admin.execute(statement, row or None), POSTGRES_VALUES)
    large = ["by_key", "by_row"]
    for table in large:
        create_large_rows(db, table)
    db.sql("ALTER TABLE by_row REPLICA IDENTITY FULL")
    settings = postgres_source(pipeline.name, db.dsn) | KEEP_NULLS | {"interval.handling.mode": "string"}
    reading = {}
    if form == "avro":
        registry = request.getfixturevalue("registry")
        settings |= avro_converters(registry) | {"schema.name.adjustment.mode": "avro"}
        reading = {"schema_registry": registry.url}
    with connect.connector(pipeline.name, settings | {"slot.drop.on.stop": "true"}):
        mirrors.publish(
            "public", ["tipos", *large], "input.postgres_cdc", {"dsn": {"secret": duto.secret(db.dsn)}}, **reading
        )
        mirrors.wait_for_row(3)
        tipos.change()
        for table in large:
            db.sql(f"UPDATE {table} SET uf = NULL WHERE id = 1")
            db.sql(f"UPDATE {table} SET id = 20 WHERE id = 2")
            db.sql(f"INSERT INTO {table} (id) VALUES ({LAST})")
        mirrors.wait_for_row(LAST)

    for table in ("tipos", *large):
        assert keys(db, f"direct.{table}") == keys(db, table)
        assert postgres_differences(db, table, f"direct.{table}") == set()
    for table in ("tipos", "by_row"):
        assert keys(db, f"debezium.{table}") == keys(db, table)
    # Apicurio's converter sends a column's default in place of a null.
    defaults = {("text", None, "SP")} if form == "avro" else set()
    assert postgres_differences(db, "by_row", "debezium.by_row") == defaults
    assert postgres_differences(db, "tipos", "debezium.tipos") == {
        # Debezium loses these, or a part of them.
        ("numeric", "NaN", None),
        ("numeric", "Infinity", None),
        ("numeric(12,2)", "NaN", None),
        ("numeric", "19.90", "19.9"),
        ("bit varying", "0010", "10"),
        ("integer[]", "{{1,2},{3,4}}", "{NULL,NULL}"),
        ("time with time zone", "07:08:09.5-03", "10:08:09.5+00"),
        # It gives these another type.
        ("bit(1)", "0", "false"),
        ("bit(1)", "1", "true"),
        ("hstore", '"a"=>"1", "b"=>NULL', '{"a": "1", "b": null}'),
    }
    assert different_types(db, tipos.types) == {
        "money": ("numeric", "numeric(19,2)"),
        "bit(1)": ("boolean", "text"),
        "hstore": ("jsonb", "text"),
    }
    # Without the whole old row, Debezium loses an untouched array of floats, and cannot move a row to a new key.
    [(type, _, mirrored)] = postgres_differences(db, "by_key", "debezium.by_key") - defaults
    assert (type, mirrored, keys(db, "debezium.by_key")) == ("double precision[]", None, [1, 3, LAST])
    [(node, reason)] = mirrors.dead_letters()
    assert (node, "REPLICA IDENTITY FULL" in reason) == (1, True)


def mysql_text(name, type):
    """Returns the SQL that writes a MySQL column as PostgreSQL would read it."""
    if "binary" in type or type == "blob":
        return rf"CONCAT('\\x', HEX({name}))"
    special = {
        "bit(1)": "BIN({0})",
        "bit(10)": "LPAD(BIN({0}), 10, '0')",
        "point": "CONCAT('(', ST_X({0}), ',', ST_Y({0}), ')')",
    }
    return special.get(type, "CAST({0} AS CHAR)").format(name)


def mysql_differences(source, db, types, mirror):
    """Returns each column and value that the mirror has otherwise, once the source's is read as the mirror's type."""
    assert keys(db, mirror) == [id for (id,) in source.sql("SELECT id FROM tipos ORDER BY id")]
    found, mirror_types = set(), db.types(mirror)
    for name, type in types.items():
        mirrored = dict(db.sql(f"SELECT id, {name}::text FROM {mirror}"))
        for id, text in source.sql(f"SELECT id, {mysql_text(name, type)} FROM tipos"):
            try:
                [(expected,)] = db.admin.execute(f"SELECT %s::{mirror_types[name]}::text", [text])
            except psycopg.DataError:
                expected = text
            if mirrored[id] != expected:
                found.add((type, text, mirrored[id]))
    return found


@pytest.mark.parametrize("exact", [True, False], ids=["as advised", "defaults"])
def test_mysql_is_mirrored_alike(duto, pipeline, db, connect, mirrors, mysql_server, exact):
    with MySqlSource(mysql_server) as source:
        source.sql(f"GRANT RELOAD, SHOW DATABASES ON *.* TO {source.username}")  # Only Debezium needs these.
        source.sql("SET time_zone = '+00:00'")
        tipos = EveryType(source.sql, MYSQL_VALUES)
        settings = mysql_source(pipeline.name, source.settings, connect.folder)
        if exact:
            settings |= KEEP_NULLS | {"bigint.unsigned.handling.mode": "precise", "enable.time.adjuster": "false"}
        with connect.connector(pipeline.name, settings):
            config = source.settings | {"password": {"secret": duto.secret(source.settings["password"])}}
            mirrors.publish(source.database, ["tipos"], source.type, config)
            mirrors.wait_for_row(3)
            tipos.change()
            mirrors.wait_for_row(LAST)

        assert mirrors.dead_letters() == []
        lost = mysql_differences(source, db, tipos.types, "debezium.tipos")
        if exact:
            assert lost == set()
            assert different_types(db, tipos.types) == {}
        else:
            assert lost == {
                ("bigint unsigned", "18446744073709551615", "-1"),
                ("date", "0001-01-01", "2001-01-01"),
                ("int default 7", None, "7"),
            }
        assert mysql_differences(source, db, tipos.types, "direct.tipos") == set()
