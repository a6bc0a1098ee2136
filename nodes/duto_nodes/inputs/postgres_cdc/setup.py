"""Checks the server's settings and the role's privileges, and warns about what the slot costs the server."""

from collections.abc import Iterator, Sequence

from duto_i18n import tr
from duto_nodes.connections.postgres import Connection
from duto_nodes.inputs.postgres_cdc.layout import TableLayout
from duto_nodes.inputs.postgres_cdc.slot import Slot, SlotState

_SETUP = """
SELECT quote_ident(current_user), quote_ident(current_database()), pg_is_in_recovery(), current_setting('wal_level'),
    current_setting('max_replication_slots')::int, current_setting('max_wal_senders')::int,
    (SELECT count(*) FROM pg_replication_slots WHERE slot_name <> $1),
    has_database_privilege(current_database(), 'CREATE'), rolsuper OR rolreplication,
    pg_has_role(to_regrole('rds_replication'), 'USAGE')
FROM pg_roles WHERE rolname = current_user
"""
_PARENTS = """
SELECT DISTINCT inhparent FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid
WHERE inhparent = ANY ($1::oid[]) AND NOT relispartition
"""
_SPARE = 10


def setup_problems(connection: Connection, slot: Slot) -> Iterator[str]:
    [row] = connection.execute(_SETUP, [slot.name])
    (
        user,
        database,
        is_standby,
        wal_level,
        max_slots,
        max_senders,
        other_slots,
        may_create,
        may_replicate,
        has_rds_role,
    ) = row
    if is_standby:
        yield tr("the server is a standby, on which no publication can be created. Point the dsn at the primary")
        return
    is_rds = has_rds_role is not None
    if wal_level != "logical" and is_rds:
        yield tr("logical replication is off. Set rds.logical_replication = 1 in the parameter group, and reboot")
    elif wal_level != "logical":
        yield _setting_problem("wal_level", wal_level, "logical")
    if other_slots >= max_slots:
        yield _setting_problem("max_replication_slots", max_slots, other_slots + _SPARE)
    if not max_senders:
        yield _setting_problem("max_wal_senders", max_senders, _SPARE)
    if not (may_replicate or has_rds_role):
        sql = f"GRANT rds_replication TO {user};" if is_rds else f"ALTER ROLE {user} REPLICATION;"
        yield tr("{user} may not read the log. Have an administrator run: {sql}", user=user, sql=sql)
    if not may_create:
        sql = f"GRANT CREATE ON DATABASE {database} TO {user};"
        yield tr("{user} may not create a publication. Have an administrator run: {sql}", user=user, sql=sql)


def _setting_problem(name: str, value: object, needed: object) -> str:
    sql = f"ALTER SYSTEM SET {name} = {needed};"
    return tr(
        "the server's {setting} is {value}. Have an administrator run this, and then restart the server: {sql}",
        setting=name,
        value=value,
        sql=sql,
    )


def slot_warnings(name: str, state: SlotState, limit: int) -> Iterator[str]:
    """Yields warnings that hold no changing figure, so that each makes only one event."""
    retained = state.retained_bytes or 0
    if state.is_invalid:
        yield tr("the server has invalidated the slot {slot}, so every table needs a new snapshot", slot=name)
    elif state.safe_bytes is not None and retained > state.safe_bytes:
        yield tr(
            "the slot {slot} holds over half of the WAL that max_slot_wal_keep_size allows. Past that limit, every "
            "table needs a new snapshot. Resume the node, or raise the limit",
            slot=name,
        )
    elif retained > limit:
        yield tr(
            "the slot {slot} holds more WAL than `wal_warning`, and may fill the server's disk. Resume, fix or remove "
            "the node. If it is running, look for a long transaction on the server",
            slot=name,
        )


def server_warnings(connection: Connection, layouts: Sequence[TableLayout]) -> Iterator[str]:
    [(standby_names,)] = connection.execute("SHOW synchronous_standby_names")
    if "*" in standby_names:
        yield tr(
            "synchronous_standby_names has a *, so the server may take this node for a standby, and make commits wait "
            "for it. List the standbys by name"
        )
    parents = {oid for (oid,) in connection.execute(_PARENTS, [[layout.oid for layout in layouts]])}
    for layout in layouts:
        if layout.oid in parents:
            yield tr(
                "the mirror of {table} lacks the rows of the tables that inherit from it. Mirror them too",
                table=layout.name,
            )
