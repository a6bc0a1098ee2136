"""Finding the files that a path names, by the same rules wherever they lie."""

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
_DEEPEST = 64


def is_glob(pattern: str) -> bool:
    return any(mark in pattern for mark in "*?[")


def matches(folder: Folder, pattern: str) -> dict[PurePosixPath, Entry]:
    """The files that fit a glob, by name, in which 9 comes before 10."""
    entries = lru_cache(_DEEPEST)(folder.entries)

    def walk(at: PurePosixPath, parts: tuple[str, ...]) -> Iterator[tuple[PurePosixPath, Entry]]:
        part, rest = parts[0], parts[1:]
        if len(at.parts) > _DEEPEST:
            raise MedallionError(
                tr(
                    "{pattern} leads over {deepest} folders deep. Look for a link to a folder above it",
                    pattern=pattern,
                    deepest=_DEEPEST,
                )
            )
        if rest and not is_glob(part):
            yield from walk(at / part, rest)
        elif part == "**":
            yield from walk(at, rest or ("*",))
            for name, entry in entries(at).items():
                if entry.is_folder and not entry.is_link and _fits(name, "*"):
                    yield from walk(at / name, parts)
        else:
            for name, entry in entries(at).items():
                if entry.is_folder == bool(rest) and _fits(name, part):
                    yield from walk(at / name, rest) if rest else [(at / name, entry)]

    found = {}
    for path, entry in walk(PurePosixPath(), PurePosixPath(pattern).parts):
        found[path] = entry
        if len(found) > MAX_FILES:
            raise MedallionError(
                tr(
                    "{pattern} matches over {max_files:,} files. Narrow it, or move loaded files away",
                    pattern=pattern,
                    max_files=MAX_FILES,
                )
            )
    return {path: found[path] for path in sorted(found, key=_natural)}


def _natural(path: PurePosixPath) -> tuple[str, PurePosixPath]:
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), str(path)), path


def _fits(name: str, part: str) -> bool:
    """Names that begin with a dot are other programs' unfinished or private files. macOS decomposes accents."""
    if name.startswith(".") and not part.startswith("."):
        return False
    return name == part or fnmatchcase(unicodedata.normalize("NFC", name), unicodedata.normalize("NFC", part))
