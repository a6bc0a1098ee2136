"""Reads what a request's `Content-Type` says about its body."""

import re
from encodings import normalize_encoding
from encodings.aliases import aliases
from functools import lru_cache
from typing import NamedTuple

from duto_i18n import tr
from duto_nodes.inputs.http.errors import HttpError

_LINES = {"application/x-ndjson", "application/ndjson", "application/jsonl", "application/jsonlines"}
_DECLARED = re.compile(rb';\s*+charset\s*+=\s*+"?([\w.:-]+)', re.IGNORECASE)
_CONVERTED = {name for name in aliases.values() if not name.endswith("_codec")} - {"utf_8", "ascii", "mbcs", "rot_13"}
"""The charsets that need converting. Python's other codecs, such as zlib and punycode, are not charsets."""


class ContentType(NamedTuple):
    media_type: str
    charset: str | None
    """The declared charset, unless it is UTF-8, a part of it, or a name that is not known."""
    is_lines: bool
    is_form: bool
    is_text: bool
    """It is JSON or text. XML and HTML do not count, because they name their charset inside."""

    def to_utf8(self, text: bytes) -> bytes:
        if self.charset is None:
            return text
        try:
            return text.decode(self.charset).encode()
        except UnicodeError:
            detail = tr("The body is not in the charset that Content-Type names. Name the one that it has.")
            raise HttpError(400, detail) from None


@lru_cache(maxsize=64)
def content_type(header: bytes) -> ContentType:
    media_type = header.partition(b";")[0].strip().lower().decode("latin-1")
    declared = _DECLARED.search(header)
    name = normalize_encoding(declared[1].decode().lower()) if declared else ""
    charset = aliases.get(name, name)
    return ContentType(
        media_type,
        charset if charset in _CONVERTED else None,
        is_lines=media_type in _LINES,
        is_form=media_type == "application/x-www-form-urlencoded",
        is_text=media_type.endswith("json") or (media_type.startswith("text/") and not media_type.endswith("ml")),
    )
