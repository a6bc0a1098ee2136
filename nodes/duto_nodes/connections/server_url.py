"""The address of a server that speaks HTTP."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

from duto_i18n import tr
from duto_runtime.sdk.placeholders import NO_FIELDS

_FORM = tr("write the address like https://host:port, with no query and no credentials, which have their own settings")


def _checked(text: str) -> str:
    url = text.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        reachable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        raise ValueError(_FORM) from None
    if not reachable or not url.isprintable() or any(mark in url for mark in "@?# "):
        raise ValueError(_FORM)
    return parts.geturl()


ServerUrl = Annotated[str, AfterValidator(_checked), NO_FIELDS]
