"""Checks the role's privileges, and that a column or a table's rows can be replaced by a copy without loss.

A copy has only what the role can read, so a masking or row access policy would lose data. The checks change and lock
nothing.
"""

import re
from collections.abc import Sequence
from typing import Any

from snowflake.connector import errors

from duto_i18n import join, tr
from duto_nodes.connections.snowflake.session import Session, classify, describe_error, quoted
from duto_nodes.outputs.snowflake.catalog import STAGING_TABLE, Column, Table, describe, find_table
from duto_nodes.outputs.snowflake.config import SnowflakeConfig
from duto_nodes.outputs.snowflake.offset_store import OffsetStore
from duto_nodes.outputs.tables.reload import cannot_swap
from duto_runtime.sdk.errors import Misconfigured, Unavailable

_ROWS_ARE_HIDDEN = tr("a row access policy hides rows from the role")


def check_privileges(session: Session, config: SnowflakeConfig, table: Table | None, offset_store: OffsetStore) -> str:
    """Says what the role may do, for `duto check`. `table` is None if the table depends on the message."""
    (row,) = session.run("SELECT CURRENT_WAREHOUSE() AS WAREHOUSE")
    if not (warehouse := row["WAREHOUSE"]):
        raise Misconfigured(tr("the session has no warehouse. Set warehouse to one on which the role has USAGE"))
    session.run(f"CREATE TEMPORARY TABLE {STAGING_TABLE} (N NUMBER(18,0))")
    schema = f"{session.database}.{session.schema}"
    findings = [
        tr("signed in, with the warehouse {warehouse} and the schema {schema}", warehouse=warehouse, schema=schema)
    ]
    tables = _with_related(session, config, table) if table else []
    for each in tables:
        if each.columns:
            _require_writable(session, each, upsert=config.mode == "upsert")
            findings.append(tr("may write to {table}", table=each.name))
    if not (tables and all(each.columns for each in tables) and offset_store.exists()):
        findings.append(tr("the node will create tables, and the right to do so was not tried"))
    if config.on_reload == "truncate":
        findings.append(tr("on_reload needs the right to TRUNCATE, which was not tried"))
    if config.on_reload == "swap":
        if table is None:
            for name in sorted(offset_store.read_loaded_tables(config.table)):
                tables += _with_related(session, config, describe(session, name))
        if existing := [each for each in tables if each.columns]:
            for each in existing:
                require_swappable(session, each)
            findings.append(
                tr(
                    "may swap the rows of {tables}, given CREATE TABLE in the same schema, which was not tried",
                    tables=", ".join(str(each.name) for each in existing),
                )
            )
    return join("; ", findings)


def _with_related(session: Session, config: SnowflakeConfig, table: Table) -> list[Table]:
    return [table, *(find_table(session, name) for name in config.related_tables(table.name).names)]


def _require_writable(session: Session, table: Table, *, upsert: bool) -> None:
    """Uses EXPLAIN, which compiles a statement and checks its privileges without running it."""
    column = quoted(next(name for name, column in table.columns.items() if not column.generated))
    session.run(f"EXPLAIN INSERT INTO {table.sql} ({column}) SELECT NULL")
    if upsert:
        session.run(f"EXPLAIN UPDATE {table.sql} SET {column} = {column}")
        session.run(f"EXPLAIN DELETE FROM {table.sql}")


def find_rewrite_blocker(session: Session, table: Table, names: Sequence[str]) -> str | None:
    """Returns a reason why these columns must not be copied and dropped, if any. The first is the one that widens."""
    if not names:
        return None
    subjects = {
        name: tr('"{column}", which must be copied with it to keep their order,', column=name) for name in names
    }
    subjects[names[0]] = tr("that column")
    for name, subject in subjects.items():
        if reason := _column_blocker(table, table.columns[name], subject):
            return reason
    for policy in _fetch_policies(session, table):
        for name, subject in subjects.items():
            covers_column = policy["REF_COLUMN_NAME"] in (None, name)  # None stands for the whole table.
            if covers_column or _mentions(policy["REF_ARG_COLUMN_NAMES"], name):
                return tr("{column} is under the {policy}", column=subject, policy=_policy_name(policy))
    info = _fetch_table_info(session, table)
    for name, subject in subjects.items():
        if _mentions(info["CLUSTERING_KEY"], name):
            return tr("{column} is in the clustering key", column=subject)
    return _ROWS_ARE_HIDDEN if _hides_rows(session, table, info) else None


