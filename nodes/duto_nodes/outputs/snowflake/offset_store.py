"""A node's own table in the destination: which copy may write, how far it has got, and which tables it has loaded.

Snowflake locks whole tables, so each node has its own, of one row. Every change to that row names the `STEP` that it
expects, so neither a stale read nor a transaction that was aborted unseen can lead to a row being loaded twice.
"""

import hashlib
import re
from functools import partial
from typing import Any

import msgspec
from snowflake.connector import errors

from duto_i18n import tr
from duto_nodes.connections.snowflake.session import Session, classify, quoted
from duto_nodes.outputs.snowflake.catalog import find_table, table_id
from duto_nodes.outputs.tables.names import TableName, TableTemplate
from duto_nodes.outputs.tables.offset_store import Evidence, LoadedTables, begins_generation, require_newest
from duto_nodes.outputs.tables.reload import Feed, Swap, carried_offsets
from duto_runtime.sdk.errors import Unavailable
from duto_runtime.sdk.message import Offsets, Partition
from duto_runtime.sdk.node import Context, Holding

_CREATE = """CREATE TABLE IF NOT EXISTS {table} AS SELECT CAST(0 AS NUMBER(19,0)) AS GENERATION,
CAST(0 AS NUMBER(19,0)) AS EPOCH, CAST(0 AS NUMBER(19,0)) AS STEP, CAST('{{}}' AS VARCHAR(16777216)) AS STATE"""


class _State(msgspec.Struct):
    offsets: list[tuple[str, int, int]] = []
    """Topic id, partition and next offset, in this generation."""
    feeds: dict[str, set[Feed]] = {}
    """By template, in any generation."""
    swap: Swap = Swap()
    evidence: Evidence | None = None


