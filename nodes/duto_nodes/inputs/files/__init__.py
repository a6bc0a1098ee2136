"""The files Input, `input.files`, which sends the rows of files on SFTP, SMB, Cloud Storage or S3."""

from duto_nodes.inputs.files.config import FilesConfig
from duto_runtime import NodeType

NODE = NodeType(FilesConfig, "duto_nodes.inputs.files.node:FilesInput")
