"""Asks a server about its log, in the ways in which MySQL and MariaDB differ."""

import re
import secrets
import struct
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

from pymysql.constants import COMMAND

from duto_nodes.inputs.mysql_cdc.gtids import GtidSet, MariaDbGtids, MySqlGtids
from duto_nodes.inputs.mysql_cdc.session import Session

_HEARTBEAT_NANOSECONDS = 5 * 10**9
_COMMIT_SECONDS = 0.05
"""How long to wait for queries to see a commit that is in the log."""
_STOP_AT_END, _THROUGH_GTID = 1, 4


Place = tuple[int, int]
"""The number of one of a server's log files, and an offset in it."""


def parse_place(file: str, offset: int | str) -> Place:
    return int(file.rpartition(".")[2] or 0), int(offset)


def parse_version(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)[:3]))


class Server(ABC):
    is_mariadb: bool
    gtids: type[MySqlGtids | MariaDbGtids]

    def __init__(self, session: Session, variables: dict[str, str]) -> None:
        self.session = session
        self.variables = variables
        """The global settings when the session began."""
        self.version = parse_version(variables["version"])

    @staticmethod
    def of(session: Session) -> "Server":
        variables = dict(session.rows("SHOW GLOBAL VARIABLES"))
        return (MariaDb if "gtid_binlog_pos" in variables else MySql)(session, variables)

    @cached_property
    def identity(self) -> str:
        return self.variables.get("server_uuid") or self.variables["server_id"]

    @property
    def is_rds(self) -> bool:
        return self.variables["basedir"].startswith("/rdsdbbin")

    def log_end(self) -> Place:
        return parse_place(*self._log_status()[:2])

    def log_filter(self) -> tuple[str, str]:
        """Returns the databases that the log is limited to, and those that it leaves out."""
        return self._log_status()[2:]

    def _log_status(self) -> tuple[str, int, str, str]:
        is_renamed = not self.is_mariadb and self.version >= (8, 2)
        rows = self.session.rows("SHOW BINARY LOG STATUS" if is_renamed else "SHOW MASTER STATUS")
        return rows[0][:4] if rows else ("", 0, "", "")

    def request_log(self, session: Session, after: GtidSet, *, follow: bool) -> None:
        """Makes another session receive the log. Unless it is to `follow` the log, it ends where that ends now."""
        settings = {"binlog_checksum": "@@global.binlog_checksum", "heartbeat_period": _HEARTBEAT_NANOSECONDS}
        for prefix in ("master", "source"):
            session.rows("SET " + ", ".join(f"@{prefix}_{name} = {value}" for name, value in settings.items()))
        # The server drops a reader when another comes with the same id, so each connection draws its own.
        self._request_log(session, after, 0 if follow else _STOP_AT_END, 2**31 + secrets.randbits(31))

    @abstractmethod
    def committed(self) -> GtidSet:
        """Returns transactions that are all in the log. Once `is_visible` is true, queries see them too."""

    @abstractmethod
    def logged(self) -> GtidSet:
        """Returns every transaction that a query or a reader of the log may have seen."""

    @abstractmethod
    def is_visible(self, gtids: GtidSet) -> bool:
        """Says whether queries see these transactions, which are in the log. It waits a moment for that."""

    @abstractmethod
    def omits_replicated_changes(self) -> bool:
        """Says whether it is a replica that does not log what it receives."""

    @abstractmethod
    def _request_log(self, session: Session, after: GtidSet, flags: int, server_id: int) -> None: ...


class MySql(Server):
    is_mariadb = False
    gtids = MySqlGtids

    def committed(self) -> GtidSet:
        return MySqlGtids(self.session.value("SELECT @@global.gtid_executed"))

    def logged(self) -> GtidSet:
        # A transaction is owned from before it is logged until after queries see it, and only then executed.
        owned = re.sub(r"#\d+", "", self.session.value("SELECT @@global.gtid_owned"))
        return MySqlGtids(f"{owned},{self.committed()}")

    def is_visible(self, gtids: GtidSet) -> bool:
        return _soon(lambda: self.committed().includes(gtids))

    def omits_replicated_changes(self) -> bool:
        if self.variables.get("log_replica_updates", self.variables.get("log_slave_updates")) == "ON":
            return False
        return bool(self.session.rows("SHOW REPLICA STATUS" if self.version >= (8, 0, 22) else "SHOW SLAVE STATUS"))

    def _request_log(self, session: Session, after: GtidSet, flags: int, server_id: int) -> None:
        assert isinstance(after, MySqlGtids)
        gtids = after.encode()
        request = struct.pack("<HIIQI", flags | _THROUGH_GTID, server_id, 0, 4, len(gtids))
        session.send(COMMAND.COM_BINLOG_DUMP_GTID, request + gtids)


class MariaDb(Server):
    is_mariadb = True
    gtids = MariaDbGtids

    def committed(self) -> GtidSet:
        return MariaDbGtids(self.session.value("SELECT @@global.gtid_binlog_pos"))

    def logged(self) -> GtidSet:
        return self.committed()

    def is_visible(self, gtids: GtidSet) -> bool:
        # The server tells what queries see only as a place in a file, so this waits for all that is logged now.
        end = self.log_end()

        def has_committed() -> bool:
            status = dict(self.session.rows("SHOW STATUS LIKE 'Binlog_snapshot%'"))
            return parse_place(status["Binlog_snapshot_file"], status["Binlog_snapshot_position"]) >= end

        return _soon(has_committed)

    def omits_replicated_changes(self) -> bool:
        is_replica = self.session.rows("SHOW GLOBAL STATUS WHERE variable_name = 'Slave_running' AND value = 'ON'")
        return self.variables["log_slave_updates"] == "OFF" and bool(
            is_replica or self.variables.get("wsrep_on") == "ON"
        )

    def _request_log(self, session: Session, after: GtidSet, flags: int, server_id: int) -> None:
        session.rows("SET @mariadb_slave_capability = 4, @slave_connect_state = %s", str(after))
        session.send(COMMAND.COM_BINLOG_DUMP, struct.pack("<IHI", 4, flags, server_id))


def _soon(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _COMMIT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True
