"""For `duto check`: trying what a load needs, by statements that change nothing and lock nothing."""

import re
from collections.abc import Sequence
from typing import Any

from snowflake.connector import errors

from duto_i18n import tr
from duto_nodes.connections.snowflake.session import Session, classify, explain, quoted
from duto_nodes.outputs.snowflake.catalog import STAGING, Column, Table, describe
from duto_nodes.outputs.snowflake.config import SnowflakeConfig
from duto_nodes.outputs.snowflake.offset_store import Ledger
from duto_nodes.outputs.tables.reload import impossible
from duto_runtime.sdk.errors import Misconfigured, Unavailable


def check_rights(session: Session, config: SnowflakeConfig, table: Table | None, ledger: Ledger) -> str:
    (found,) = session.run("SELECT CURRENT_WAREHOUSE() AS WAREHOUSE")
    if not found["WAREHOUSE"]:
        raise Misconfigured(tr("the session has no warehouse. Set warehouse to one on which the role has USAGE"))
    session.run(f"CREATE TEMPORARY TABLE {STAGING} (N NUMBER(18,0))")
    said = f"signed in, with the warehouse {found['WAREHOUSE']} and the schema {session.database}.{session.schema}"
    if table and table.columns:
        column = quoted(next(name for name, column in table.columns.items() if not column.generated))
        # EXPLAIN compiles a statement, which checks its privileges, without running it.
        session.run(f"EXPLAIN INSERT INTO {table.sql} ({column}) SELECT NULL")
        if config.mode == "upsert":
            session.run(f"EXPLAIN UPDATE {table.sql} SET {column} = {column}")
            session.run(f"EXPLAIN DELETE FROM {table.sql}")
        said += f"; may write to {table.name}"
    if not (table and table.columns and ledger.exists()):
        said += "; the node will create tables, and the right to do so was not tried"
    if config.on_reload == "truncate":
        said += "; on_reload needs the right to TRUNCATE, which was not tried"
    if config.on_reload == "swap":
        loaded = [table] if table else [describe(session, name) for name in sorted(ledger.peek(config.table))]
        if tables := [each for each in loaded if each.columns]:
            for each in tables:
                require_swappable(session, each)
            said += f"; may swap the rows of {', '.join(str(each.name) for each in tables)}"
            said += ", given CREATE TABLE in the same schema, which was not tried"
    return said


_HIDDEN = tr("a row access policy hides rows from the role")


def obstacle(session: Session, table: Table, names: Sequence[str]) -> str | None:
    """Why these columns must not be copied and dropped, if there is a reason. The first is the one that changes."""
    if not names:
        return None
    subjects = {name: tr('"{name}", which must be copied with it to keep their order,', name=name) for name in names}
    subjects[names[0]] = "it"
    for name, subject in subjects.items():
        if trait := _trait(table, table.columns[name]):
            return f"{subject} {trait}"
    for policy in _policies(session, table):
        for name, subject in subjects.items():
            if policy["REF_COLUMN_NAME"] in (None, name) or _mentions(policy["REF_ARG_COLUMN_NAMES"], name):
                return f"{subject} is under {_policy(policy)}"
    facts = _facts(session, table)
    for name, subject in subjects.items():
        if _mentions(facts["CLUSTERING_KEY"], name):
            return tr("{subject} is in the clustering key", subject=subject)
    return _HIDDEN if _hides_rows(session, table, facts) else None


def _trait(table: Table, column: Column) -> str | None:
    traits = {
        "is in the primary key": column.name in table.key,
        "is in a unique key": column.unique,
        "is NOT NULL": column.required,
        "has a default or is computed": column.default or column.generated,
        "has a masking policy": column.masked,
    }
    return next((trait for trait, present in traits.items() if present), None)


def require_swappable(session: Session, table: Table) -> None:
    """EXPLAIN compiles a statement, which checks its privileges, without running it."""
    columns = ", ".join(quoted(name) for name, column in table.columns.items() if not column.generated)
    try:
        session.run(f"EXPLAIN DELETE FROM {table.sql}")
        session.run(f"EXPLAIN INSERT INTO {table.sql} ({columns}) SELECT {columns} FROM {table.sql}")
    except errors.ProgrammingError as error:
        if isinstance(classify(error), Unavailable):
            raise
        fix = "grant the role SELECT, INSERT and DELETE on the table"
        raise impossible(table.name, f'Snowflake says "{explain(error)}"', fix) from None
    fix = tr("put the policy on a view over the table")
    for name, column in table.columns.items():
        if column.masked:
            raise impossible(table.name, tr('its column "{name}" has a masking policy', name=name), fix)
    for policy in _policies(session, table):
        raise impossible(table.name, f"{_policy(policy)} covers it", fix)
    if _hides_rows(session, table, _facts(session, table)):
        raise impossible(table.name, _HIDDEN, fix)


def _hides_rows(session: Session, table: Table, facts: dict[str, Any]) -> bool:
    """Snowflake lists only the policies on which the role has a right, but counts the rows that any of them hides."""
    if facts["ROW_COUNT"] == facts["SEEN"]:
        return False
    if _facts(session, table) != facts:
        raise Unavailable(
            tr("table {table} changed while its rows were counted; counting them again", table=table.name)
        )
    return True


def _policy(policy: dict[str, Any]) -> str:
    return f"the {policy['POLICY_KIND'].lower().replace('_', ' ')} {policy['POLICY_NAME']}"


def _policies(session: Session, table: Table) -> list[dict[str, Any]]:
    """Those that the role can see: none in an edition without policies, or where it has no privilege on any."""
    function = f"{quoted(session.database)}.INFORMATION_SCHEMA.POLICY_REFERENCES"
    try:
        return session.run(
            "SELECT POLICY_KIND, POLICY_NAME, REF_COLUMN_NAME, REF_ARG_COLUMN_NAMES "
            f"FROM TABLE({function}(REF_ENTITY_NAME => ?, REF_ENTITY_DOMAIN => 'TABLE'))",
            table.sql,
        )
    except errors.ProgrammingError as error:
        if isinstance(classify(error), Unavailable):
            raise
        return []


def _facts(session: Session, table: Table) -> dict[str, Any]:
    return session.run(
        f"SELECT CLUSTERING_KEY, ROW_COUNT, (SELECT COUNT(*) FROM {table.sql}) AS SEEN "
        f"FROM {quoted(session.database)}.INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?",
        *table.name,
    )[0]


def _mentions(sql: str | None, name: str) -> bool:
    return bool(re.search(rf"(?<![\w$]){re.escape(quoted(name)[1:-1])}(?![\w$])", sql or "", re.IGNORECASE))
