"""The SFTP Output, `output.sftp`, which writes files to an SFTP server.

`outputs.files` stages the messages and renders the files, and `connections.sftp` uploads them.
"""

from pydantic import ConfigDict, JsonValue

from duto_nodes.connections.filesystem import Folder
from duto_nodes.connections.sftp.settings import SftpSettings
from duto_nodes.outputs.files.config import FileConfig
from duto_nodes.outputs.files.output import FileOutput
from duto_runtime import NodeType

_EXAMPLE: JsonValue = {
    "host": "sftp.example.com",
    "host_key": "SHA256:Zm9yIGV4YW1wbGUgb25seSwgbm90IGEgcmVhbCBrZXk",
    "username": "duto",
    "private_key": {"secret": "sftp-key"},
    "folder": "/upload",
    "path": "pedidos/{date}/pedidos",
    "format": "csv",
}


class SftpConfig(FileConfig, SftpSettings):
    """Writes files to an SFTP server. A file appears only when it is whole, is never overwritten, and has the same name
    and messages when it is retried. [Files](../files.md) describes names, formats and rolling.

    **The server is verified** against `host_key` before any credentials are sent. Ask its administrator for the key,
    or run `ssh-keyscan -p PORT HOST` on a network that you trust. If the key differs, the node's error and `duto check`
    show the fingerprint that the server offered. No SSH agent and nothing in `~/.ssh` is used. Host certificates, DSA
    keys and SHA-1 signatures are not supported.

    **A file is written as `.duto-….part`** in its own folder, and renamed once the server has confirmed every write and
    the size. A server that offers `fsync@openssh.com`, as OpenSSH does, first flushes it to disk. The user must be able
    to create, rename and remove files, and whatever collects them must leave those names alone. What a crash leaves is
    removed when that file is sent again or, after a day, by the next copy that writes to its folder, provided that the
    user may list it. Some servers let a rename overwrite: there, the name is checked just before, and another program's
    file that arrives in that instant is replaced.

    If the server drops an idle connection, the node reconnects without an error.

    Tested against OpenSSH, with keys and passwords. Failed writes and a rename that overwrites are tested against
    paramiko's server.
    """

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    @classmethod
    def split_absolute_path(cls, path: str) -> dict[str, str]:
        """Takes all that comes before the first template field as the base folder."""
        folder = path.partition("{")[0].rpartition("/")[0]
        return {"folder": folder or "/", "path": path[len(folder) + 1 :]}


class SftpOutput(FileOutput[SftpConfig]):
    def folder(self) -> Folder:
        from duto_nodes.connections.sftp.folder import SftpFolder  # Only a running node loads the driver.

        return SftpFolder(self.config)


NODE = NodeType(SftpConfig, SftpOutput, requires=("paramiko",), install="duto[sftp]")
