"""Splits a JSON object into the text of its values, so that no number is rewritten."""

import re
from itertools import accumulate

import msgspec
from msgspec import Raw

from duto_nodes.formats.json_text import Fields, decode_fields
from duto_nodes.sources.files.json_envelopes import records_at

MAX_DEPTH = 200

_ALL_BUT_BRACKETS = re.compile(r'(?:"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++)++')


def parse_object(text: str) -> Fields | None:
    """Splits an object into its values. Nested values lose their spacing, so pretty and compact files read alike."""
    if len(text) > 2 * MAX_DEPTH and _too_deep(text):
        return None
    try:
        nested = "[" in text or text.find("{", 1) > 0
        return decode_fields(msgspec.json.format(text, indent=-1) if nested else text)
    except (msgspec.DecodeError, RecursionError):
        return None


def records_in_line(text: str, path: str) -> list[Raw] | None:
    """Returns the records at a dotted path in a line or a message, or None if it has none there."""
    return None if _too_deep(text) else records_at(text, path)


def _too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return False
    brackets = _ALL_BUT_BRACKETS.sub("", text)
    return any(depth > MAX_DEPTH for depth in accumulate(1 if each in "[{" else -1 for each in brackets))
