"""Holds the lease that lets one server lead on a PostgreSQL store.

The lease is an advisory lock, on a session that PostgreSQL ends after `SECONDS` of silence. Each new holder raises the
store's term, which tells an earlier holder that it has been replaced.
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
_LOCK_ID = int.from_bytes(b"duto")
_TRUSTED_RATIO = 0.7
"""The part of a lease that its holder relies on. The rest lets its work end before another server takes over."""


class Lease:
    """Takes the lease, and then renews it in a thread."""

    def __init__(self, engine: Engine, seconds: float) -> None:
        self._engine = engine
        self._seconds = seconds
        self._session: Connection | None = None
        self._locked = False
        self._renewed_at: tuple[float, float] | None = None
        self._closing = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, name="lease", daemon=True)
        self.term: int | None = None
        self.lost = False
        """Whether another server has had a term since this one's. This is final."""

    def take(self, prepare: Callable[[Connection], None]) -> bool:
        """Begins a term, unless another server holds the lock. `prepare` runs in the transaction that begins it."""
        try:
            session = self._open_session()
            # This uses the lock's own session, so a server that has lost the lock meanwhile cannot begin a term.
            with session.begin():
                if not self._try_lock(session):
                    return False
                prepare(session)
                session.execute(installation.update().values(term=installation.c.term + 1, leader_url=None))
                began = _now()
                term = session.scalar(select(installation.c.term))
        except BaseException:
            self._close_session()
            raise
        self.term, self._renewed_at = term, began
        self._renewer.start()
        return True

    def is_valid(self) -> bool:
        """Returns whether the last renewal is recent. It checks both clocks: the monotonic one stops during sleep."""
        if (renewed := self._renewed_at) is None:
            return False
        return all(now - then < self._seconds * _TRUSTED_RATIO for now, then in zip(_now(), renewed, strict=True))

    def close(self) -> None:
        self._closing.set()
        if self._renewer.is_alive():
            self._renewer.join(self._seconds)
        else:
            self._close_session()

    def _keep_renewing(self) -> None:
        while not self.lost and not self._closing.wait(self._seconds / 10):
            try:
                self._renew()
            except DBAPIError as error:
                if self._locked:
                    log.warning("lost the store's lock; trying to take it again", cause=str(error.orig).split("\n")[0])
                self._close_session()
            except Exception:
                log.exception("could not renew the store's lock; trying again")
                self._close_session()
        self._close_session()

    def _renew(self) -> None:
        """Renews the lease. A lock lost in a restart of PostgreSQL is taken again if nobody has had a term since."""
        session, began, was_locked = self._open_session(), _now(), self._locked
        with session.begin():
            locked = self._try_lock(session)
            self.lost = session.scalar(select(installation.c.term)) != self.term
        if locked and not self.lost:
            self._renewed_at = began
            if not was_locked:
                log.info("took the store's lock again", term=self.term)

    def _open_session(self) -> Connection:
        if self._session is None:
            self._session = session = self._engine.connect()
            session.detach()  # Closing must end the session, and not hand it to the pool with its lock.
            with session.begin():
                session.execute(select(func.set_config("idle_session_timeout", f"{self._seconds}s", False)))
        return self._session

    def _try_lock(self, session: Connection) -> bool:
        self._locked = self._locked or bool(session.scalar(select(func.pg_try_advisory_lock(_LOCK_ID))))
        return self._locked

    def _close_session(self) -> None:
        session, self._session, self._locked, self._renewed_at = self._session, None, False, None
        if session is not None:
            session.close()


def _now() -> tuple[float, float]:
    return time.monotonic(), time.time()
