"""Holds what the connections to GCS and S3 share: a folder in a bucket, which is only a prefix of objects' names."""

import uuid
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator

from duto_i18n import tr
from duto_nodes.connections.filesystem import Entry
from duto_runtime import setting
from duto_runtime.sdk.placeholders import NO_FIELDS_IN_FOLDER

MAX_FOLDER_BYTES = 200
PROBE_PREFIX = ".duto-check-"


def _check_folder(text: str) -> str:
    folder = text.strip("/")
    if folder and ({"", ".", ".."} & set(folder.split("/")) or not folder.isprintable()):
        raise ValueError(tr("write the folder like exports/vendas, without gs:// or s3://, the bucket, `.` or `..`"))
    if len(folder.encode()) > MAX_FOLDER_BYTES:
        raise ValueError(tr("a folder has at most {limit} bytes", limit=MAX_FOLDER_BYTES))
    return folder


BucketFolder = Annotated[str, AfterValidator(_check_folder), NO_FIELDS_IN_FOLDER]


def folder_setting() -> str:
    folder: str = setting(
        "",
        description=tr("The base folder in the bucket. By default, it is the top of the bucket."),
        example="exports/vendas",
    )
    return folder


def probe_path() -> PurePosixPath:
    """Returns a name that no file has, for trying out a bucket. Tools that read a folder as a table skip it."""
    return PurePosixPath(PROBE_PREFIX + uuid.uuid4().hex)


def prefix_of(folder: PurePosixPath) -> str:
    """Returns what the names of a folder's objects start with."""
    return "".join(f"{part}/" for part in folder.parts)


def folder_entries(prefix: str, files: dict[str, Entry], subprefixes: list[str]) -> dict[str, Entry]:
    """Turns a listing of `prefix`, with `/` as its delimiter, into the folder's entries."""
    folders = {name.removesuffix("/"): Entry(0, is_folder=True) for name in subprefixes}
    entries = {name.removeprefix(prefix): entry for name, entry in (folders | files).items()}
    return {name: entry for name, entry in entries.items() if name not in ("", ".", "..")}
