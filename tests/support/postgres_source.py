"""A PostgreSQL database to mirror, and what the tests of `input.postgres_cdc` share."""

import uuid

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from tests.support.cdc import LogReader, decoded, summarize
from tests.support.servers import new_database


class PostgresSource:
    """A new database, and a role that has only the privileges that the manual asks for. It owns the tables."""

    type = "input.postgres_cdc"

    def __init__(self, server):
        self.server = server
        self.admin_dsn = new_database(server)
        self.user, self.password = f"u{uuid.uuid4().hex[:12]}", uuid.uuid4().hex
        self.database = self.admin("SELECT current_database()")[0][0]
        self.admin(
            f"CREATE ROLE {self.user} LOGIN REPLICATION PASSWORD '{self.password}';"
            f"GRANT CREATE ON DATABASE {self.database} TO {self.user}; GRANT CREATE ON SCHEMA public TO {self.user}"
        )
        self.dsn = make_conninfo(self.admin_dsn, user=self.user, password=self.password)
        self._connection = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """Drops the database, and with it any slot, which would otherwise hold the shared server's WAL."""
        self.disconnect()
        self.server.start()
        with psycopg.connect(self.server.dsn(), autocommit=True) as connection:
            active = "SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots WHERE database = %s"
            connection.execute(active, [self.database])
            connection.execute(f"ALTER DATABASE {self.database} ALLOW_CONNECTIONS false")
            connection.execute(active, [self.database])
            connection.execute(f"DROP DATABASE {self.database} WITH (FORCE)")

    @property
    def settings(self):
        return {"dsn": self.dsn}

    def disconnect(self):
        if self._connection:
            self._connection.close()

    def sql(self, statement, *parameters):
        if self._connection is None or self._connection.closed:
            self._connection = psycopg.connect(self.dsn, autocommit=True)
        cursor = self._connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else []

    def admin(self, statement, *parameters):
        with psycopg.connect(self.admin_dsn, autocommit=True) as connection:
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else []

    def slots(self):
        """Returns the names of the database's replication slots."""
        query = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"
        return [name for (name,) in self.admin(query)]


PLAIN = "id int PRIMARY KEY, v text"


@pytest.fixture
def source(postgres_server):
    with PostgresSource(postgres_server) as made:
        yield made


@pytest.fixture
def reader(source, bootstrap_servers, tmp_path):
    made = LogReader(source, bootstrap_servers, tmp_path, tables=["t"])
    yield made
    made.restart()


def put(source, first, last, table="t"):
    source.sql(f"INSERT INTO {table} (id, v) SELECT n, 'v' || n FROM generate_series({first}, {last}) n")


def start_following(source, reader, rows=3, columns=PLAIN, **settings):
    source.sql(f"CREATE TABLE t ({columns})")
    put(source, 1, rows)
    reader.restart(**settings)
    assert summarize(reader.drain()) == [("snapshot", id) for id in range(1, rows + 1)]


def require_mirror(source, reader, table="t", route="public-t"):
    """Checks that the compacted topic would rebuild the table. A row may lack a column that is null."""
    expected = [decoded(text) for (text,) in source.sql(f"SELECT jsonb_strip_nulls(to_jsonb(x))::text FROM {table} x")]
    columns = {name for row in expected for name in row}
    rows = [{k: v for k, v in row.items() if v is not None and k in columns} for row in reader.latest(route)]
    mirrored, wanted = (sorted(sorted(row.items()) for row in each) for each in (rows, expected))
    assert mirrored == wanted, f"{mirrored!s:.500} != {wanted!s:.500}"
