"""The right to run the platform on a PostgreSQL store.

It is an advisory lock, on a session that PostgreSQL ends after `SECONDS` of silence. Each new holder raises the store's
term, which tells an earlier one that it has been replaced.
"""

import threading
import time
from collections.abc import Callable

import structlog
from sqlalchemy import Connection, Engine, func, select
from sqlalchemy.exc import DBAPIError

from duto_controlplane.store.schema import installation

log = structlog.get_logger()

SECONDS = 10.0
_LOCK = int.from_bytes(b"duto")
_TRUSTED = 0.7
"""The part of a lease that its holder relies on. The rest lets what it has begun end before another can take over."""


class Lease:
    def __init__(self, engine: Engine, seconds: float) -> None:
        self._engine = engine
        self._seconds = seconds
        self._session: Connection | None = None
        self._locked = False
        self._renewed: tuple[float, float] | None = None
        self._closing = threading.Event()
        self._keeper = threading.Thread(target=self._keep, name="lease", daemon=True)
        self.term: int | None = None
        self.lost = False
        """Another server has had a term since. This is final."""

    def take(self, prepare: Callable[[Connection], None]) -> bool:
        """Begin a term, unless the lock is held. `prepare` runs in the transaction that begins it."""
        try:
            session = self._open()
            # On the lock's own session, so that no term can be begun by a server that has lost the lock meanwhile.
            with session.begin():
                if not self._lock(session):
                    return False
                prepare(session)
                session.execute(installation.update().values(term=installation.c.term + 1, leader_url=None))
                began = _now()
                term = session.scalar(select(installation.c.term))
        except BaseException:
            self._drop()
            raise
        self.term, self._renewed = term, began
        self._keeper.start()
        return True

    def is_certain(self) -> bool:
        """By both clocks, because the monotonic one stands still while the machine sleeps."""
        if (renewed := self._renewed) is None:
            return False
        return all(now - then < self._seconds * _TRUSTED for now, then in zip(_now(), renewed, strict=True))

    def close(self) -> None:
        self._closing.set()
        if self._keeper.is_alive():
            self._keeper.join(self._seconds)
        else:
            self._drop()

    def _keep(self) -> None:
        while not self.lost and not self._closing.wait(self._seconds / 10):
            try:
                self._renew()
            except DBAPIError as error:
                if self._locked:
                    log.warning("lost the store's lock; trying to take it again", cause=str(error.orig).split("\n")[0])
                self._drop()
            except Exception:
                log.exception("could not renew the store's lock; trying again")
                self._drop()
        self._drop()

    def _renew(self) -> None:
        """A lock that was lost, as in a restart of PostgreSQL, is taken again if nobody has had a term meanwhile."""
        session, began, held = self._open(), _now(), self._locked
        with session.begin():
            locked = self._lock(session)
            self.lost = session.scalar(select(installation.c.term)) != self.term
        if locked and not self.lost:
            self._renewed = began
            if not held:
                log.info("took the store's lock again", term=self.term)

    def _open(self) -> Connection:
        if self._session is None:
            self._session = session = self._engine.connect()
            session.detach()  # Closing must end the session, and not hand it to the pool with its lock.
            with session.begin():
                session.execute(select(func.set_config("idle_session_timeout", f"{self._seconds}s", False)))
        return self._session

    def _lock(self, session: Connection) -> bool:
        self._locked = self._locked or bool(session.scalar(select(func.pg_try_advisory_lock(_LOCK))))
        return self._locked

    def _drop(self) -> None:
        session, self._session, self._locked, self._renewed = self._session, None, False, None
        if session is not None:
            session.close()


def _now() -> tuple[float, float]:
    return time.monotonic(), time.time()
