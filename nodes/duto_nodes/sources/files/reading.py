"""Defines the settings that say how a source's files are read."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from duto_i18n import tr
from duto_runtime import Settings, setting


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(tr("name an encoding, like utf-8, latin-1, windows-1252 or utf-16")) from None
    return name


Encoding = Annotated[str, AfterValidator(_encoding)]


def _delimiter(text: str) -> str:
    delimiter = "\t" if text.lower() in ("tab", r"\t") else text
    if len(delimiter) != 1 or delimiter in '"\r\n\0':
        raise ValueError(tr("a delimiter is one character other than a quote or a line break, or `tab`"))
    return delimiter


class Reading(Settings):
    """Says how a source's files are parsed."""

    format: Literal["csv", "json", "ndjson"] | None = setting(
        None,
        description=tr(
            "The file format. By default it is taken from the file's extension, or else from its first character."
        ),
    )
    encoding: Encoding = setting(
        "utf-8", description=tr("The text encoding of the file, which is never guessed."), example="latin-1", plain=True
    )
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = setting(
        None,
        description=tr(
            "The character between a CSV file's fields. The default is `,`, `;`, `tab` or `|`, whichever fits."
        ),
        example=";",
        plain=True,
    )
    skip_rows: int | None = setting(
        None,
        description=tr(
            "The number of lines above a CSV file's header. By default, title lines are detected and skipped."
        ),
        ge=0,
        le=1000,
    )
    records: str | None = setting(
        None,
        description=tr("The dotted path of the array of rows in a JSON document, or `.` if the document is the row."),
        example="resultado.itens",
        plain=True,
    )
