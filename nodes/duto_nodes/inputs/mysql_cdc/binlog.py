"""Receives the events of the binary log as a replica does, and unwraps the ones that are compressed."""

import struct
import sys
import time
import zlib
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from io import BytesIO
from typing import NamedTuple
from uuid import UUID

from duto_i18n import tr
from duto_nodes.formats.changes import Op
from duto_nodes.inputs.cdc.log_source import Gap
from duto_nodes.inputs.mysql_cdc.charsets import Charsets
from duto_nodes.inputs.mysql_cdc.config import MySqlSettings
from duto_nodes.inputs.mysql_cdc.gtids import Gtid, GtidSet
from duto_nodes.inputs.mysql_cdc.server import Place, Server, parse_place, parse_version
from duto_nodes.inputs.mysql_cdc.session import TIMEOUT_SECONDS, Session, is_end, read_length
from duto_nodes.inputs.mysql_cdc.statements import Statement
from duto_runtime.sdk.errors import Misconfigured

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

HEADER_BYTES = 19
QUERY, XID, LOAD_QUERY, TABLE_MAP, INCIDENT, XA_PREPARE, PARTIAL_UPDATE = 2, 16, 18, 19, 26, 38, 39
GTID, ANONYMOUS_GTID, TAGGED_GTID, MARIADB_GTID, COMPRESSED_QUERY = 33, 34, 42, 162, 165
GTIDS = (GTID, TAGGED_GTID, MARIADB_GTID)
ROWS = {first + index: op for first in (23, 30, 166, 169) for index, op in enumerate((Op.INSERT, Op.UPDATE, Op.DELETE))}
"""The events that hold rows: in two versions, and in those two as MariaDB compresses them."""

_ROTATE, _FORMAT_DESCRIPTION, _PAYLOAD = 4, 15, 40
_WITHOUT_CHANGES = {
    *(3, 27, 41, 35, 161, 163, 164),  # These are about files and the connection.
    *(5, 9, 11, 13, 14, 17),  # These give values and files to a statement that follows.
    *(28, 29, 160, 36, 37),  # These are comments, and the notes of Group Replication.
}
_ROWS_WITH_EXTRA_DATA = (30, 31, 32, 169, 170, 171)
_THREAD_SPECIFIC, _IGNORABLE = 0x04, 0x80
_CRC_OF_SOUND_EVENT = 0x2144DF1C
"""The CRC-32 of any bytes that end with their own CRC-32."""
_SQL_MODE, _CHARSET, _CATALOG = 1, 4, 6
_STATUS_BYTES = {0: 4, _SQL_MODE: 8, 3: 4, _CHARSET: 6}
_NO_BACKSLASH_ESCAPES = 1 << 20
_NO_COMPRESSION = 255


class Query(NamedTuple):
    sql: bytes
    database: bytes
    status: bytes
    """The session's settings."""
    flags: int

    def statement(self, charsets: Charsets) -> Statement:
        settings, at = {}, 0
        while at < len(self.status) and ((code := self.status[at]) in _STATUS_BYTES or code == _CATALOG):
            end = at + 1 + (_STATUS_BYTES.get(code) or 1 + self.status[at + 1])
            settings[code], at = self.status[at + 1 : end], end
        collation = int.from_bytes(settings.get(_CHARSET, b"")[:2], "little")
        return Statement(
            charsets.decoder(charsets.name(collation) if collation else "utf8mb4")(self.sql),
            self.database.decode(),
            has_escapes=not int.from_bytes(settings.get(_SQL_MODE, b""), "little") & _NO_BACKSLASH_ESCAPES,
            uses_temporary=bool(self.flags & _THREAD_SPECIFIC),
        )


