"""Runs `input.mysql_cdc`."""

from duto_nodes.inputs.cdc.log_input import LogInput
from duto_nodes.inputs.mysql_cdc.config import MySqlCdcConfig
from duto_nodes.inputs.mysql_cdc.database import MySqlDatabase
from duto_nodes.inputs.mysql_cdc.layout import MySqlLayout
from duto_nodes.inputs.mysql_cdc.log import MySqlLog
from duto_nodes.inputs.mysql_cdc.session import classify_error
from duto_runtime.sdk.errors import Failure


class MySqlCdcInput(LogInput[MySqlCdcConfig, MySqlLayout]):
    database: MySqlDatabase

    def connect(self) -> MySqlDatabase:
        return MySqlDatabase(self.config)

    def make_log(self) -> MySqlLog:
        return MySqlLog(self.config, self.database.server, self.database.charsets)

    def classify(self, error: Exception) -> Failure | None:
        return classify_error(error, self.config)
