"""Defines a Bronze's `source`."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from duto_i18n import tr
from duto_medallion.model.reading import Reading
from duto_nodes.connections.gcs.settings import GcsSettings
from duto_nodes.connections.sftp.settings import SftpSettings
from duto_nodes.connections.smb.settings import SmbSettings
from duto_nodes.sources.api.settings import Api, shorthand_for
from duto_runtime import Settings, setting

KINDS = ("file", "topic", "api", "sftp", "smb", "gcs")


def _check_pattern(text: str) -> str:
    if not text.strip() or re.search(r"[\x00-\x1f]", text) or text.rpartition("/")[2] in ("", ".", ".."):
        raise ValueError(tr("name a file, like vendas.csv, or several, like vendas/*.csv"))
    if "://" in text:
        raise ValueError(tr("this must be a path, not a URL. For a URL, use the source `api`; for a bucket, `gcs`"))
    return text


def _check_within_folder(text: str) -> str:
    if text.startswith("/") or ".." in text.split("/"):
        raise ValueError(
            tr("path lies within `folder`, so it has no leading / and no `..`. Set folder to where it begins")
        )
    return text


def _check_topic(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name):
        raise ValueError(tr("name a topic, like vendas-n2-out. `duto topics` lists them"))
    if name.startswith(("_duto", "__")):
        raise ValueError(
            tr("that topic is internal to Duto or Kafka. Name a pipeline's topic; `duto topics` lists them")
        )
    return name


def _forward_slashes(text: Any) -> Any:
    return text.replace("\\", "/") if isinstance(text, str) and "\\" in text else text


Pattern = Annotated[str, AfterValidator(_check_pattern)]


class _Remote(Settings):
    """Names the files to read on a server."""

    path: Annotated[Pattern, BeforeValidator(_forward_slashes), AfterValidator(_check_within_folder)] = setting(
        description=tr("A file name or a glob, relative to `folder`."),
        example="vendas/*.csv",
        plain=True,
        max_length=1000,
    )


class SftpSource(_Remote, SftpSettings):
    pass


class SmbSource(_Remote, SmbSettings):
    pass


class GcsSource(_Remote, GcsSettings):
    pass


class ApiSource(Api):
    """Reads rows from an HTTP API, page by page."""

    name: str | None = setting(
        None,
        description=tr("The name of the source in `_source` and in the landing. The default is the URL's host."),
        pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$",
        plain=True,
    )


class Source(Reading):
    """Says where a Bronze's rows come from, and how they are read."""

    file: Pattern | None = setting(
        None, description=tr("The path of a local file, or a glob."), example="vendas.csv", plain=True, max_length=1000
    )
    topic: Annotated[str, AfterValidator(_check_topic)] | None = setting(
        None, description=tr("The name of a pipeline's topic."), example="vendas-n2-out", plain=True
    )
    api: Annotated[ApiSource, shorthand_for("url")] | None = setting(
        None, description=tr("An HTTP API: a URL, or an object with `url`.")
    )
    sftp: SftpSource | None = setting(
        None, description=tr("Files on SFTP: the SFTP Output's connection settings, and `path`.")
    )
    smb: SmbSource | None = setting(
        None, description=tr("Files on SMB: the SMB Output's connection settings, and `path`.")
    )
    gcs: GcsSource | None = setting(
        None, description=tr("Files in GCS: the GCS Output's connection settings, and `path`.")
    )
    keep_landings: int = setting(
        5, description=tr("The number of loads whose raw data is kept on disk."), ge=1, le=1000
    )

    @model_validator(mode="before")
    @classmethod
    def _move_sizes_into_api(cls, settings: Any) -> Any:
        """Accepts `batch_size` and `max_rows` beside `api`, as well as within it."""
        if not isinstance(settings, dict) or not (sizes := settings.keys() & {"batch_size", "max_rows"}):
            return settings
        api = settings.get("api")
        api = {"url": api} if isinstance(api, str) else api
        if not isinstance(api, dict) or sizes & api.keys():
            return settings
        rest = {name: value for name, value in settings.items() if name not in sizes}
        return rest | {"api": api | {name: settings[name] for name in sizes}}

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in KINDS) != 1:
            raise ValueError(tr("a source has exactly one of {kinds}", kinds=", ".join(KINDS)))
        return self

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind) is not None)

    @property
    def remote(self) -> SftpSource | SmbSource | GcsSource | None:
        return self.sftp or self.smb or self.gcs

    @property
    def path(self) -> str | None:
        """The file name or glob of a local or remote source of files."""
        return self.remote.path if self.remote else self.file

    @property
    def file_name(self) -> str | None:
        return self.path and self.path.rpartition("/")[2]