class Binlog:
    """A connection that receives the log. An event is its bytes from its header on, and `event[4]` is its type."""

    def __init__(self, settings: MySqlSettings, server: Server, after: GtidSet, *, follow: bool) -> None:
        """Raises the server's error if it cannot send the log from there."""
        self.has_ended = False
        self.version = server.version
        """The version that wrote the present file, which may be from before an upgrade."""
        self._session = Session(settings)
        self._payloads: deque[bytes] = deque()
        self._unwrapped: Iterator[bytes] | None = None
        self._has_checksums = False
        self._file, self._last_payload = "", b""
        self._silent_since: float | None = None
        try:
            if str(self._session.value("SELECT @@server_id")) != server.variables["server_id"]:
                raise Misconfigured(
                    tr("{host} leads to more than one server. Give the address of one", host=settings.host)
                )
            server.request_log(self._session, after, follow=follow)
            while not self._payloads:
                self._payloads += self._session.receive()
            is_end(self._payloads[0])
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._session.close()

    @property
    def place(self) -> Place:
        """Where the last event that was taken ends."""
        return parse_place(self._file, int.from_bytes(self._last_payload[14:18], "little"))

    def next(self, wait: float) -> bytes | None:
        """Returns the next event that may matter, or None if there is none within `wait` seconds."""
        while True:
            if self._unwrapped:
                if event := next(self._unwrapped, None):
                    return event
                self._unwrapped = None
            if not self._payloads and not self._receive(wait):
                return None
            if (payload := self._payloads.popleft())[0]:
                self.has_ended = is_end(payload)
                return None
            self._last_payload = payload
            if (type_ := payload[5]) == _ROTATE:
                # The first one comes before the event that says whether there are checksums.
                has_checksum = zlib.crc32(payload[1:]) == _CRC_OF_SOUND_EVENT
                self._file, self._last_payload = payload[28 : -4 if has_checksum else None].decode(), b""
            elif type_ == _FORMAT_DESCRIPTION:
                self._has_checksums = payload[-5] == 1
                self.version = parse_version(payload[22:72].decode())
            elif type_ == _PAYLOAD:
                self._unwrapped = _unwrap(self._checked(payload))
            elif type_ not in _WITHOUT_CHANGES and not payload[18] & _IGNORABLE:
                return self._checked(payload)
            wait = 0

    def gtid_events(self) -> Iterator[bytes]:
        """Yields the first event of each transaction, until the log ends."""
        while not self.has_ended:
            if (event := self.next(1)) and event[4] in GTIDS:
                yield event

    def _receive(self, wait: float) -> bool:
        while not self._payloads:
            if not self._session.is_readable(wait):
                # A live server sends heartbeats.
                self._silent_since = self._silent_since or time.monotonic()
                if time.monotonic() > self._silent_since + TIMEOUT_SECONDS:
                    raise TimeoutError(tr("it has sent nothing for {seconds} seconds", seconds=TIMEOUT_SECONDS))
                return False
            self._silent_since = None
            self._payloads += self._session.receive()
        return True

    def _checked(self, payload: bytes) -> bytes:
        if not self._has_checksums:
            return payload[1:]
        if zlib.crc32(payload[1:]) != _CRC_OF_SOUND_EVENT:
            raise Gap(tr("an event in the binary log is damaged"))
        return payload[1:-4]


def _unwrap(event: bytes) -> Iterator[bytes]:
    """Yields the events of one of MySQL's compressed transactions, with one of them in memory at a time."""
    fields, at = {}, HEADER_BYTES
    while field := event[at]:
        size, at = read_length(event, at + 1)
        fields[field], at = read_length(event, at)[0], at + size
    source = BytesIO(event)
    source.seek(at + 1)
    with source if fields[2] == _NO_COMPRESSION else zstd.ZstdFile(source) as stream:
        while header := stream.read(HEADER_BYTES):
            body = stream.read(int.from_bytes(header[9:13], "little") - HEADER_BYTES)
            if header[4] not in _WITHOUT_CHANGES:
                yield header + body


def read_gtid(event: bytes) -> Gtid:
    if event[4] == GTID:
        return _uuid(event[20:36]), int.from_bytes(event[36:44], "little")
    if event[4] == MARIADB_GTID:
        server, number, domain = struct.unpack_from("<5xI10xQI", event)
        return f"{domain}-{server}", number
    # It has three numbers of framing, and then each field's id before its value: flags, UUID, number and tag.
    numbers, at = [], HEADER_BYTES
    for _ in range(26):
        size = (~event[at] & event[at] + 1).bit_length()  # The low bits that are set count the further bytes.
        numbers.append(int.from_bytes(event[at : at + size], "little") >> min(size, 8))
        at += size
    return f"{_uuid(bytes(numbers[6:22]))}:{event[at : at + numbers[25]].decode()}", numbers[23] >> 1


def read_commit_millis(gtid_event: bytes) -> int:
    if gtid_event[4] == GTID:  # It has microseconds in 55 bits.
        return (int.from_bytes(gtid_event[61:68], "little") & (1 << 55) - 1) // 1000
    return int.from_bytes(gtid_event[:4], "little") * 1000


def read_query(event: bytes) -> Query:
    flags, database_bytes, status_bytes = struct.unpack_from("<17xH8xB2xH", event)
    start = HEADER_BYTES + (26 if event[4] == LOAD_QUERY else 13)
    middle = start + status_bytes
    sql = event[middle + database_bytes + 1 :]
    if event[4] == COMPRESSED_QUERY:
        sql = _inflate(sql)
    return Query(sql, event[middle : middle + database_bytes], event[start:middle], flags)


def read_rows(event: bytes) -> bytes:
    """Returns an event's rows, after the bits that say which columns they have."""
    at = HEADER_BYTES + 8
    if event[4] in _ROWS_WITH_EXTRA_DATA:
        at += event[at] | event[at + 1] << 8
    columns, at = read_length(event, at)
    if event[4] < COMPRESSED_QUERY:
        return event[at:]
    rows = at + (columns + 7) // 8 * (2 if ROWS[event[4]] == Op.UPDATE else 1)
    return event[at:rows] + _inflate(event[rows:])


def _inflate(data: bytes) -> bytes:
    return zlib.decompress(data[1 + (data[0] & 7) :])


@lru_cache(maxsize=64)
def _uuid(data: bytes) -> str:
    return str(UUID(bytes=data))