def _column_blocker(table: Table, column: Column, subject: str) -> str | None:
    """Returns what a copy of the column would lose, in a clause about `subject`."""
    if column.name in table.key:
        return tr("{column} is in the primary key", column=subject)
    if column.unique:
        return tr("{column} is in a unique key", column=subject)
    if column.not_null:
        return tr("{column} is NOT NULL", column=subject)
    if column.default or column.generated:
        return tr("{column} has a default or is computed", column=subject)
    if column.masked:
        return tr("{column} has a masking policy", column=subject)
    return None


def require_swappable(session: Session, table: Table) -> None:
    """Raises `Misconfigured` unless the role can read all of the table's rows, delete them and insert others."""
    columns = ", ".join(quoted(name) for name, column in table.columns.items() if not column.generated)
    try:
        session.run(f"EXPLAIN DELETE FROM {table.sql}")
        session.run(f"EXPLAIN INSERT INTO {table.sql} ({columns}) SELECT {columns} FROM {table.sql}")
    except errors.ProgrammingError as error:
        if isinstance(classify(error), Unavailable):
            raise
        fix = tr("grant the role SELECT, INSERT and DELETE on the table")
        raise cannot_swap(table.name, tr('Snowflake says "{error}"', error=describe_error(error)), fix) from None
    fix = tr("put the policy on a view over the table")
    for name, column in table.columns.items():
        if column.masked:
            raise cannot_swap(table.name, tr('its column "{column}" has a masking policy', column=name), fix)
    for policy in _fetch_policies(session, table):
        raise cannot_swap(table.name, tr("the {policy} covers it", policy=_policy_name(policy)), fix)
    if _hides_rows(session, table, _fetch_table_info(session, table)):
        raise cannot_swap(table.name, _ROWS_ARE_HIDDEN, fix)


def _hides_rows(session: Session, table: Table, info: dict[str, Any]) -> bool:
    """Says whether a policy hides rows from the role.

    Snowflake lists only the policies on which the role has a privilege, but its ROW_COUNT includes the hidden rows.
    """
    if info["ROW_COUNT"] == info["SEEN"]:
        return False
    if _fetch_table_info(session, table) != info:
        raise Unavailable(
            tr("table {table} changed while its rows were counted; counting them again", table=table.name)
        )
    return True


def _policy_name(policy: dict[str, Any]) -> str:
    """Returns Snowflake's own words for a policy's kind, and then its name."""
    return f"{policy['POLICY_KIND'].lower().replace('_', ' ')} {policy['POLICY_NAME']}"


def _fetch_policies(session: Session, table: Table) -> list[dict[str, Any]]:
    """Returns the table's policies that the role can see. An edition without policies has none."""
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


def _fetch_table_info(session: Session, table: Table) -> dict[str, Any]:
    """Returns the clustering key, the true number of rows, and as SEEN the number that the role can read."""
    return session.run(
        f"SELECT CLUSTERING_KEY, ROW_COUNT, (SELECT COUNT(*) FROM {table.sql}) AS SEEN "
        f"FROM {quoted(session.database)}.INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?",
        *table.name,
    )[0]


def _mentions(sql: str | None, name: str) -> bool:
    """Says whether an SQL expression names the column."""
    return bool(re.search(rf"(?<![\w$]){re.escape(quoted(name)[1:-1])}(?![\w$])", sql or "", re.IGNORECASE))
