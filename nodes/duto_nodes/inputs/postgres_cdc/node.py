"""Runs `input.postgres_cdc`."""

import re

from duto_nodes.connections import postgres
from duto_nodes.inputs.cdc.log_input import LogInput
from duto_nodes.inputs.postgres_cdc.config import PostgresCdcConfig
from duto_nodes.inputs.postgres_cdc.database import PostgresDatabase
from duto_nodes.inputs.postgres_cdc.layout import TableLayout
from duto_nodes.inputs.postgres_cdc.log import PostgresLog
from duto_nodes.inputs.postgres_cdc.session import connect
from duto_runtime.sdk.errors import Failure, Misconfigured


class PostgresCdcInput(LogInput[PostgresCdcConfig, TableLayout]):
    database: PostgresDatabase

    def connect(self) -> PostgresDatabase:
        return PostgresDatabase(self.config, self.context)

    def make_log(self) -> PostgresLog:
        return PostgresLog(self.config, self.context, self.database)

    def check(self) -> str:
        summary = super().check()
        connect(self.config, replication=True).close()
        return summary

    def remove(self) -> None:
        try:
            self.open_database()
        except Misconfigured as error:
            if re.search(r'database ".*" does not exist', str(error)):  # Its slots were dropped with it.
                return
            raise
        self.database.slot.drop()

    def classify(self, error: Exception) -> Failure | None:
        return postgres.classify(error)
