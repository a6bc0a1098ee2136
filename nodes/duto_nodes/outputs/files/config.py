"""Declares the settings of every Output that writes files."""

from typing import Annotated, Any, Literal, Self

from pydantic import ByteSize, StringConstraints, TypeAdapter, ValidationError, model_validator

from duto_i18n import tr
from duto_nodes.outputs.files.column_types import parse_column_type
from duto_nodes.outputs.files.paths import PathTemplate, WindowSchedule
from duto_runtime import Duration, NodeConfig, Traits, checked_by, setting
from duto_runtime.sdk.cron import zone

_ROLLING_SETTINGS = ("roll_size", "roll_count", "roll_age")
_FORMATS_BY_SETTING = {
    "columns": ("csv", "avro", "parquet"),
    "types": ("avro", "parquet"),
    **dict.fromkeys(("delimiter", "encoding", "header", "escape_formulas"), ("csv",)),
}


def parse_size(text: str) -> int:
    try:
        count = int(TypeAdapter(ByteSize).validate_python(text))
    except ValidationError:
        count = 0
    if count < 1:
        raise ValueError(tr("a size is a number above zero and a unit, like 500kB, 64MB or 1GiB"))
    return count


def _check_encoding(name: str) -> None:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(tr("this is not a text encoding. Use one like utf-8, utf-8-sig, latin-1 or cp1252")) from None


def _check_delimiter(text: str) -> None:
    if len(text) != 1 or text in '"\r\n\0':
        raise ValueError(tr('a delimiter is one character, like ; or "\\t", and cannot be a quote or a line break'))


def _format_of_extension(path: str) -> str | None:
    extensions = ("ndjson", "csv", "avro", "parquet")
    return next((name for name in extensions if path.lower().removesuffix(".gz").endswith(f".{name}")), None)


_Name = Annotated[str, StringConstraints(min_length=1)]


