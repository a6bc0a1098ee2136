"""Declares the settings that name a folder in a bucket, and the account that reaches it."""

from typing import Annotated

from pydantic import AfterValidator

from duto_i18n import tr
from duto_nodes.connections.server_url import ServerUrl
from duto_runtime import Settings, setting
from duto_runtime.sdk.placeholders import NO_FIELDS_IN_FOLDER

MAX_FOLDER_BYTES = 200


def _check_folder(text: str) -> str:
    folder = text.strip("/")
    if folder and ({"", ".", ".."} & set(folder.split("/")) or not folder.isprintable()):
        raise ValueError(tr("write the folder like exports/vendas, without gs://, the bucket, `.` or `..`"))
    if len(folder.encode()) > MAX_FOLDER_BYTES:
        raise ValueError(tr("a folder has at most {limit} bytes", limit=MAX_FOLDER_BYTES))
    return folder


class GcsSettings(Settings):
    bucket: str = setting(
        description=tr("The bucket's name, without `gs://`. It must exist."),
        example="acme-dados",
        pattern=r"^[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]$",
    )
    folder: Annotated[str, AfterValidator(_check_folder), NO_FIELDS_IN_FOLDER] = setting(
        "",
        description=tr("The base folder in the bucket. By default, it is the top of the bucket."),
        example="exports/vendas",
    )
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
