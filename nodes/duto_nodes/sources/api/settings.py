"""Declares the settings that say where an API is, and how it pages."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from duto_i18n import any_of, tr
from duto_nodes.connections.http.settings import ClientSettings, HeaderName, Line, Url
from duto_runtime import Settings, setting
from duto_runtime.sdk.placeholders import IN_TEXT, only_fields


def shorthand_for(name: str) -> BeforeValidator:
    """Lets a plain text stand for an object that has only the setting `name`."""
    return BeforeValidator(lambda settings: {name: settings} if isinstance(settings, str) else settings)


class Paging(Settings):
    """Says how an API's next page is requested."""

    type: Literal["auto", "offset", "page", "cursor", "link", "none"] = setting(
        "auto", description=tr("The paging method. With `auto`, it is detected from the API's first response.")
    )
    param: str | None = setting(
        None,
        description=tr(
            "The query parameter that carries the offset, page or cursor. The default is the value of `type`."
        ),
    )
    size_param: str | None = setting(
        "limit", description=tr("The query parameter that carries `batch_size`. With null, none is sent.")
    )
    start: int | None = setting(
        None, description=tr("The first offset or page number. The default is 0 for offsets and 1 for pages."), ge=0
    )
    next: str | None = setting(
        None, description=tr("The dotted path of the next cursor or link in a response."), example="meta.next"
    )

    @model_validator(mode="after")
    def _check_settings_apply(self) -> Self:
        types_by_setting = {
            "param": ("offset", "page", "cursor"),
            "start": ("offset", "page"),
            "next": ("cursor", "link"),
        }
        for name, types in types_by_setting.items():
            if getattr(self, name) is not None and self.type not in types:
                raise ValueError(
                    tr(
                        "{setting} goes with the type {types}. Set type, or remove {setting}",
                        setting=name,
                        types=any_of(types),
                    )
                )
        return self


class Api(ClientSettings):
    """Reads rows from an HTTP API, page by page."""

    url: Url = setting(
        description=tr("A URL that answers a GET with JSON."), example="https://api.example.com/orders", repr=False
    )
    headers: Annotated[dict[HeaderName, Line], only_fields(fix=IN_TEXT)] = setting(
        {}, description=tr("The headers to add to each request."), repr=False
    )
    params: Annotated[dict[str, str | bool], only_fields(fix=IN_TEXT)] = setting(
        {}, description=tr("The query parameters to add to each request."), repr=False
    )
    paging: Annotated[Paging, shorthand_for("type")] = setting(
        Paging(), description=tr("The paging method: a type, or an object with `type`.")
    )
    since_param: str | None = setting(
        None, description=tr("The query parameter that receives the last value of `cursor`."), example="updated_since"
    )
    batch_size: int = setting(5000, description=tr("The number of rows to request per page."), ge=1, le=1_000_000)
    max_rows: int = setting(
        200_000, description=tr("The most rows in one load or poll. Duto warns if the API has more."), ge=1
    )
