"""Finds what a server's settings and the user's privileges lack, and what may make a mirror miss changes."""

import re
from collections.abc import Iterator
from contextlib import suppress

import pymysql
from pymysql.constants import ER

from duto_i18n import join, tr
from duto_nodes.inputs.cdc.log_source import Gap
from duto_nodes.inputs.cdc.names import TableName
from duto_nodes.inputs.mysql_cdc.binlog import Binlog
from duto_nodes.inputs.mysql_cdc.config import MySqlSettings
from duto_nodes.inputs.mysql_cdc.position import as_gap
from duto_nodes.inputs.mysql_cdc.server import Server
from duto_nodes.inputs.mysql_cdc.session import error_code, quote_name

_REQUIRED = {"binlog_format": "ROW", "binlog_row_image": "FULL", "binlog_row_metadata": "FULL"}
_GTID_MODES = ("OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE", "ON")
_DENIED = (ER.SPECIFIC_ACCESS_DENIED_ERROR, ER.ACCESS_DENIED_ERROR, ER.TABLEACCESS_DENIED_ERROR)
_SHORT_RETENTION_HOURS = 24
_CASCADE = re.compile(r"^ *CONSTRAINT `(.+?)` FOREIGN KEY .* ON (?:DELETE|UPDATE) (?:CASCADE|SET NULL)", re.MULTILINE)


def account(server: Server) -> str:
    user, _, host = server.session.value("SELECT CURRENT_USER()").rpartition("@")
    return f"{quote_name(user)}@{quote_name(host)}"


def setup_problems(settings: MySqlSettings, server: Server) -> list[str]:
    if server.version < ((10, 5) if server.is_mariadb else (8, 0, 1)):
        return [
            tr(
                "the server is {version}. It must be MySQL 8, MariaDB 10.5 or later",
                version=server.variables["version"],
            )
        ]
    problems = list(_setting_problems(server))
    try:
        server.log_end()
        if server.omits_replicated_changes():
            name = "log_slave_updates" if server.is_mariadb else "log_replica_updates"
            cause = tr("the server is a replica that does not log the changes that it receives")
            problems.append(join(". ", [cause, _restart_with(f"{name}=ON")]))
        with suppress(Gap), as_gap():
            Binlog(settings, server, server.committed(), follow=False).close()
    except pymysql.Error as error:
        if error_code(error) not in _DENIED:
            raise
        grant = f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {account(server)};"
        problems.append(tr("the user may not read the binary log. Run: {sql}", sql=grant))
    return problems


def _setting_problems(server: Server) -> Iterator[str]:
    variables = server.variables
    if variables["log_bin"] != "ON":
        fix = tr("On RDS, turn on automated backups") if server.is_rds else _restart_with("log_bin=binlog")
        yield join(". ", [tr("the binary log is off"), fix])
    required = _REQUIRED
    if not server.is_mariadb:
        required = required | {"binlog_row_value_options": "", "enforce_gtid_consistency": "ON", "gtid_mode": "ON"}
    for name, value in required.items():
        if (found := variables.get(name, value)) != value:
            cause = tr("{name} is '{found}', and must be '{value}'", name=name, found=found, value=value)
            yield join(". ", [cause, _change(server, name, value)])


def _change(server: Server, name: str, value: str) -> str:
    if server.is_rds:
        name = "gtid-mode" if name == "gtid_mode" else name
        return tr("Set {name} to '{value}' in the RDS parameter group, and reboot", name=name, value=value)
    if server.is_mariadb:
        sql = f"SET GLOBAL {name} = {_literal(value)};"
        line = f"{name}={value}"
        return tr("Add {line} to my.cnf, and run: {sql}", line=line, sql=sql)
    # The GTID mode changes one step at a time.
    steps = _GTID_MODES[_GTID_MODES.index(server.variables[name]) + 1 :] if name == "gtid_mode" else [value]
    return tr("Run: {sql}", sql=" ".join(f"SET PERSIST {name} = {_literal(step)};" for step in steps))


def _literal(value: str) -> str:
    return value if value.isdecimal() else f"'{value}'"


def _restart_with(line: str) -> str:
    return tr("Add {line} to my.cnf, and restart the server", line=line)


def filter_problem(table: TableName, included: str, ignored: str) -> str | None:
    """Returns the problem if `binlog-do-db` or `binlog-ignore-db` keeps a table out of the log."""
    if table.schema in included.split(",") if included else table.schema not in ignored.split(","):
        return None
    return tr(
        "the binary log leaves out the database of {table}. Change {option} in my.cnf, and restart the server",
        table=table,
        option="binlog-do-db" if included else "binlog-ignore-db",
    )


def retention_warning(server: Server) -> str | None:
    if server.is_rds:
        try:
            rows = server.session.rows(
                "SELECT value FROM mysql.rds_configuration WHERE name = 'binlog retention hours'"
            )
        except pymysql.Error as error:
            if error_code(error) not in _DENIED:
                raise
            grant = f"GRANT SELECT ON mysql.rds_configuration TO {account(server)};"
            return tr(
                "RDS deletes its binary log within minutes by default. To let Duto check that, run: {sql}", sql=grant
            )
        hours = float(rows[0][0] or 0) if rows else 0
        fix = tr("Run: {sql}", sql="CALL mysql.rds_set_configuration('binlog retention hours', 168);")  # verbatim
    else:
        hours = int(server.variables.get("binlog_expire_logs_seconds", 0)) / 3600 or float("inf")
        fix = _change(server, "binlog_expire_logs_seconds", "604800")
    if hours >= _SHORT_RETENTION_HOURS:
        return None
    cause = tr(
        "the server keeps its binary log for only {hours:g} hours, so a longer pause needs a new snapshot",
        hours=round(hours, 2),
    )
    return join(". ", [cause, fix])


def cascade_warning(server: Server, table: TableName) -> str | None:
    # MySQL 9.6 added this setting, and logs the rows that a cascade changes unless it is on.
    if server.variables.get("innodb_native_foreign_keys") == "OFF":
        return None
    try:
        # MariaDB's `information_schema` hides constraints from a user who may only read.
        definition = server.session.rows(f"SHOW CREATE TABLE {quote_name(*table)}")[0][1]
    except pymysql.Error as error:
        if error_code(error) not in (*_DENIED, ER.NO_SUCH_TABLE, ER.LOCK_WAIT_TIMEOUT):
            raise
        return None
    if not (cascade := _CASCADE.search(definition)):
        return None
    return tr(
        "the foreign key {name} changes rows of {table} by a cascade, which the server does not log. Run "
        "`duto verify --repair` on a schedule to mirror those changes",
        name=cascade[1],
        table=table,
    )