class FileConfig(NodeConfig):
    """Writes messages as NDJSON, CSV, Avro or Parquet files, or as one file for each message. A file appears only when
    it is complete, is never overwritten, and has the same name and messages when it is retried. [Files](../files.md)
    describes names, formats and rolling.
    """

    path: Annotated[str, checked_by(PathTemplate)] = setting(
        "{topic}/{date}/part",
        description=tr(
            "A template for each file's path inside the base folder. Duto adds a part that makes the name "
            "unique, unless a daily `schedule` and `{{date}}` already do that. It also adds the format's extension "
            "if there is none. A path that ends in `/` is a folder, and gets files named `part`."
        ),
        example="pedidos/{date}/pedidos",
    )
    format: Literal["ndjson", "csv", "avro", "parquet", "raw"] = setting(
        "ndjson",
        description=tr(
            "The files' format. A `path` that ends in a format's name sets it. `raw` writes one file for each "
            "message, with its value as it is. `parquet` needs `duto[parquet]`."
        ),
        example="csv",
    )
    compression: Literal["none", "gzip"] = setting(
        "none",
        description=tr(
            "`gzip` adds `.gz` to the name, and a `path` that ends in `.gz` turns it on. Avro and Parquet compress "
            "inside the file, and keep their name."
        ),
        example="gzip",
    )
    columns: list[_Name] = setting(
        [],
        description=tr(
            "CSV, Avro and Parquet: the fields to write, in order. By default, every field that any message "
            "has had is written, in the order of first appearance."
        ),
        example=["pedido_id", "uf", "total"],
    )
    types: dict[_Name, Annotated[str, checked_by(parse_column_type)]] = setting(
        {},
        description=tr(
            "Avro and Parquet: the type of a column, where Duto should not guess it. It is one of `text`, "
            "`integer`, `decimal(P,S)`, `float`, `boolean`, `date` and `timestamp`."
        ),
        example={"pedido_id": "integer", "total": "decimal(12,2)"},
    )
    delimiter: Annotated[str, checked_by(_check_delimiter)] = setting(
        ",", description=tr("CSV: the character between cells."), example=";", plain=True
    )
    encoding: Annotated[str, checked_by(_check_encoding)] = setting(
        "utf-8",
        description=tr(
            "CSV: the text encoding. Excel recognises `utf-8-sig`. A message with a character that the "
            "encoding lacks is a dead letter."
        ),
        example="latin-1",
        plain=True,
    )
    header: bool = setting(True, description=tr("CSV: whether the first row names the columns."), example=False)
    escape_formulas: bool = setting(
        True, description=tr("CSV: puts `'` before a text that a spreadsheet would run as a formula."), example=False
    )
    roll_size: Annotated[str, checked_by(parse_size)] = setting(
        "64MB",
        description=tr("Sends the files once this much data is waiting, measured before conversion and compression."),
        example="1GB",
    )
    roll_count: int | None = setting(
        None, description=tr("Sends the files once this many messages are waiting."), example=10000, ge=1
    )
    roll_age: Duration = setting(
        "1m", description=tr("Sends the files once a message has waited this long."), example="15m"
    )
    schedule: Annotated[str, checked_by(WindowSchedule)] | None = setting(
        None,
        description=tr(
            "A cron expression. The node sends one file for each path at these times, instead of following the "
            "`roll_` settings. It then runs as one copy."
        ),
        example="0 0 * * *",
        plain=True,
    )
    timezone: Annotated[str, checked_by(zone)] = setting(
        "UTC", description=tr("The time zone of `schedule` and `{{date}}`."), example="America/Sao_Paulo", plain=True
    )

    def traits(self) -> Traits:
        requires = (("pyarrow", "duto[parquet]"),) if self.format == "parquet" else ()
        destination = ("url", "host", "port", "bucket", "share", "folder", "path")
        return Traits(single_copy=self.schedule is not None, requires=requires, destination_settings=destination)

    def _is_set(self, name: str) -> bool:
        """Says whether a setting differs from its default."""
        return bool(getattr(self, name) != FileConfig.model_fields[name].default)

    @classmethod
    def split_absolute_path(cls, path: str) -> dict[str, str]:
        """Returns the settings that a `path` with a leading `/` stands for."""
        return {"path": path.removeprefix("/")}

    @model_validator(mode="before")
    @classmethod
    def _infer_from_path(cls, settings: Any) -> Any:
        """Fills in the format, compression and folder that `path` implies. Explicit settings win."""
        path = settings.get("path") if isinstance(settings, dict) else None
        if not isinstance(path, str):
            return settings
        implied = {"compression": "gzip"} if path.lower().endswith(".gz") and settings.get("format") != "raw" else {}
        if (extension := _format_of_extension(path)) is not None:
            implied["format"] = extension
        path = f"{path}part" if path.endswith("/") else path
        location = (
            cls.split_absolute_path(path) if path.startswith("/") and "folder" not in settings else {"path": path}
        )
        return implied | settings | location

    @model_validator(mode="after")
    def _check_format(self) -> Self:
        for name, formats in _FORMATS_BY_SETTING.items():
            if self._is_set(name) and self.format not in formats:
                raise ValueError(
                    tr(
                        "{setting} has no effect with format: {format}. Set format: {other}",
                        setting=name,
                        format=self.format,
                        other=formats[0],
                    )
                )
        path, extension = self.path.lower(), _format_of_extension(self.path)
        if extension and self.format not in (extension, "raw"):
            raise ValueError(
                tr(
                    "path ends in .{extension}, but the format is {format}. Set format: {extension}",
                    extension=extension,
                    format=self.format,
                )
            )
        if path.endswith(".gz") and self.format in ("avro", "parquet"):
            raise ValueError(tr("{format} is compressed inside the file. Remove .gz from path", format=self.format))
        if path.endswith(".gz") and self.compression == "none" and self.format != "raw":
            raise ValueError(tr("path ends in .gz. Set compression: gzip"))
        return self

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        if len(set(self.columns)) < len(self.columns):
            raise ValueError(tr("columns names a field twice"))
        if self.columns and (unlisted := [name for name in self.types if name not in self.columns]):
            raise ValueError(tr("types names {column}, which is not in columns. Add it there", column=unlisted[0]))
        if not self.header and not self.columns:
            raise ValueError(tr("without a header nothing would say what a column holds. Set columns"))
        try:
            "".join([self.delimiter, *self.columns]).encode(self.encoding)
        except UnicodeError:
            raise ValueError(
                tr("columns or delimiter has a character that {encoding} lacks", encoding=self.encoding)
            ) from None
        except LookupError:
            pass  # The encoding is a secret's placeholder, which another check refuses.
        return self

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        if self.schedule is None:
            return self
        if self.format == "raw":
            raise ValueError(tr("a schedule gathers messages into one file, which format: raw does not. Remove either"))
        if rolling_setting := next(filter(self._is_set, _ROLLING_SETTINGS), None):
            raise ValueError(tr("{setting} has no effect with a schedule. Remove either", setting=rolling_setting))
        return self
