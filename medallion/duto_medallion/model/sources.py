"""A Bronze's `source`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from duto_i18n import tr
from duto_medallion.model.reading import Reading
from duto_nodes.connections.gcs.settings import GcsSettings
from duto_nodes.connections.http.settings import ClientSettings, HeaderName, Line, Url
from duto_nodes.connections.sftp.settings import SftpSettings
from duto_nodes.connections.smb.settings import SmbSettings
from duto_runtime import Settings, setting
from duto_runtime.sdk.placeholders import IN_TEXT, only_fields

KINDS = ("file", "topic", "api", "sftp", "smb", "gcs")


def _pattern(text: str) -> str:
    if not text.strip() or re.search(r"[\x00-\x1f]", text) or text.rpartition("/")[2] in ("", ".", ".."):
        raise ValueError(tr("name a file, like vendas.csv, or several, like vendas/*.csv"))
    if "://" in text:
        raise ValueError(tr("this is a path, and no URL. For a URL, use the source `api`; for a bucket, `gcs`"))
    return text


def _within_folder(text: str) -> str:
    if text.startswith("/") or ".." in text.split("/"):
        raise ValueError(
            tr("path lies within `folder`, so it has no leading / and no `..`. Set folder to where it begins")
        )
    return text


def _topic(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name):
        raise ValueError(tr("name a topic, like vendas-n2-out. `duto topics` lists them"))
    if name.startswith(("_duto", "__")):
        raise ValueError(
            tr("that topic is internal to Duto or Kafka. Name a pipeline's topic; `duto topics` lists them")
        )
    return name


def _short_for(name: str) -> BeforeValidator:
    return BeforeValidator(lambda given: {name: given} if isinstance(given, str) else given)


def _forward_slashes(text: Any) -> Any:
    return text.replace("\\", "/") if isinstance(text, str) and "\\" in text else text


Pattern = Annotated[str, AfterValidator(_pattern)]


class _Remote(Settings):
    path: Annotated[Pattern, BeforeValidator(_forward_slashes), AfterValidator(_within_folder)] = setting(
        description=tr("A file or a glob, within `folder`."), example="vendas/*.csv", plain=True, max_length=1000
    )


class SftpSource(_Remote, SftpSettings):
    pass


class SmbSource(_Remote, SmbSettings):
    pass


class GcsSource(_Remote, GcsSettings):
    pass


class Paging(Settings):
    type: Literal["auto", "offset", "page", "cursor", "link", "none"] = setting(
        "auto", description=tr("How the next page is asked for.")
    )
    param: str | None = setting(
        None, description=tr("The query parameter with the offset, page or cursor. By default, the name of `type`.")
    )
    size_param: str | None = setting("limit", description=tr("The query parameter with `batch_size`; null sends none."))
    start: int | None = setting(None, description=tr("The first offset or page; by default 0 and 1."), ge=0)
    next: str | None = setting(
        None, description=tr("Where an answer has the next cursor or link, as a dotted path."), example="meta.next"
    )

    @model_validator(mode="after")
    def _own_settings(self) -> Self:
        takers = {"param": ("offset", "page", "cursor"), "start": ("offset", "page"), "next": ("cursor", "link")}
        for name, types in takers.items():
            if getattr(self, name) is not None and self.type not in types:
                raise ValueError(f"{name} goes with the type {' or '.join(types)}. Set type, or remove {name}")
        return self


class Api(ClientSettings):
    url: Url = setting(description="Answers a GET with JSON.", example="https://api.example.com/orders", repr=False)
    name: str | None = setting(
        None,
        description=tr("Names the source in `_source` and in the landing. By default, the URL's host."),
        pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$",
        plain=True,
    )
    headers: Annotated[dict[HeaderName, Line], only_fields(fix=IN_TEXT)] = setting(
        {}, description=tr("Headers to add."), repr=False
    )
    params: Annotated[dict[str, str | bool], only_fields(fix=IN_TEXT)] = setting(
        {}, description=tr("Query parameters to add."), repr=False
    )
    paging: Annotated[Paging, _short_for("type")] = setting(Paging(), description=tr("A type, or an object with one."))
    since_param: str | None = setting(
        None, description=tr("The query parameter that takes the last `cursor`."), example="updated_since"
    )
    batch_size: int = setting(5000, description=tr("The rows that a page is asked to hold."), ge=1, le=1_000_000)
    max_rows: int = setting(200_000, description=tr("A load stops here, with a warning."), ge=1)


class Source(Reading):
    file: Pattern | None = setting(
        None, description=tr("A local file, or a glob."), example="vendas.csv", plain=True, max_length=1000
    )
    topic: Annotated[str, AfterValidator(_topic)] | None = setting(
        None, description=tr("A pipeline's topic."), example="vendas-n2-out", plain=True
    )
    api: Annotated[Api, _short_for("url")] | None = setting(None, description=tr("A URL, or an object with `url`."))
    sftp: SftpSource | None = setting(None, description=tr("The SFTP Output's connection settings, and `path`."))
    smb: SmbSource | None = setting(None, description=tr("The SMB Output's connection settings, and `path`."))
    gcs: GcsSource | None = setting(None, description=tr("The GCS Output's connection settings, and `path`."))
    keep_landings: int = setting(5, description=tr("How many loads' raw data stay on disk."), ge=1, le=1000)

    @model_validator(mode="before")
    @classmethod
    def _sizes_beside_api(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not (sizes := given.keys() & {"batch_size", "max_rows"}):
            return given
        api = given.get("api")
        if not isinstance(api := {"url": api} if isinstance(api, str) else api, dict) or sizes & api.keys():
            return given
        rest = {name: value for name, value in given.items() if name not in sizes}
        return rest | {"api": api | {name: given[name] for name in sizes}}

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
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
        """Of a source of files, wherever they are."""
        return self.remote.path if self.remote else self.file

    @property
    def file_name(self) -> str | None:
        return self.path and self.path.rpartition("/")[2]
