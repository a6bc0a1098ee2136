"""Defines a Bronze's `source`."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, model_validator

from duto_i18n import tr
from duto_nodes.sources.api.settings import Api, shorthand_for
from duto_nodes.sources.files.reading import Reading
from duto_nodes.sources.files.servers import SERVERS, Pattern, Servers
from duto_runtime import setting

KINDS = ("file", "topic", "api", *SERVERS)


def _check_topic(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name):
        raise ValueError(tr("name a topic, like vendas-n2-out. `duto topics` lists them"))
    if name.startswith(("_duto", "__")):
        raise ValueError(
            tr("that topic is internal to Duto or Kafka. Name a pipeline's topic; `duto topics` lists them")
        )
    return name


class ApiSource(Api):
    """Reads rows from an HTTP API, page by page."""

    name: str | None = setting(
        None,
        description=tr("The name of the source in `_source` and in the landing. The default is the URL's host."),
        pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$",
        plain=True,
    )


class Source(Servers, Reading):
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
    def path(self) -> str | None:
        """The file name or glob of a local or remote source of files."""
        return self.remote.path if self.remote else self.file

    @property
    def file_name(self) -> str | None:
        return self.path and self.path.rpartition("/")[2]
