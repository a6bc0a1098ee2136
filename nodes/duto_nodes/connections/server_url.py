"""Defines `ServerUrl`, the type of a setting that holds the base address of an HTTP server."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

from duto_i18n import tr
from duto_runtime.sdk.placeholders import NO_FIELDS

_INVALID = tr(
    "write the address like https://host:port, with no query and no credentials, which have their own settings"
)


def _check_url(text: str) -> str:
    url = text.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        raise ValueError(_INVALID) from None
    if not is_valid or not url.isprintable() or any(mark in url for mark in "@?# "):
        raise ValueError(_INVALID)
    return parts.geturl()


ServerUrl = Annotated[str, AfterValidator(_check_url), NO_FIELDS]
