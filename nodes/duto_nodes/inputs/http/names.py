"""Checks the texts that the HTTP Input's settings hold."""

import re
from typing import Annotated

from pydantic import AfterValidator

from duto_i18n import tr
from duto_runtime.sdk.placeholders import NO_FIELDS


def matching(pattern: str, advice: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(advice)
        return text

    return AfterValidator(check)


HeaderName = Annotated[str, matching(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", tr("name an HTTP header, like X-Order-Id"))]
UrlPath = Annotated[
    str, matching(r"/[^\s?#]*", tr("start with / and leave out spaces, ? and #, like /orders")), NO_FIELDS
]
PemText = Annotated[str, matching(r"(?s).*-----BEGIN .*", tr("give the text of a PEM file, and not its path"))]
