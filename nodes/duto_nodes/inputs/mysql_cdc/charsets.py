"""Decodes text in any of the server's character sets, to the characters that the server itself would give.

Python's codecs for the older sets differ from the server's, so their tables are read from the server.
"""

import codecs
import re
from collections.abc import Callable
from functools import cache, cached_property, partial

from duto_nodes.inputs.mysql_cdc.session import Session

BINARY = "binary"

Decoder = Callable[[bytes], str]

_UNICODE_CODECS = {
    **dict.fromkeys(("utf8", "utf8mb3", "utf8mb4", BINARY), "utf-8"),
    **dict.fromkeys(("ucs2", "utf16"), "utf-16-be"),
    "utf16le": "utf-16-le",
    "utf32": "utf-32-be",
}
_MULTIBYTE_CHARACTERS = {
    **dict.fromkeys(("sjis", "cp932"), rb"[\x81-\x9f\xe0-\xfc]?."),
    **dict.fromkeys(("big5", "euckr", "gb2312", "gbk"), rb"[\x81-\xfe]?."),
    **dict.fromkeys(("ujis", "eucjpms"), rb"\x8f..|[\x8e\xa1-\xfe]?."),
    "gb18030": rb"[\x81-\xfe][0-9]..|[\x81-\xfe]?.",
}
_PRIVATE_USE = 0xF700
"""Is added to a byte that has no character of its own, so that two different values never become one."""


class Charsets:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._table = cache(self._read_table)
        self.decoder = cache(self._make_decoder)

    def name(self, collation_id: int) -> str:
        return self._names[collation_id]

    def literal(self, text: str, charset: str) -> str:
        """Returns the SQL for a text in this character set, or NULL if the set lacks one of its characters."""
        if charset in _MULTIBYTE_CHARACTERS:
            return f"CONVERT({self.literal(text, 'utf8mb4')} USING {charset})"
        if codec := _UNICODE_CODECS.get(charset):
            return f"_{charset} X'{text.encode(codec, 'surrogatepass').hex()}'"
        numbers = list(map(self._table(charset).find, text))
        return "NULL" if -1 in numbers else f"_{charset} X'{bytes(numbers).hex()}'"

    @cached_property
    def _names(self) -> dict[int, str]:
        # MariaDB 10.10 has collations that serve several sets, and only this second view has their ids.
        view = "collation_character_set_applicability"
        if not self._session.rows(f"SHOW COLUMNS FROM information_schema.{view} LIKE 'id'"):
            view = "collations"
        return dict(self._session.rows(f"SELECT id, character_set_name FROM information_schema.{view}"))

    def _make_decoder(self, charset: str) -> Decoder:
        if codec := _UNICODE_CODECS.get(charset):
            return partial(_decode_unicode, codec)
        if pattern := _MULTIBYTE_CHARACTERS.get(charset):
            split = re.compile(pattern, re.DOTALL).findall
            convert = cache(lambda character: self._convert(charset, [character])[0])
            return lambda data: "".join(map(convert, split(data)))
        table = self._table(charset)
        return lambda data: codecs.charmap_decode(data, "strict", table)[0]

    def _read_table(self, charset: str) -> str:
        """Returns the character of each byte."""
        table = ""
        for byte, character in enumerate(self._convert(charset, [bytes([byte]) for byte in range(256)])):
            is_unmapped = len(character) != 1 or character in table or (character == "?" and byte != ord("?"))
            table += chr(_PRIVATE_USE + byte) if is_unmapped else character
        return table

    def _convert(self, charset: str, values: list[bytes]) -> list[str]:
        converted = (f"CONVERT(CONVERT(X'{value.hex()}' USING {charset}) USING utf8mb4)" for value in values)
        return [text or "?" for text in self._session.rows(f"SELECT {', '.join(converted)}")[0]]


def _decode_unicode(codec: str, data: bytes) -> str:
    """Keeps half of a surrogate pair, which the server accepts, and writes any other wrong byte as an escape."""
    try:
        return data.decode(codec, "surrogatepass")
    except UnicodeDecodeError:
        return data.decode(codec, "backslashreplace")
