"""The file of `duto try --file`: NDJSON, a JSON array, one JSON value, or what `duto tail --json` printed."""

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
"""No more than this is read. NDJSON may go on beyond it."""
_LINE_SUFFIXES = (".ndjson", ".jsonl")

Entry = dict[str, Any]
"""The fields of a `Given`."""


def read_messages(path: Path, limit: int, room: int) -> tuple[list[Entry], bool]:
    """The first messages that fit in `room` bytes of a request, and whether the file has more."""
    taken: list[Entry] = []
    try:
        for entry in _entries(path):
            room -= len(msgspec.json.encode(entry)) + 1
            if room < 0 and not taken:
                raise TooLarge(
                    tr("{path}: its first message does not fit a request of 1 MiB. Run it with `duto test`", path=path)
                )
            if room < 0 or len(taken) == limit:
                return taken, True
            taken.append(entry)
    except OSError as error:
        raise ApiError(tr("{path} cannot be read: {strerror}", path=path, strerror=error.strerror)) from None
    except UnicodeError:
        raise ApiError(tr("{path} is not UTF-8. Save it as UTF-8", path=path)) from None
    except RecursionError:
        raise ApiError(tr("{path} nests too deeply. Keep JSON to a few hundred levels", path=path)) from None
    if not taken:
        raise ApiError(tr("{path} has no messages. Put one JSON value on each line", path=path))
    return taken, False


def _entries(path: Path) -> Iterator[Entry]:
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    text = TextIOWrapper(BytesIO(content), encoding=json.detect_encoding(content))
    lines = ((number, line.removeprefix("\ufeff").rstrip("\n")) for number, line in enumerate(text, 1))
    filled = ((number, line) for number, line in lines if line.strip())
    head = list(islice(filled, 2))
    # One whole value on the first line, and more after it, can only be NDJSON.
    if not head or (_fault(head[0][1]) is None and (len(head) > 1 or path.suffix.lower() in _LINE_SUFFIXES)):
        for number, line in chain(head, filled):
            yield {"value": _checked(line, path, number)}
    elif len(content) > MAX_FILE_BYTES:
        raise TooLarge(f"{path} is larger than {MAX_FILE_BYTES // 2**20} MiB, and is not NDJSON. Give a part of it")
    else:
        text.seek(0)
        yield from _whole(_checked(text.read(), path, 1))


def _whole(text: str) -> Iterator[Entry]:
    if text.lstrip().startswith("["):
        return ({"value": bytes(each).decode()} for each in msgspec.json.decode(text, type=list[msgspec.Raw]))
    match json.loads(text, parse_int=str):
        case {"items": [{"topic": str(), "offset": _, "key": _, "value": _}, *_]}:
            return map(_printed, msgspec.json.decode(text)["items"])
    return iter([{"value": text.strip()}])


def _printed(item: Any) -> Entry:
    """Its topic loses the pipeline's name, so that one pipeline's messages can be tried on another."""
    if not isinstance(item, dict):
        return {"value": item}
    entry = {name: item[name] for name in (*Content.model_fields, "time") if name in item}
    topic = re.search(r"-(n\d+-.+)", str(item.get("topic")))
    return entry | {"topic": topic and topic[1]}


def _checked(text: str, path: Path, first_line: int) -> str:
    if fault := _fault(text):
        line = first_line + fault[0] - 1
        raise ApiError(
            f"{path}: line {line} is not JSON: {fault[1]}. Give a JSON array, or one JSON value on each line"
        )
    return text


def _fault(text: str) -> tuple[int, str] | None:
    """The line and the cause, by the same parser that the HTTP Input has."""
    try:
        msgspec.json.decode(content := text.encode(), type=msgspec.Raw)
    except msgspec.DecodeError as error:
        cause, _, place = str(error).removeprefix("JSON is malformed: ").partition(" (byte ")
        if not place:
            return content.rstrip().count(b"\n") + 1, tr("it ends too soon")
        at = int(place.rstrip(")"))
        there = content[at : at + 20].partition(b"\n")[0].decode(errors="ignore")
        return content.count(b"\n", 0, at) + 1, tr(
            "{cause} at {there}", cause=cause, there=repr(there)
        ) if there else cause
    return None
