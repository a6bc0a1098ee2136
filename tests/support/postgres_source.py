"""A PostgreSQL database to mirror."""

import uuid

import psycopg
from psycopg.conninfo import make_conninfo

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
        if self._connection:
            self._connection.close()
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
