"""Defines the settings of `input.files`."""

from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, JsonValue, model_validator

from duto_i18n import tr
from duto_nodes.formats.json_keys import FieldName
from duto_nodes.sources.fields import read_field
from duto_nodes.sources.files.globbing import may_match_within
from duto_nodes.sources.files.reading import Reading
from duto_nodes.sources.files.servers import SERVERS, RemoteFiles, Servers
from duto_runtime import Duration, Message, NodeConfig, Traits, setting
from duto_runtime.sdk.placeholders import NO_FIELDS_IN_FOLDER

_EXAMPLE: JsonValue = {
    "sftp": {
        "host": "sftp.example.com",
        "host_key": "SHA256:Zm9yIGV4YW1wbGUgb25seSwgbm90IGEgcmVhbCBrZXk",
        "username": "duto",
        "private_key": {"secret": "sftp-key"},
        "path": "entrada/*.csv",
    },
    "encoding": "latin-1",
    "key": "sku",
}


def _check_move_to(text: str) -> str:
    folder = PurePosixPath(text.replace("\\", "/"))
    if not folder.parts or folder.is_absolute() or ".." in folder.parts or not text.isprintable():
        raise ValueError(tr("name a folder within `folder`, like processados, with no leading / and no `..`"))
    return str(folder)


class FilesConfig(NodeConfig, Reading, Servers):
    """Reads CSV, JSON and NDJSON files from SFTP, SMB, Cloud Storage or S3, and sends one JSON message for each row,
    exactly once. [Reading files](../reading-files.md) is its guide.

    **A file is read** once it has stayed unchanged for two polls. Waiting files are read oldest first. New content
    under an old name is a new file. After a restart, the node continues in the middle of the file.

    **A CSV row** becomes an object of texts, so `007` and `19.90` keep their digits. A JSON row is sent as it is
    written. The headers `duto-file` and `duto-line` say where the row came from.

    **A bad row** is a dead letter with its file and line. A file that cannot be read at all sends no row, and is one
    dead letter and a warning.

    The node copies one file at a time to its machine's temporary folder, which must have room for it.
    """

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    key: FieldName | None = setting(
        None,
        description=tr(
            "The column or JSON field that gives each message's key, like `sku` or `cliente.id`. The key is the text "
            "without quotes, or a number as written. Messages with the same key keep their order."
        ),
        example="sku",
        plain=True,
    )
    poll: Duration = setting("1m", description=tr("How often to look for files."))
    after_read: Literal["keep", "move", "delete"] = setting(
        "keep",
        description=tr(
            "What to do with a file once its rows are committed. A file with a rejected row is never deleted."
        ),
    )
    move_to: Annotated[str, AfterValidator(_check_move_to), NO_FIELDS_IN_FOLDER] | None = setting(
        None,
        description=tr("The folder that `after_read: move` puts files in, relative to `folder`."),
        example="processados",
        plain=True,
        max_length=500,
    )

    @model_validator(mode="after")
    def _check_places(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in SERVERS) != 1:
            raise ValueError(tr("give exactly one of {kinds}", kinds=", ".join(SERVERS)))
        if (self.after_read == "move") != (self.move_to is not None):
            raise ValueError(tr("`after_read: move` and move_to go together. Set both, or neither"))
        if self.move_to and may_match_within(self.source.path, PurePosixPath(self.move_to)):
            raise ValueError(
                tr(
                    "{path} could match files in {folder}, which would be read again. Choose a move_to outside of it, "
                    "like processados for entrada/**/*.csv",
                    path=self.source.path,
                    folder=self.move_to,
                )
            )
        return self

    @property
    def source(self) -> RemoteFiles:
        assert self.remote is not None
        return self.remote

    def key_of(self, message: Message) -> bytes | None:
        return read_field(message.value or b"", self.key, "key") if self.key else None

    def traits(self) -> Traits:
        return Traits(
            single_copy=True,
            keyless=self.key is None,
            key_fields=(self.key,) if self.key else (),
            requires=((self.source.driver, f"duto[{self.source.kind}]"),),
        )
