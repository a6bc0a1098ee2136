"""Turns a local file into rows of JSON, each with its line and key, or with the reason why it is rejected."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from pathlib import Path

import msgspec

from duto_i18n import tr
from duto_nodes.formats.json_text import scan_json
from duto_nodes.inputs.files.config import FilesConfig
from duto_nodes.sources.fields import read_field
from duto_nodes.sources.files import json_errors
from duto_nodes.sources.files.csv_records import open_csv
from duto_nodes.sources.files.detection import detect_format
from duto_nodes.sources.files.json_objects import parse_object, records_in_line
from duto_nodes.sources.files.json_stream import stream_records
from duto_nodes.sources.files.text import lines, open_text
from duto_runtime import Misconfigured, Rejected

Row = tuple[int, bytes | None, bytes, str | None]
"""A line number, a key, a value, and a reason if the row is rejected. The value is then the row as it was written."""

_MAX_STRUCT_FIELDS = 1000
_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f]')
_encode = msgspec.json.Encoder().encode


def file_rows(path: Path, name: str, config: FilesConfig, warn: Callable[[str], None]) -> Iterator[Row]:
    """Returns a file's rows. If the file cannot be read to its end, `Misconfigured` is raised before the first row."""
    with open_text(path, config.encoding) as text:
        while text.read(2**20):
            pass
    match detect_format(path, name, config):
        case "csv":
            return _csv_rows(path, config, warn)
        case "json":
            return _json_rows(stream_records(path, config, warn), config.key)
        case _:
            return _ndjson_rows(path, config)


def _csv_rows(path: Path, config: FilesConfig, warn: Callable[[str], None]) -> Iterator[Row]:
    with open_csv(path, config, warn, clip=True) as (_, header, records):
        names = _field_names(header)
        width, key_at = len(names), _key_position(names, config.key)
        as_object = _object_maker(names)
        for line, text, fields, _ in records:
            if fields is None:
                reason = tr('a quote is not closed, or is inside a quoted field. Write it there as ""')
            elif len(fields) != width and (len(fields) < width or any(fields[width:])):
                reason = tr(
                    "the header has {expected} fields, and the row has {count}", expected=width, count=len(fields)
                )
            elif key_at is not None and not fields[key_at]:
                reason = tr('the column "{column}", which `key` names, is empty', column=config.key)
            else:
                key = None if key_at is None else fields[key_at].encode()
                yield line + 1, key, _encode(as_object(*fields[:width])), None
                continue
            yield line + 1, None, text.encode(), reason


def _object_maker(names: list[str]) -> Callable[..., object]:
    """Returns a function that names a row's values. A struct is three times as fast as a dict, but has limits."""
    if len(names) > _MAX_STRUCT_FIELDS or _NEEDS_ESCAPE.search("".join(names)):
        return lambda *values: dict(zip(names, values, strict=True))
    renamed = {f"_{position}": name for position, name in enumerate(names)}
    return msgspec.defstruct("Row", list(renamed), rename=renamed, gc=False)


def _field_names(header: list[str]) -> list[str]:
    """Makes the header's names distinct, and drops the empty ones that a delimiter at the end of the line leaves."""
    written = [unicodedata.normalize("NFC", name.strip()) for name in header]
    while len(written) > 1 and not written[-1]:
        written.pop()
    wanted, names = set(written), dict[str, None]()
    for position, name in enumerate(written, 1):
        if not name or name in names:
            candidates = (f"{name or 'column'}_{n}" for n in count(2 if name else position))
            name = next(each for each in candidates if each not in wanted and each not in names)
        names[name] = None
    return list(names)


def _key_position(names: list[str], key: str | None) -> int | None:
    if key is None:
        return None
    folded = [name.casefold() for name in names]
    if key.casefold() not in folded:
        raise Misconfigured(
            tr('its header has no column "{column}". Correct `key`, or set `delimiter` or `skip_rows`', column=key)
        )
    return names.index(key) if key in names else folded.index(key.casefold())


def _ndjson_rows(path: Path, config: FilesConfig) -> Iterator[Row]:
    with open_text(path, config.encoding) as text:
        numbered = enumerate(lines(text, clip=True), 1)
        filled = ((number, line.rstrip("\r\n")) for number, line in numbered if not line.isspace())
        if config.records is None:
            yield from _json_rows(filled, config.key)
            return
        for number, line in filled:
            if (records := records_in_line(line, config.records)) is None:
                yield number, None, line.encode(), _why_invalid(line) or json_errors.no_records(config.records)
            else:
                yield from _json_rows(((number, str(record, "utf-8")) for record in records), config.key)


def _json_rows(records: Iterable[tuple[int, str]], key: str | None) -> Iterator[Row]:
    for line, text in records:
        value = text.encode()
        try:
            if parse_object(text) is None:
                raise Rejected(_why_invalid(text) or _why_no_row(text))
            yield line, read_field(value, key, "key") if key else None, value, None
        except Rejected as rejected:
            yield line, None, value, str(rejected)


def _why_invalid(text: str) -> str | None:
    try:
        scan_json(text)
    except RecursionError:
        return json_errors.too_deep()
    except msgspec.DecodeError as error:
        return tr("it is not valid JSON: {error}", error=str(error).removeprefix("JSON is malformed: "))
    return None


def _why_no_row(text: str) -> str:
    return json_errors.too_deep() if text.lstrip().startswith("{") else tr("it is not a JSON object")