class Ledger:
    def __init__(self, session: Session, context: Context, template: str) -> None:
        self._session = session
        self._context = context
        self._copy = (context.generation, context.epoch)
        pipeline = re.sub(r"[^A-Z0-9]", "_", context.pipeline.upper())
        unique = hashlib.sha256(context.pipeline_id.encode()).hexdigest()[:16].upper()
        self._name = f"_DUTO_{pipeline}_N{context.node}_{unique}"
        self._earlier = re.compile(rf"_DUTO_{pipeline}_N\d+_(?!{unique})[0-9A-F]{{16}}")
        """The ledgers of other pipelines that had this name."""
        self._template = template
        self._table = quoted(session.database, session.schema, self._name)
        self._step = 0
        self._state = _State()
        self.offsets: Offsets = {}
        self.swap = Swap()
        self.tables = LoadedTables(context, template, partial(table_id, session), self._has_rows)

    def exists(self) -> bool:
        return self._session.find(f"DESCRIBE TABLE {self._table}") is not None

    def read(self) -> bool:
        """Prepare to take over, which the next transaction does. Returns whether the generation is new here."""
        if not self.exists():
            begins_generation(None, self._context, "Snowflake")
            self._session.run(_CREATE.format(table=self._table))
        row = self.require_owner(running=False)
        if self._evict():
            row = self.require_owner(running=False)
        self._step, self._state = int(row["STEP"]), msgspec.json.decode(row["STATE"], type=_State)
        generation = int(row["GENERATION"]) or None
        is_new = begins_generation(generation, self._context, "Snowflake")
        stored = {Partition(topic, number): at for topic, number, at in self._state.offsets}
        self.offsets = carried_offsets(stored, self._context) if is_new else stored
        self.swap = self._state.swap
        own_id = table_id(self._session, TableName(self._session.schema, self._name))
        self.tables.restore(self._state.evidence or Evidence(self._template), own_id or 0)
        if generation and self._state.evidence is None:
            self.tables.adopt([*self._fixed(), *self.peek(self._template)], foreign=bool(self._earlier_ledgers()))
        return is_new

    def peek(self, template: str) -> set[TableName]:
        """The tables of `feeds`, without taking over."""
        return {feed.table for state in self._states(self._name) for feed in state.feeds.get(template, ())}

    def holdings(self) -> list[Holding]:
        """Without taking over."""
        earlier, own = self._earlier_ledgers(), self._states(self._name)
        states = own + [state for ledger in earlier for state in self._states(ledger)]
        names = {feed.table for state in states for feed in state.feeds.get(self._template, ())}.union(self._fixed())
        evidence = own[0].evidence if own else Evidence(self._template)
        found = []
        for name in sorted(names):
            for row in self._session.find(f"SELECT COUNT(*) AS N FROM {self._sql(name)}") or []:
                foreign = evidence.is_foreign(self._template, name) if evidence else bool(earlier)
                found.append(Holding(str(name), int(row["N"]), bool(row["N"]) and foreign, bool(earlier)))
        return found

    def require_owner(self, *, running: bool = True) -> dict[str, Any]:
        """The row, unless a newer copy has taken over."""
        rows = self._session.run(f"SELECT GENERATION, EPOCH, STEP, STATE FROM {self._table}")
        if not rows:
            self._session.run(f"DROP TABLE {self._table}")
            raise Unavailable(tr("the table {name} was emptied; making it again", name=self._name))
        require_newest((rows[0]["GENERATION"], rows[0]["EPOCH"]), self._context, "Snowflake", running=running)
        return rows[0]

    def has_stored(self, offsets: Offsets) -> bool:
        """Whether a commit of these offsets and no row would change nothing."""
        anchors = self._context.anchors(offsets)
        return offsets.items() <= self.offsets.items() and anchors.items() <= self.tables.anchors.items()

    def feeds(self, template: str) -> set[Feed]:
        """What this node has loaded under a template. What is added is stored by the next commit."""
        return self._state.feeds.setdefault(template, set())

    def begin(self) -> None:
        """Begin a transaction in which no other copy can take over. No DDL may follow until `commit`."""
        self._session.run("BEGIN")
        self._advance("GENERATION = ?, EPOCH = ?", *self._copy)

    def commit(self, offsets: Offsets) -> None:
        self._state.evidence = self.tables.evidence(offsets, self.offsets)
        self.offsets |= offsets
        self._state.offsets = [(*partition, offset) for partition, offset in self.offsets.items()]
        self._state.swap = self.swap
        self._advance("STATE = ?", msgspec.json.encode(self._state).decode(), mine=True)
        self._session.run("COMMIT")

    def _sql(self, table: TableName) -> str:
        return quoted(self._session.database, *table)

    def _has_rows(self, table: TableName) -> bool:
        """A table that the role may not read may have some."""
        try:
            return self._session.find(f"SELECT 1 FROM {self._sql(table)} LIMIT 1") != []
        except errors.ProgrammingError as error:
            if isinstance(classify(error), Unavailable):
                raise
            return True

    def _fixed(self) -> list[TableName]:
        fixed = TableTemplate(self._template).fixed
        return [table.name] if fixed and (table := find_table(self._session, fixed)).columns else []

    def _states(self, ledger: str) -> list[_State]:
        rows = self._session.find(f"SELECT STATE FROM {self._sql(TableName(self._session.schema, ledger))}") or []
        return [msgspec.json.decode(row["STATE"], type=_State) for row in rows]

    def _earlier_ledgers(self) -> list[str]:
        schema = quoted(self._session.database, self._session.schema)
        tables = self._session.run(f"SHOW TERSE TABLES LIKE '_DUTO%' IN SCHEMA {schema}")
        return [table["name"] for table in tables if self._earlier.fullmatch(table["name"])]

    def _advance(self, changes: str, *values: object, mine: bool = False) -> None:
        """`mine` makes sure that this transaction took the last step, and not another copy."""
        owner = " AND GENERATION = ? AND EPOCH = ?" if mine else ""
        statement = f"UPDATE {self._table} SET STEP = STEP + 1, {changes} WHERE STEP = ?{owner}"
        (result,) = self._session.run(statement, *values, self._step, *(self._copy if mine else ()))
        if not int(result["number of rows updated"]):
            self._session.run("ROLLBACK")
            self.require_owner()
            raise Unavailable(tr("the table {name} was changed by another session; reading it again", name=self._name))
        self._step += 1

    def _evict(self) -> bool:
        """Abort the transaction of a copy that died or froze, which would otherwise hold its locks for minutes."""
        locks = self._session.run("SHOW LOCKS")
        held = {int(lock["transaction"]) for lock in locks if self._name in lock["resource"]}
        for transaction in held:
            self._session.run(f"SELECT SYSTEM$ABORT_TRANSACTION({transaction})")
        return bool(held)
