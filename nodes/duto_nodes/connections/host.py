"""Defines `Host`, the type of a setting that holds only a server's name or address."""

import re
from typing import Annotated

from pydantic import AfterValidator

from duto_i18n import tr


def _check_host(text: str) -> str:
    if re.search(r"[\s/\\@\[]", text) or text.count(":") == 1:
        raise ValueError(
            tr("give only the server's name or address. The port, user and folder have settings of their own")
        )
    return text


Host = Annotated[str, AfterValidator(_check_host)]
