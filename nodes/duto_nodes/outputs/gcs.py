"""The GCS Output, `output.gcs`, which writes files to Google Cloud Storage.

`outputs.files` stages the messages and renders the files, and `connections.gcs` uploads them.
"""

from duto_nodes.connections.filesystem import Folder
from duto_nodes.connections.gcs.settings import GcsSettings
from duto_nodes.outputs.files.config import FileConfig
from duto_nodes.outputs.files.output import FileOutput
from duto_runtime import NodeType


class GcsConfig(FileConfig, GcsSettings):
    """Writes files to Google Cloud Storage. [Files](../files.md) describes the formats, names and rolling.

    A file appears only when it is complete and its CRC32C matches. It never replaces an object: each upload carries
    the precondition that its name is free, and a retried file has the same name and the same messages. A file over
    8 MiB is uploaded in chunks of that size.

    **Permissions:** `storage.objects.create` and `storage.objects.get` on the bucket, as the roles Storage Object
    Creator and Storage Object Viewer give. The node deletes nothing. `credentials` takes only a service account's key;
    for workload identity, leave it out.

    **Tested against** the fake-gcs-server emulator, through Google's client. A proxy in front of it simulates
    Google's sign-in and permissions.
    """


class GcsOutput(FileOutput[GcsConfig]):
    def folder(self) -> Folder:
        from duto_nodes.connections.gcs.folder import GcsFolder  # Only a running node loads the driver.

        return GcsFolder(self.config)


NODE = NodeType(GcsConfig, GcsOutput, requires=("google.cloud.storage",), install="duto[gcs]")
