"""Opening the store, and its transactions."""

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
    term: int
    url: str


class Store:
    """One server at a time writes to it, and that one brings the schema up to date.

    Opening it makes this that server, or is refused. A `replica` only reads until its `lead` succeeds.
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
            with opening():
                if not replica and not self.lead():
                    raise CannotStart(
                        tr(
                            "another `duto up` is using this database. Stop it first; one that has vanished "
                            "lets go within {lease_seconds:g} s. To run replicas, give each its "
                            "DUTO_ADVERTISE_URL",
                            lease_seconds=lease_seconds,
                        )
                    )
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._lease:
            self._lease.close()
        self.engine.dispose()

    def lead(self) -> bool:
        """Become the server that writes, unless another is."""
        if self._lease:
            return self._lease.take(_migrate)
        with self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")  # SQLite's driver would commit each DDL statement alone.
            _migrate(connection)
        return True

    @property
    def replaced(self) -> bool:
        """Another server has taken over from this one, for good."""
        return self._lease is not None and self._lease.lost

    def require_lead(self) -> None:
        """Asks nothing of the database. A sole server has no rival, so it goes on while the database is away."""
        if self.replaced:
            raise NotLeader(tr("another `duto up` has taken over the store. Try again"))
        if self._replica and self._lease and not self._lease.is_certain():
            raise NotLeader(tr("this replica cannot confirm with the store that it leads. Try again"))

    def announce(self, url: str) -> None:
        """Tell the other replicas where to send requests."""
        with self.write(quiet=True) as connection:
            connection.execute(schema.installation.update().values(leader_url=url))

    def leader(self) -> Leader | None:
        """The last to `announce`, unless a term has begun since. Every later schema must keep these two columns."""
        with self.read() as connection:
            if connection.scalar(select(func.to_regclass(schema.installation.name))) is None:
                return None
            term, url = connection.execute(select(schema.installation.c.term, schema.installation.c.leader_url)).one()
        return Leader(term, url) if url else None

    def read(self) -> Connection:
        return self.engine.connect()

    @contextmanager
    def write(self, *, quiet: bool = False) -> Iterator[Connection]:
        """One transaction. Raising the revision comes first, so writers take turns and read what is current.

        That same statement checks the term, and keeps the next from beginning. A `quiet` write leaves the revision,
        for what the reconciler need not see.
        """
        self.require_lead()
        turn = schema.installation.update().values(revision=schema.installation.c.revision + (0 if quiet else 1))
        if self._lease:
            turn = turn.where(schema.installation.c.term == self._lease.term)
        with self.engine.begin() as connection:
            if not connection.execute(turn).rowcount:
                raise NotLeader(tr("another `duto up` has taken over the store, and nothing was written. Try again"))
            yield connection

    def revision(self) -> int:
        """Rises with every write."""
        with self.read() as connection:
            return int(connection.execute(select(schema.installation.c.revision)).scalar_one())

    def identity(self) -> str:
        """Tells this store from every other but its own backups."""
        with self.read() as connection:
            return str(connection.execute(select(schema.installation.c.identity)).scalar_one())

    def timed_since(self) -> int:
        """When a store of format 1 was migrated, in milliseconds: see `duto_runtime.sdk.message.time_suffix`."""
        with self.read() as connection:
            return int(connection.execute(select(schema.installation.c.timed_since)).scalar_one())

    def bind_cluster(self, cluster_id: str, *, replace: bool) -> None:
        """Refuse another Kafka than the store's topics are in, unless told to make them all anew."""
        with self.write() as connection:
            if not replace:
                require_cluster(connection, cluster_id)
            connection.execute(schema.installation.update().values(cluster_id=cluster_id))


@contextmanager
def opening() -> Iterator[None]:
    """Turns the database's trouble into a refusal to start."""
    try:
        yield
    except DBAPIError as error:
        raise CannotStart(tr("the store cannot be opened: {orig}", orig=error.orig)) from None


def require_cluster(connection: Connection, cluster_id: str) -> None:
    known = connection.scalar(select(schema.installation.c.cluster_id))
    if known not in (None, cluster_id) and connection.scalar(select(func.count()).select_from(schema.topics)):
        raise CannotStart(
            tr(
                "this store's topics are in Kafka cluster {known}, and this is cluster {cluster_id}. Start "
                "with the same --kafka as before, or pass --new-cluster to go on here with empty topics",
                known=known,
                cluster_id=cluster_id,
            )
        )


def record(connection: Connection, actor: str, action: str, target: str, **detail: Any) -> None:
    """Add to the audit log, in the transaction that does the deed."""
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


def open_engine(text: str, patience: float = lease.SECONDS) -> Engine:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = URL.create("")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return _postgresql(url, patience)
    if url.drivername != "sqlite" or url.database in (None, "", ":memory:"):
        raise CannotStart(tr("the database URL must be like postgresql://user@host/name or sqlite:///path/to/file"))
    engine = create_engine(url, hide_parameters=True, connect_args={"timeout": 30})
    event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA journal_mode=WAL"))
    return engine


def _postgresql(url: URL, patience: float) -> Engine:
    """Neither end waits much longer than `patience` for a silent other, so a frozen writer cannot keep its turn."""
    millis = int(patience * 1000)
    limits = {"connect_timeout": 10, "tcp_user_timeout": millis, "keepalives_idle": 5, "keepalives_interval": 1}
    url = url.set(drivername="postgresql+psycopg")
    engine = create_engine(url, pool_pre_ping=True, hide_parameters=True, connect_args=limits)

    @event.listens_for(engine, "connect")
    def limit(connection: Any, _: object) -> None:
        for name in ("idle_in_transaction_session_timeout", "tcp_user_timeout"):
            connection.execute("SELECT set_config(%s, %s, false)", [name, str(millis)])
        connection.commit()

    return engine
