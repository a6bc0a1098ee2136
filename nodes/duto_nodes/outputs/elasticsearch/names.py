"""Index names. One that a message helps to make is always a single, ordinary index."""

import re
from typing import Annotated

from pydantic import AfterValidator

from duto_i18n import tr
from duto_runtime import Message, Rejected, Template

_FORBIDDEN = re.compile(r'[\\/*?"<>|,#:\s\x00-\x1f\x7f]')


def index_name(template: Template, message: Message) -> str:
    """Raises `Rejected`."""
    name = template.render(message, _field)
    if flaw := _flaw(name):
        raise Rejected(tr("{name} cannot be the index: {flaw}", name=repr(name[:300]), flaw=flaw))
    return name


def _field(text: str) -> str:
    if not text:
        raise Rejected(tr("a field of the index's name is empty"))
    return text.lower()


def _flaw(name: str) -> str | None:
    if not 0 < len(name.encode()) <= 255:
        return tr("an index name has 1 to 255 bytes")
    if found := _FORBIDDEN.search(name):
        return f"an index name cannot hold {found[0]!r}"
    if name[0] in "-_+.":
        return f"an index name cannot start with {name[0]!r}"
    return tr("an index name is in lower case") if name != name.lower() else None


def _checked(text: str) -> str:
    if flaw := _flaw("x".join(Template(text).literals)):
        raise ValueError(flaw)
    return text


IndexTemplate = Annotated[str, AfterValidator(_checked)]
