"""Drives `input.sqlserver_cdc` in this process."""

from tests.support.cdc import Reader


class SqlServerReader(Reader):
    def __init__(self, source, bootstrap_servers, scratch):
        super().__init__(source, bootstrap_servers, scratch, tables=["dbo.t"])

    def drain(self, *, restarting=False):
        """Runs capture, reads until the node waits for its next poll, and returns the messages."""
        self.source.capture()
        messages = []
        for _ in range(5000):
            read = self.read()
            messages += read.messages
            if restarting:
                self.restart()
            if read.wait >= 1:
                return messages
        raise AssertionError("The node never caught up")

    def rows(self, route="dbo-t"):
        return sorted((tuple(row.values()) for row in self.latest(route)), key=repr)
