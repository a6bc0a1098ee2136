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
_CHARSETS = frozenset(aliases.values())
"""Python's codecs that have a registered name. The others, such as punycode, are not charsets."""


class ContentType(NamedTuple):
    media_type: str
    charset: str | None
    """The declared charset, unless it is UTF-8 or a part of it."""
    is_lines: bool
    is_form: bool
    is_text: bool
    """It is JSON or text. XML and HTML do not count, because they name their charset inside."""

    def to_utf8(self, text: bytes) -> bytes:
        if self.charset is None:
            return text
        try:
            if self.charset not in _CHARSETS:
                raise LookupError
            return text.decode(self.charset).encode()
        except LookupError:
            raise HttpError(415, tr("The charset in Content-Type is not known. Send UTF-8.")) from None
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
        None if charset in ("", "utf_8", "ascii") else charset,
        is_lines=media_type in _LINES,
        is_form=media_type == "application/x-www-form-urlencoded",
        is_text=media_type.endswith("json") or (media_type.startswith("text/") and not media_type.endswith("ml")),
    )
