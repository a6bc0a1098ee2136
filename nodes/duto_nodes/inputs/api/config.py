"""Declares the settings of the API Input."""

from typing import Self

from pydantic import model_validator

from duto_i18n import tr
from duto_nodes.formats.json_keys import FieldName
from duto_nodes.sources.api.settings import Api
from duto_nodes.sources.fields import read_field
from duto_nodes.sources.files.reading import Encoding
from duto_runtime import Message, NodeConfig, Traits, setting
from duto_runtime.sdk.duration import Duration


class ApiConfig(Api, NodeConfig):
    """Polls an HTTP API page by page, and sends each new or changed row as a JSON message.

    A message has the row's bytes as the server wrote them. With `cursor` and `since_param`, a poll asks only for the
    rows that have changed. A row that is no object, lacks its key or cursor, or is over 1 MiB becomes a dead letter.
    [Polling APIs](../polling-apis.md) explains paging, the watermark, and what a poll can miss.
    """

    records: str | None = setting(
        None,
        description=tr(
            "The dotted path of the array of rows in a response, or `.` if the response is the row. By default it is "
            "detected."
        ),
        example="resultado.itens",
        plain=True,
    )
    encoding: Encoding = setting(
        "utf-8", description=tr("The text encoding of the responses."), example="latin-1", plain=True
    )
    cursor: FieldName | None = setting(
        None,
        description=tr(
            "The field that rises whenever a row is added or changed, like a time or an id. Without it, each poll "
            "reads every row, and sends those that the last poll did not have."
        ),
        example="updated_at",
        plain=True,
    )
    key: FieldName | None = setting(
        None,
        description=tr(
            "The JSON field that gives each message's key, like `id` or `cliente.id`. The key is the text without "
            "quotes, or a number as written. Messages with the same key keep their order."
        ),
        example="id",
        plain=True,
    )
    poll: Duration = setting("5m", description=tr("The time from the start of one poll to the next."), example="1m")

    @model_validator(mode="after")
    def _check_since_has_cursor(self) -> Self:
        if self.since_param and not self.cursor:
            raise ValueError(tr("since_param sends the value of `cursor`. Set cursor to a field, like updated_at"))
        return self

    def key_of(self, message: Message) -> bytes | None:
        return read_field(message.value or b"", self.key, "key") if self.key else None

    def traits(self) -> Traits:
        return Traits(single_copy=True, keyless=self.key is None, key_fields=(self.key,) if self.key else ())
