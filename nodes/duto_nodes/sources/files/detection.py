"""Tells whether a file is CSV, a JSON document or NDJSON."""

import re
from itertools import islice
from pathlib import Path

from duto_nodes.sources.files.json_objects import parse_object
from duto_nodes.sources.files.reading import Reading
from duto_nodes.sources.files.text import MAX_LINE_LENGTH, open_text

_FORMATS = {".csv": "csv", ".tsv": "csv", ".json": "json", ".ndjson": "ndjson", ".jsonl": "ndjson"}
_JSON = re.compile(r'\s*(\{|\[\s*[{\["\]])')


def detect_format(path: Path, name: str, reading: Reading) -> str:
    """Returns the format of the local file at `path`, which is a copy of the file called `name`."""
    format = reading.format or _FORMATS.get(Path(name).suffix.lower()) or _FORMATS.get(path.suffix.lower())
    if format is None:
        with open_text(path, reading.encoding) as text:
            format = "json" if _JSON.match(text.read(4096)) else "csv"
    if format == "csv" or reading.format == "ndjson":
        return format
    return "ndjson" if _is_ndjson(path, reading.encoding, expected=format == "ndjson") else "json"


def _is_ndjson(path: Path, encoding: str, *, expected: bool) -> bool:
    """Says whether a JSON file is NDJSON. `expected` decides for a file of one line, or with no valid line."""
    with open_text(path, encoding) as text:
        pieces = iter(lambda: text.readline(MAX_LINE_LENGTH), "")
        first = next((line.strip() for line in pieces if not line.isspace()), "")
        later = (line for line in pieces if not line.isspace())
        if first in ("[", "{") or not first:
            return not first and expected
        if len(first) == MAX_LINE_LENGTH:  # It is most likely a whole document, and parsing it would take much memory.
            return expected and not first.startswith("[")
        if parse_object(first) is not None:
            return expected or next(later, None) is not None
        are_objects = [line.startswith("{") and parse_object(line) is not None for line in islice(later, 20)]
    if first.startswith("[") or first.endswith("["):
        return bool(are_objects) and all(are_objects)
    return any(are_objects) or (expected and not first.endswith(("{", ",")))
