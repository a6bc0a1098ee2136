"""The settings of every Output that writes files."""

from typing import Annotated, Any, Literal, Self

from pydantic import ByteSize, StringConstraints, TypeAdapter, ValidationError, model_validator

from duto_i18n import tr
from duto_nodes.outputs.files.column_types import column_type
from duto_nodes.outputs.files.paths import PathTemplate, Schedule
from duto_runtime import Duration, NodeConfig, Traits, checked_by, setting
from duto_runtime.sdk.cron import zone

_ROLLING = ("roll_size", "roll_count", "roll_age")
_FORMATS_OF = {
    "columns": ("csv", "avro", "parquet"),
    "types": ("avro", "parquet"),
    **dict.fromkeys(("delimiter", "encoding", "header", "escape_formulas"), ("csv",)),
}


def byte_count(text: str) -> int:
    try:
        count = int(TypeAdapter(ByteSize).validate_python(text))
    except ValidationError:
        count = 0
    if count < 1:
        raise ValueError(tr("a size is a number above zero and a unit, like 500kB, 64MB or 1GiB"))
    return count


def _encoding(name: str) -> None:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(tr("this is no text encoding. Use one like utf-8, utf-8-sig, latin-1 or cp1252")) from None


def _delimiter(text: str) -> None:
    if len(text) != 1 or text in '"\r\n\0':
        raise ValueError(tr('a delimiter is one character, like ; or "\\t", and is no quote or line break'))


def _named_format(path: str) -> str | None:
    extensions = ("ndjson", "csv", "avro", "parquet")
    return next((name for name in extensions if path.lower().removesuffix(".gz").endswith(f".{name}")), None)


_Name = Annotated[str, StringConstraints(min_length=1)]


class FileConfig(NodeConfig):
    """Writes messages as NDJSON, CSV, Avro or Parquet files, or one file each. A file appears only when it is whole,
    is never overwritten, and has the same name and messages when it is retried. [Files](../files.md) describes names,
    formats and rolling.
    """

    path: Annotated[str, checked_by(PathTemplate)] = setting(
        "{topic}/{date}/part",
        description=tr(
            "A template for each file's path inside the base folder. Duto adds a part that makes the name "
            "unique, unless a daily `schedule` and `{{date}}` already do, and the format's extension if there "
            "is none. A folder, ending in `/`, gets files named `part`."
        ),
        example="pedidos/{date}/pedidos",
    )
    format: Literal["ndjson", "csv", "avro", "parquet", "raw"] = setting(
        "ndjson",
        description=tr(
            "A `path` that ends in a format's name, or in `.gz`, sets this and `compression`. `raw` writes "
            "one file for each message, with its value as it is. `parquet` needs `duto[parquet]`."
        ),
        example="csv",
    )
    compression: Literal["none", "gzip"] = setting(
        "none",
        description=tr(
            "`gzip` adds `.gz` to the name. Avro and Parquet compress inside the file, and keep their name."
        ),
        example="gzip",
    )
    columns: list[_Name] = setting(
        [],
        description=tr(
            "CSV, Avro and Parquet: the fields to write, in order. By default, all that messages have had, in "
            "the order in which they first came."
        ),
        example=["pedido_id", "uf", "total"],
    )
    types: dict[_Name, Annotated[str, checked_by(column_type)]] = setting(
        {},
        description=tr(
            "Avro and Parquet: the type of a column, where Duto should not guess it. One of `text`, "
            "`integer`, `decimal(P,S)`, `float`, `boolean`, `date` and `timestamp`."
        ),
        example={"pedido_id": "integer", "total": "decimal(12,2)"},
    )
    delimiter: Annotated[str, checked_by(_delimiter)] = setting(
        ",", description=tr("CSV: the character between cells."), example=";", plain=True
    )
    encoding: Annotated[str, checked_by(_encoding)] = setting(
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
        True, description=tr("CSV: put `'` before a text that a spreadsheet would run as a formula."), example=False
    )
    roll_size: Annotated[str, checked_by(byte_count)] = setting(
        "64MB",
        description=tr("Send once this much is waiting, measured before conversion and compression."),
        example="1GB",
    )
    roll_count: int | None = setting(
        None, description=tr("Send once this many messages are waiting."), example=10000, ge=1
    )
    roll_age: Duration = setting("1m", description=tr("Send once a message has waited this long."), example="15m")
    schedule: Annotated[str, checked_by(Schedule)] | None = setting(
        None,
        description=tr(
            "A cron expression. Sends one file for each path at these times, in place of rolling, and makes "
            "the node run as one copy."
        ),
        example="0 0 * * *",
        plain=True,
    )
    timezone: Annotated[str, checked_by(zone)] = setting(
        "UTC", description=tr("The time zone of `schedule` and `{{date}}`."), example="America/Sao_Paulo", plain=True
    )

    def traits(self) -> Traits:
        requires = (("pyarrow", "duto[parquet]"),) if self.format == "parquet" else ()
        place = ("url", "host", "port", "bucket", "share", "folder", "path")
        return Traits(single_copy=self.schedule is not None, requires=requires, destination_settings=place)

    def _changed(self, name: str) -> bool:
        return bool(getattr(self, name) != FileConfig.model_fields[name].default)

    @classmethod
    def rooted(cls, path: str) -> dict[str, str]:
        """The settings that a path from the top stands for."""
        return {"path": path.removeprefix("/")}

    @model_validator(mode="before")
    @classmethod
    def _read_path(cls, given: Any) -> Any:
        path = given.get("path") if isinstance(given, dict) else None
        if not isinstance(path, str):
            return given
        implied = {"compression": "gzip"} if path.lower().endswith(".gz") and given.get("format") != "raw" else {}
        if (named := _named_format(path)) is not None:
            implied["format"] = named
        path = f"{path}part" if path.endswith("/") else path
        place = cls.rooted(path) if path.startswith("/") and "folder" not in given else {"path": path}
        return implied | given | place

    @model_validator(mode="after")
    def _check_format(self) -> Self:
        for name, formats in _FORMATS_OF.items():
            if self._changed(name) and self.format not in formats:
                raise ValueError(f"{name} has no effect with format: {self.format}. Set format: {formats[0]}")
        path, named = self.path.lower(), _named_format(self.path)
        if named and self.format not in (named, "raw"):
            raise ValueError(
                tr(
                    "path ends in .{named}, but the format is {format}. Set format: {named}",
                    named=named,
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
            raise ValueError(f"types names {unlisted[0]}, which is not in columns. Add it there")
        if not self.header and not self.columns:
            raise ValueError(tr("without a header nothing would say what a column holds. Set columns"))
        try:
            "".join([self.delimiter, *self.columns]).encode(self.encoding)
        except UnicodeError:
            raise ValueError(
                tr("columns or delimiter has a character that {encoding} lacks", encoding=self.encoding)
            ) from None
        except LookupError:
            pass  # A secret's placeholder, which is refused as such.
        return self

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        if self.schedule is None:
            return self
        if self.format == "raw":
            raise ValueError(tr("a schedule gathers messages into one file, which format: raw does not. Remove either"))
        if rolling := next(filter(self._changed, _ROLLING), None):
            raise ValueError(tr("{rolling} has no effect with a schedule. Remove either", rolling=rolling))
        return self
