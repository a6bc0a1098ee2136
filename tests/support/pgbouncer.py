"""Runs Debian's PgBouncer in transaction mode."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from duto_deploy.host.ports import LOOPBACK, free_port
from tests.support.duto import query
from tests.support.file_daemons import program
from tests.support.servers import obtaining
from tests.support.waiting import wait_for

# After every transaction the session is reset, and the next transaction gets another. So nothing works by luck.
_CONFIG = """\
[databases]
* = host={host} port={port}
[pgbouncer]
listen_addr = {loopback}
listen_port = {listen_port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users.txt
auth_user = {user}
pool_mode = transaction
min_pool_size = 3
server_round_robin = 1
server_reset_query = DISCARD ALL
server_reset_query_always = 1
"""


@contextmanager
def running_pgbouncer(dsn, *settings):
    """Gives a DSN that reaches the same database through the pooler. `settings` are more lines for its config."""
    with obtaining():
        pgbouncer = program("pgbouncer", "pgbouncer")
    server, port = conninfo_to_dict(dsn), free_port()
    with tempfile.TemporaryDirectory(prefix="duto-pgbouncer-") as folder:
        Path(folder, "users.txt").write_text('"{user}" "{password}"\n'.format_map(server))
        config = _CONFIG.format(**server, loopback=LOOPBACK, listen_port=port)
        Path(folder, "pgbouncer.ini").write_text(config + "\n".join(settings))
        account = []
        if os.geteuid() == 0:  # It refuses to run as root.
            account = ["-u", "nobody"]
            shutil.chown(folder, "nobody")
        with subprocess.Popen([pgbouncer, *account, "pgbouncer.ini"], cwd=folder) as process:
            try:
                pooled = make_conninfo(dsn, port=port)
                wait_for(lambda: query(pooled, "SELECT 1"), what="PgBouncer")
                yield pooled
            finally:
                process.kill()
