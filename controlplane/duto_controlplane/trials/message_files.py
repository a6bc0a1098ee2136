"""Reads the file of `duto try --file`: NDJSON, a JSON array, one JSON value, or what `duto tail --json` printed."""

import json
import re
from collections.abc import Iterator
from io import BytesIO, TextIOWrapper
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from duto_controlplane.errors import ApiError, TooLarge
from duto_controlplane.trials.models import Content
from duto_i18n import tr

MAX_FILE_BYTES = 16 * 1024 * 1024
"""The most that is read of a file. Only an NDJSON file may be larger."""
_NDJSON_SUFFIXES = (".ndjson", ".jsonl")

Entry = dict[str, Any]
"""The fields of one message in a trial's request, as `Given` defines them."""


def read_messages(path: Path, limit: int, room: int) -> tuple[list[Entry], bool]:
    """Returns up to `limit` messages that fit in `room` bytes of a request, and whether the file has more."""
    entries: list[Entry] = []
    try:
        for entry in _read_entries(path):
            room -= len(msgspec.json.encode(entry)) + 1
            if room < 0 and not entries:
                raise TooLarge(
                    tr("{path}: its first message does not fit a request of 1 MiB. Run it with `duto test`", path=path)
                )
            if room < 0 or len(entries) == limit:
                return entries, True
            entries.append(entry)
    except OSError as error:
        raise ApiError(tr("{path} cannot be read: {error}", path=path, error=error.strerror)) from None
    except UnicodeError:
        raise ApiError(tr("{path} is not UTF-8. Save it as UTF-8", path=path)) from None
    except RecursionError:
        raise ApiError(tr("{path} nests too deeply. Keep JSON to a few hundred levels", path=path)) from None
    if not entries:
        raise ApiError(tr("{path} has no messages. Put one JSON value on each line", path=path))
    return entries, False


def _read_entries(path: Path) -> Iterator[Entry]:
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    text = TextIOWrapper(BytesIO(content), encoding=json.detect_encoding(content))
    lines = ((number, line.removeprefix("\ufeff").rstrip("\n")) for number, line in enumerate(text, 1))
    non_blank = ((number, line) for number, line in lines if line.strip())
    head = list(islice(non_blank, 2))
    if not head:
        return
    first_line_is_json = _find_syntax_error(head[0][1]) is None
    # A whole value on the first line, with more lines after it, can only be NDJSON.
    is_ndjson = first_line_is_json and (len(head) > 1 or path.suffix.lower() in _NDJSON_SUFFIXES)
    if is_ndjson:
        for number, line in chain(head, non_blank):
            yield {"value": _require_json(line, path, number)}
    elif len(content) > MAX_FILE_BYTES:
        limit = MAX_FILE_BYTES // 2**20
        message = tr("{path} is larger than {limit} MiB, and is not NDJSON. Give a part of it", path=path, limit=limit)
        raise TooLarge(message)
    else:
        text.seek(0)
        yield from _entries_of_json(_require_json(text.read(), path, 1))


def _entries_of_json(text: str) -> Iterator[Entry]:
    """Returns the messages of a file that is one JSON value. Each keeps its text exactly as it was written."""
    if text.lstrip().startswith("["):
        return ({"value": bytes(each).decode()} for each in msgspec.json.decode(text, type=list[msgspec.Raw]))
    match json.loads(text, parse_int=str):
        case {"items": [{"topic": str(), "offset": _, "key": _, "value": _}, *_]}:
            return map(_entry_from_tail, msgspec.json.decode(text)["items"])
    return iter([{"value": text.strip()}])


def _entry_from_tail(item: Any) -> Entry:
    """Converts an item of `duto tail --json`. Its topic loses the pipeline's name, so another pipeline can try it."""
    if not isinstance(item, dict):
        return {"value": item}
    entry = {name: item[name] for name in (*Content.model_fields, "time") if name in item}
    topic = re.search(r"-(n\d+-.+)", str(item.get("topic")))
    return entry | {"topic": topic and topic[1]}


def _require_json(text: str, path: Path, first_line: int) -> str:
    """Returns the text if it is JSON. `first_line` is its line number in the file, for the error."""
    if syntax_error := _find_syntax_error(text):
        line, cause = syntax_error
        message = tr(
            "{path}: line {line} is not JSON: {error}. Give a JSON array, or one JSON value on each line",
            path=path,
            line=first_line + line - 1,
            error=cause,
        )
        raise ApiError(message)
    return text


def _find_syntax_error(text: str) -> tuple[int, str] | None:
    """Returns the line and the cause of the first syntax error, if any. The HTTP Input uses the same parser."""
    content = text.encode()
    try:
        msgspec.json.decode(content, type=msgspec.Raw)
    except msgspec.DecodeError as error:
        cause, _, position = str(error).removeprefix("JSON is malformed: ").partition(" (byte ")  # verbatim
        if not position:
            return content.rstrip().count(b"\n") + 1, tr("it ends too soon")
        offset = int(position.rstrip(")"))
        line = content.count(b"\n", 0, offset) + 1
        excerpt = content[offset : offset + 20].partition(b"\n")[0].decode(errors="ignore")
        return line, tr("{error} at {excerpt}", error=cause, excerpt=repr(excerpt)) if excerpt else cause
    return None
