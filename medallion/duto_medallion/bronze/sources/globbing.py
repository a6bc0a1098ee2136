"""Finds the files that match a glob, by the same rules on every kind of server."""

import re
import unicodedata
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import PurePosixPath

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.bronze.sources.folders import Folder
from duto_nodes.connections.filesystem import Entry

MAX_FILES = 10_000
_MAX_DEPTH = 64


def is_glob(pattern: str) -> bool:
    return any(wildcard in pattern for wildcard in "*?[")


def matches(folder: Folder, pattern: str) -> dict[PurePosixPath, Entry]:
    """Returns the files that match a glob, sorted by name so that 9 comes before 10."""
    entries = lru_cache(_MAX_DEPTH)(folder.entries)

    def walk(parent: PurePosixPath, parts: tuple[str, ...]) -> Iterator[tuple[PurePosixPath, Entry]]:
        part, rest = parts[0], parts[1:]
        if len(parent.parts) > _MAX_DEPTH:
            raise MedallionError(
                tr(
                    "{pattern} leads over {limit} folders deep. Look for a link to a folder above it",
                    pattern=pattern,
                    limit=_MAX_DEPTH,
                )
            )
        if rest and not is_glob(part):
            yield from walk(parent / part, rest)
        elif part == "**":
            yield from walk(parent, rest or ("*",))
            for name, entry in entries(parent).items():
                if entry.is_folder and not entry.is_link and _name_matches(name, "*"):
                    yield from walk(parent / name, parts)
        else:
            for name, entry in entries(parent).items():
                if entry.is_folder == bool(rest) and _name_matches(name, part):
                    yield from walk(parent / name, rest) if rest else [(parent / name, entry)]

    files = {}
    for path, entry in walk(PurePosixPath(), PurePosixPath(pattern).parts):
        files[path] = entry
        if len(files) > MAX_FILES:
            raise MedallionError(
                tr(
                    "{pattern} matches over {limit:,} files. Narrow it, or move loaded files away",
                    pattern=pattern,
                    limit=MAX_FILES,
                )
            )
    return {path: files[path] for path in sorted(files, key=_natural_order)}


def _natural_order(path: PurePosixPath) -> tuple[str, PurePosixPath]:
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), str(path)), path


def _name_matches(name: str, part: str) -> bool:
    """Matches one name. Dot files are other programs' unfinished or private files, and macOS decomposes accents."""
    if name.startswith(".") and not part.startswith("."):
        return False
    return name == part or fnmatchcase(unicodedata.normalize("NFC", name), unicodedata.normalize("NFC", part))
