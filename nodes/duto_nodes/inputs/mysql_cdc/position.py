"""Defines the stored position in the binary log, and proves that a server's log still continues from it."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import msgspec
import pymysql
from pymysql.constants import ER

from duto_i18n import tr
from duto_nodes.formats.changes import Op
from duto_nodes.inputs.cdc.log_source import Gap
from duto_nodes.inputs.cdc.names import TableName
from duto_nodes.inputs.mysql_cdc import binlog
from duto_nodes.inputs.mysql_cdc.config import MySqlSettings
from duto_nodes.inputs.mysql_cdc.gtids import Gtid, GtidSet
from duto_nodes.inputs.mysql_cdc.server import Place, Server
from duto_nodes.inputs.mysql_cdc.session import error_code


class Anchor(msgspec.Struct):
    """The last transaction that was read. A restored server may give its GTID to another transaction."""

    server: str
    """The `Server.identity` of the server that sent it. Another server logs the same transaction in other bytes."""
    gtid: Gtid
    checksum: int
    """The CRC-32 of its first event, which holds its time and its place in a file."""


class HeldChanges(msgspec.Struct):
    """One table's changes in an XA transaction that is prepared, and may still be rolled back."""

    table: TableName
    types: str = ""
    """Their header `duto-types`."""
    changes: list[tuple[Op, str, str | None, Sequence[str]]] | None = None
    """Each `Change`, with its JSON as text. It is None if they are not held."""


class BinlogPosition(msgspec.Struct, kw_only=True, omit_defaults=True):
    """How far the log has been read. Every later release must read it."""

    mariadb: bool
    gtids: str
    """The transactions that were read whole."""
    sequence: int
    """The number in the last event's `duto-position`. GTIDs cannot be sorted, since several servers give them."""
    unfinished: dict[str, dict[str, int]] = {}
    """How many changes were sent, by GTID and route. After a failover, other transactions may come before the rest."""
    anchor: Anchor | None = None
    checked: tuple[str, Place] | None = None
    """A `Server.identity`, and the place up to which its incidents need no further action.

    MariaDB logs an incident outside any transaction, so it sends one again to each reader that starts in that file.
    """
    prepared: dict[str, list[HeldChanges]] = {}
    """By XID, the changes that wait for XA COMMIT."""
    hidden: dict[str, list[str]] = {}
    renamed: dict[str, dict[str, str]] = {}
    """These two are the fields of `Exclusions`."""


def find_anchor(settings: MySqlSettings, server: Server, gtid: Gtid, *, was_read: bool) -> Anchor | None:
    """Returns a transaction's anchor, or None if the server no longer has that part of its log.

    If it `was_read` whole, this raises `Gap` when one without a GTID follows it. MySQL would pass over such a
    transaction, since it starts a reader in the last file that comes before any GTID that the reader lacks.
    """
    try:
        with as_gap():
            log = binlog.Binlog(settings, server, server.committed().before(gtid), follow=False)
    except Gap:
        return None
    with as_gap(), closing(log):
        events = log.gtid_events()
        first = next((event for event in events if binlog.read_gtid(event)[0] == gtid[0]), None)
        if first is None or binlog.read_gtid(first) != gtid:
            return None
        if was_read and not server.is_mariadb:
            next(events, None)
    return Anchor(server.identity, gtid, zlib.crc32(first))


def require_history(settings: MySqlSettings, server: Server, position: BinlogPosition) -> None:
    """Raises `Gap` unless the server has every transaction that was read."""
    if position.mariadb != server.is_mariadb:
        raise Gap(tr("the server was changed between MySQL and MariaDB"))
    read = seen_gtids(server, position.gtids, position.unfinished)
    require_gtids(server, read)
    if (anchor := position.anchor) and anchor.server == server.identity:
        found = find_anchor(settings, server, anchor.gtid, was_read=read.name(anchor.gtid) not in position.unfinished)
        if found and found != anchor:
            raise reused_gtid(read.name(anchor.gtid))


def require_gtids(server: Server, read: GtidSet) -> None:
    if not (logged := server.logged()).includes(read):
        raise Gap(
            tr(
                "the server lacks transactions that were already read, as after a restore or a failover to a replica "
                "that was behind. It has '{logged}', and the node has read '{read}'",
                logged=logged,
                read=read,
            )
        )


def reused_gtid(name: str) -> Gap:
    return Gap(tr("the server has given the GTID {gtid} to another transaction, as after a restore", gtid=name))


def seen_gtids(server: Server, gtids: str, unfinished: dict[str, dict[str, int]]) -> GtidSet:
    """Returns the transactions of which anything was read."""
    return server.gtids(",".join([gtids, *unfinished]))


@contextmanager
def as_gap() -> Iterator[None]:
    """Raises `Gap` if the server says that it cannot send the log."""
    try:
        yield
    except pymysql.Error as error:
        if error_code(error) != ER.MASTER_FATAL_ERROR_READING_BINLOG:
            raise
        cause = tr("the server cannot send its binary log from where the node stopped ({error})", error=error.args[-1])
        raise Gap(cause) from error
