"""The S3 Output, `output.s3`, which writes files to Amazon S3 or a compatible store.

`outputs.files` stages the messages and renders the files, and `connections.s3` uploads them.
"""

from duto_nodes.connections.filesystem import Folder
from duto_nodes.connections.s3.settings import S3Settings
from duto_nodes.outputs.files.config import FileConfig
from duto_nodes.outputs.files.output import FileOutput
from duto_runtime import NodeType


class S3Config(FileConfig, S3Settings):
    """Writes files to Amazon S3 or a compatible store. [Files](../files.md) describes the formats, names and rolling.

    A file appears only when it is complete and its MD5 matches. It never replaces an object: each upload carries the
    condition that its name is free, and a retried file has the same name and the same messages. The node refuses a
    store that does not honour that condition. [S3](../files.md#s3) has the permissions that it needs.

    **Tested against** MinIO, through boto3. A proxy in front of it simulates AWS's errors, and stores that ignore or
    refuse conditional writes.
    """


class S3Output(FileOutput[S3Config]):
    def folder(self) -> Folder:
        from duto_nodes.connections.s3.folder import S3Folder  # Only a running node loads the driver.

        return S3Folder(self.config)


NODE = NodeType(S3Config, S3Output, requires=("boto3",), install="duto[s3]")
