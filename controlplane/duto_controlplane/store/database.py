"""Opens the store, migrates its schema, and runs its transactions."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError

from duto_controlplane.errors import CannotStart, ServiceUnavailable
from duto_controlplane.store import lease, schema
from duto_i18n import tr

VERSION_TABLE = "duto_schema_version"


class NotLeader(ServiceUnavailable):
    code = "no_leader"


class Leader(NamedTuple):
    """The server that writes to the store. The term rises each time that a server takes over."""

    term: int
    url: str


class Store:
    """The control plane's database. Only one server at a time, the leader, writes to it and migrates its schema.

    Opening the store makes this server the leader, or fails. A `replica` instead only reads until `try_lead` succeeds.
    """

    def __init__(self, url: str, *, replica: bool = False, lease_seconds: float = lease.SECONDS) -> None:
        self.engine = open_engine(url, lease_seconds)
        self._replica = replica
        self._lease = lease.Lease(self.engine, lease_seconds) if self.engine.dialect.name == "postgresql" else None
        try:
            if replica and not self._lease:
                raise CannotStart(
                    tr("replicas share a PostgreSQL store. Set DUTO_DATABASE, or unset DUTO_ADVERTISE_URL")
                )
            with startup_errors():
                if not replica and not self.try_lead():
                    raise CannotStart(
                        tr(
                            "another `duto up` is using this database. Stop it first; one that has crashed releases "
                            "it within {seconds:g} s. To run replicas, give each its DUTO_ADVERTISE_URL",
                            seconds=lease_seconds,
                        )
                    )
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._lease:
            self._lease.close()
        self.engine.dispose()

    def try_lead(self) -> bool:
        """Becomes the leader and migrates the schema. Returns False if another server leads."""
        if self._lease:
            return self._lease.take(_migrate)
        with self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")  # SQLite's driver would commit each DDL statement alone.
            _migrate(connection)
        return True

    @property
    def replaced(self) -> bool:
        """Returns whether another server has taken over from this one, which is final."""
        return self._lease is not None and self._lease.lost

    def require_lead(self) -> None:
        """Raises `NotLeader` unless this server still leads, without asking the database.

        A server that is not a replica has no rival, so it continues while the database is unavailable.
        """
        if self.replaced:
            raise NotLeader(tr("another `duto up` has taken over the store. Try again"))
        if self._replica and self._lease and not self._lease.is_valid():
            raise NotLeader(tr("this replica cannot confirm with the store that it leads. Try again"))

    def announce(self, url: str) -> None:
        """Tells the other replicas where to send requests."""
        with self.write(quiet=True) as connection:
            connection.execute(schema.installation.update().values(leader_url=url))

    def leader(self) -> Leader | None:
        """Returns the server that has announced itself in this term. Every later schema must keep these two columns."""
        with self.read() as connection:
            if connection.scalar(select(func.to_regclass(schema.installation.name))) is None:
                return None
            term, url = connection.execute(select(schema.installation.c.term, schema.installation.c.leader_url)).one()
        return Leader(term, url) if url else None

    def read(self) -> Connection:
        return self.engine.connect()

    @contextmanager
    def write(self, *, quiet: bool = False) -> Iterator[Connection]:
        """Opens a transaction. Its first statement raises the revision, so writers take turns and read current data.

        That statement also checks the term, and keeps a new term from beginning. A `quiet` write leaves the revision as
        it is, for changes that the reconciler need not see.
        """
        self.require_lead()
        raise_revision = schema.installation.update().values(
            revision=schema.installation.c.revision + (0 if quiet else 1)
        )
        if self._lease:
            raise_revision = raise_revision.where(schema.installation.c.term == self._lease.term)
        with self.engine.begin() as connection:
            if not connection.execute(raise_revision).rowcount:
                raise NotLeader(tr("another `duto up` has taken over the store, and nothing was written. Try again"))
            yield connection

    def revision(self) -> int:
        """Returns a number that rises with every write that is not `quiet`."""
        with self.read() as connection:
            return int(connection.execute(select(schema.installation.c.revision)).scalar_one())

    def identity(self) -> str:
        """Returns the id that tells this store from every other, except its own backups."""
        with self.read() as connection:
            return str(connection.execute(select(schema.installation.c.identity)).scalar_one())

    def timed_since(self) -> int:
        """Returns when a store of format 1 was migrated, in milliseconds. See the runtime's `time_suffix`."""
        with self.read() as connection:
            return int(connection.execute(select(schema.installation.c.timed_since)).scalar_one())

    def bind_cluster(self, cluster_id: str, *, replace: bool) -> None:
        """Stores the Kafka cluster's id.

        Refuses another cluster than the topics are in, unless told to `replace` it.
        """
        with self.write() as connection:
            if not replace:
                require_cluster(connection, cluster_id)
            connection.execute(schema.installation.update().values(cluster_id=cluster_id))


