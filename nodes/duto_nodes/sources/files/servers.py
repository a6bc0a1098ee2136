"""Defines the settings that name files on a server, and makes the connection to their folder."""

import re
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator

from duto_i18n import tr
from duto_nodes.connections.filesystem import ReadableFolder
from duto_nodes.connections.gcs.settings import GcsSettings
from duto_nodes.connections.s3.settings import S3Settings
from duto_nodes.connections.sftp.settings import SftpSettings
from duto_nodes.connections.smb.settings import SmbSettings
from duto_runtime import Misconfigured, Settings, setting
from duto_runtime.sdk.nodetype import is_installed

SERVERS = ("sftp", "smb", "gcs", "s3")


def _check_pattern(text: str) -> str:
    if not text.strip() or re.search(r"[\x00-\x1f]", text) or text.rpartition("/")[2] in ("", ".", ".."):
        raise ValueError(tr("name a file, like vendas.csv, or several, like vendas/*.csv"))
    if "://" in text:
        raise ValueError(
            tr("this must be a path, not a URL. For a URL, use the source `api`; for a bucket, `gcs` or `s3`")
        )
    return text


def _check_within_folder(text: str) -> str:
    if text.startswith("/") or ".." in text.split("/"):
        raise ValueError(
            tr("path lies within `folder`, so it has no leading / and no `..`. Set folder to where it begins")
        )
    return text


def _forward_slashes(text: Any) -> Any:
    return text.replace("\\", "/") if isinstance(text, str) and "\\" in text else text


Pattern = Annotated[str, AfterValidator(_check_pattern)]


class RemoteFiles(Settings):
    """Names the files to read on a server."""

    kind: ClassVar[str]
    """The name of the setting, of the connection's package and of the extra that installs its driver."""
    driver: ClassVar[str]

    path: Annotated[Pattern, BeforeValidator(_forward_slashes), AfterValidator(_check_within_folder)] = setting(
        description=tr("A file name or a glob, relative to `folder`."),
        example="vendas/*.csv",
        plain=True,
        max_length=1000,
    )

    @property
    def location(self) -> str:
        """The base folder, like `sftp://host/upload`."""
        parts = (getattr(self, name, "").strip("/.") for name in ("host", "share", "bucket", "folder"))
        return f"{self.kind}://{'/'.join(filter(None, parts))}"

    def connection(self) -> ReadableFolder:
        """Returns the base folder, which is not yet open."""
        if not is_installed(self.driver):
            raise Misconfigured(
                tr("this source needs its driver. Install it with: pip install 'duto[{kind}]'", kind=self.kind)
            )
        folder_class = resolve_name(f"duto_nodes.connections.{self.kind}.folder:{self.kind.title()}Folder")
        folder: ReadableFolder = folder_class(self, reading=True)
        return folder


class SftpSource(RemoteFiles, SftpSettings):
    kind, driver = "sftp", "paramiko"


class SmbSource(RemoteFiles, SmbSettings):
    kind, driver = "smb", "smbclient"


class GcsSource(RemoteFiles, GcsSettings):
    kind, driver = "gcs", "google.cloud.storage"


class S3Source(RemoteFiles, S3Settings):
    kind, driver = "s3", "boto3"


class Servers(Settings):
    """Has a setting for each kind of server that files can be on."""

    sftp: SftpSource | None = setting(
        None, description=tr("Files on SFTP: the SFTP Output's connection settings, and `path`.")
    )
    smb: SmbSource | None = setting(
        None, description=tr("Files on SMB: the SMB Output's connection settings, and `path`.")
    )
    gcs: GcsSource | None = setting(
        None, description=tr("Files in GCS: the GCS Output's connection settings, and `path`.")
    )
    s3: S3Source | None = setting(None, description=tr("Files in S3: the S3 Output's connection settings, and `path`."))

    @property
    def remote(self) -> RemoteFiles | None:
        return self.sftp or self.smb or self.gcs or self.s3
