"""Declares the settings that name a folder in a bucket, and the account that reaches it."""

from duto_i18n import tr
from duto_nodes.connections.buckets import BucketFolder, folder_setting
from duto_nodes.connections.server_url import ServerUrl
from duto_runtime import Settings, setting


class GcsSettings(Settings):
    bucket: str = setting(
        description=tr("The bucket's name, without `gs://`. It must exist."),
        example="acme-dados",
        pattern=r"^[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]$",
    )
    folder: BucketFolder = folder_setting()
    credentials: str | None = setting(
        None,
        description=tr(
            "The JSON text of a service account's key. Without it, the machine's own credentials are used: "
            "`GOOGLE_APPLICATION_CREDENTIALS`, gcloud's, or the attached service account."
        ),
        secret=True,
    )
    url: ServerUrl | None = setting(
        None,
        description=tr(
            "The address of a private endpoint or an emulator. "
            "The machine's own credentials are never sent to `http://`."
        ),
        example="https://storage-acme.p.googleapis.com",
    )
