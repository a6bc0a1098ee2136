"""For `duto check`: trying what a load needs, by statements that change nothing and lock nothing."""

from duto_i18n import tr
from duto_nodes.connections.snowflake.session import Session, quoted
from duto_nodes.outputs.snowflake.catalog import Table, describe
from duto_nodes.outputs.snowflake.config import SnowflakeConfig
from duto_nodes.outputs.snowflake.obstacles import require_swappable
from duto_nodes.outputs.snowflake.offset_store import Ledger
from duto_nodes.outputs.snowflake.spool import STAGING
from duto_runtime.sdk.errors import Misconfigured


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
