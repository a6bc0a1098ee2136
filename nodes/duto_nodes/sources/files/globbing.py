"""Finds the files that match a glob, by the same rules on every kind of server."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import takewhile
from pathlib import PurePosixPath

from duto_i18n import tr
from duto_nodes.connections.filesystem import Entry
from duto_runtime import Misconfigured

MAX_FILES = 10_000
_MAX_DEPTH = 64


def is_glob(pattern: str) -> bool:
    return any(wildcard in pattern for wildcard in "*?[")


def fixed_folder(pattern: str) -> PurePosixPath:
    """Returns the folder in which every match lies: what comes before the first wildcard."""
    return PurePosixPath(*takewhile(lambda part: not is_glob(part), PurePosixPath(pattern).parent.parts))


def may_match_within(pattern: str, folder: PurePosixPath) -> bool:
    """Says whether a glob could match a file at any depth in a folder, also on a server that ignores letter case."""
    parts = PurePosixPath(pattern.lower()).parts
    for part, name in zip(parts, folder.parts, strict=False):
        if part == "**":
            return True
        if not _name_matches(name.lower(), part):
            return False
    return len(parts) > len(folder.parts)


def matches(
    list_folder: Callable[[PurePosixPath], dict[str, Entry]], pattern: str, limit: int = MAX_FILES
) -> dict[PurePosixPath, Entry]:
    """Returns the files that match a glob, sorted by name so that 9 comes before 10."""
    entries = lru_cache(_MAX_DEPTH)(list_folder)

    def walk(parent: PurePosixPath, parts: tuple[str, ...]) -> Iterator[tuple[PurePosixPath, Entry]]:
        part, rest = parts[0], parts[1:]
        if len(parent.parts) > _MAX_DEPTH:
            raise Misconfigured(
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
        if len(files) > limit:
            raise Misconfigured(
                tr(
                    "{pattern} matches over {limit:,} files. Narrow it, or move loaded files away",
                    pattern=pattern,
                    limit=limit,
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
