"""Reads the files of projects and pipelines. A pipeline may keep its code in other files beside it."""

from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import Any

from duto_controlplane.documents.parsing import MAX_BYTES, parse_document
from duto_controlplane.errors import ApiError, TooLarge
from duto_i18n import join, tr

SUFFIXES = (".yaml", ".yml", ".json")


def pipeline_file(path: Path) -> Path:
    """Returns the path itself, or for a folder the `pipeline.yaml` in it."""
    return path / "pipeline.yaml" if path.is_dir() else path


def medallion_file(path: Path) -> Path:
    return path / "medallion.yaml" if path.is_dir() else path


def read_document(path: Path) -> dict[str, Any]:
    content = read_bytes(path)
    try:
        return parse_document(content, is_json=path.suffix.lower() == ".json")
    except ApiError as error:
        raise ApiError(join(": ", [path, error]), code=error.code) from None


def read_medallion(path: Path) -> dict[str, Any]:
    return read_document(medallion_file(path))


def read_pipeline(path: Path) -> dict[str, Any]:
    """Returns the document, with each `source: {file: …}` replaced by that file's text."""
    path = pipeline_file(path)
    document = read_document(path)
    nodes = document.get("nodes")
    for node in nodes if isinstance(nodes, list) else ():
        match node:
            case {"config": {"source": {"file": str(name), **rest}}} if not rest:
                node["config"]["source"] = _read_source(path.parent / name)
    return document


def _read_source(path: Path) -> str:
    try:
        # Line endings are normalised, so that a checkout on Windows publishes the same code.
        return TextIOWrapper(BytesIO(read_bytes(path)), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise ApiError(tr("{path} is not UTF-8. Save it as UTF-8", path=path)) from None


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise ApiError(tr("{path} cannot be read: {error}", path=path, error=reason)) from None
    if len(content) > limit:
        raise TooLarge(tr("{path} is larger than the limit of {limit:,} bytes", path=path, limit=limit))
    return content
