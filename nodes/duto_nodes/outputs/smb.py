"""The SMB Output, `output.smb`, which writes files to a Windows or Samba share.

`outputs.files` stages the messages and renders the files, and `connections.smb` uploads them.
"""

from pydantic import ConfigDict, JsonValue

from duto_nodes.connections.filesystem import Folder
from duto_nodes.connections.smb.settings import SmbSettings
from duto_nodes.outputs.files.config import FileConfig
from duto_nodes.outputs.files.output import FileOutput
from duto_runtime import NodeType

_EXAMPLE: JsonValue = {
    "host": "files.example.com",
    "share": "dados",
    "folder": "erp",
    "domain": "ACME",
    "username": "duto",
    "password": {"secret": "smb-password"},
    "path": "pedidos/{date}/pedidos",
    "format": "csv",
}


class SmbConfig(FileConfig, SmbSettings):
    """Writes files to a Windows or Samba share. A file appears only when it is whole, is never overwritten, and has the
    same name and messages when it is retried. [Files](../files.md) describes names, formats and rolling.

    **Traffic is always signed**, and encrypted unless you set `encrypt: false`. The node signs in with NTLMv2. SMB 1
    and guest access are not supported.

    **A file is written as `.duto-….part`** in its own folder, and renamed once the server has flushed it and confirmed
    its size. The user must be able to create, rename and remove files, and whatever collects them must leave those
    names alone. What a crash leaves is removed when that file is sent again or, after a day, by the next copy that
    writes to its folder, provided that the user may list it.

    If the server drops an idle connection, the node reconnects without an error.

    Tested against a standalone Samba server; not against Windows, a domain controller or DFS.
    """

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})


class SmbOutput(FileOutput[SmbConfig]):
    def folder(self) -> Folder:
        from duto_nodes.connections.smb.folder import SmbFolder  # Only a running node loads the driver.

        return SmbFolder(self.config)


NODE = NodeType(SmbConfig, SmbOutput, requires=("smbclient",), install="duto[smb]")