@contextmanager
def startup_errors() -> Iterator[None]:
    """Turns a database error into `CannotStart`."""
    try:
        yield
    except DBAPIError as error:
        raise CannotStart(tr("the store cannot be opened: {error}", error=error.orig)) from None


def require_cluster(connection: Connection, cluster_id: str) -> None:
    """Raises `CannotStart` if the store has topics in another Kafka cluster."""
    stored_id = connection.scalar(select(schema.installation.c.cluster_id))
    if stored_id not in (None, cluster_id) and connection.scalar(select(func.count()).select_from(schema.topics)):
        raise CannotStart(
            tr(
                "this store's topics are in Kafka cluster {stored_id}, and this is cluster {cluster_id}. Start "
                "with the same --kafka as before, or pass --new-cluster to continue here with empty topics",
                stored_id=stored_id,
                cluster_id=cluster_id,
            )
        )


def record_audit(connection: Connection, actor: str, action: str, target: str, **detail: Any) -> None:
    """Adds an entry to the audit log. Call it in the transaction that makes the change."""
    entry = {"time": time.time(), "actor": actor, "action": action, "target": target, "detail": detail}
    connection.execute(schema.audit.insert().values(entry))


def sqlite_url(path: Path) -> str:
    return URL.create("sqlite", database=str(path)).render_as_string()


def _migrate(connection: Connection) -> None:
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    config.attributes["connection"] = connection
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise CannotStart(
            tr("the store was written by a newer Duto; upgrade this one ({error})", error=error)
        ) from None


def open_engine(url_text: str, timeout: float = lease.SECONDS) -> Engine:
    try:
        url = make_url(url_text)
    except (ArgumentError, ValueError):
        url = URL.create("")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return _postgresql_engine(url, timeout)
    if url.drivername != "sqlite" or url.database in (None, "", ":memory:"):
        raise CannotStart(tr("the database URL must be like postgresql://user@host/name or sqlite:///path/to/file"))
    engine = create_engine(url, hide_parameters=True, connect_args={"timeout": 30})
    event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA journal_mode=WAL"))
    return engine


def _postgresql_engine(url: URL, timeout: float) -> Engine:
    """Creates an engine in which either end gives up on a silent peer after about `timeout` seconds.

    So a frozen writer cannot keep others from writing.
    """
    millis = int(timeout * 1000)
    limits = {"connect_timeout": 10, "tcp_user_timeout": millis, "keepalives_idle": 5, "keepalives_interval": 1}
    url = url.set(drivername="postgresql+psycopg")
    engine = create_engine(url, pool_pre_ping=True, hide_parameters=True, connect_args=limits)

    @event.listens_for(engine, "connect")
    def set_timeouts(connection: Any, _: object) -> None:
        for name in ("idle_in_transaction_session_timeout", "tcp_user_timeout"):
            connection.execute("SELECT set_config(%s, %s, false)", [name, str(millis)])
        connection.commit()

    return engine
