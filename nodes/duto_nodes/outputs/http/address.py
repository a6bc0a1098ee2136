"""URL templates, in which a field fills its own place and can change nothing else."""

import re
from urllib.parse import quote, unquote

from duto_i18n import tr
from duto_nodes.connections.http.settings import checked_url
from duto_runtime.sdk.errors import Rejected
from duto_runtime.sdk.message import Message
from duto_runtime.sdk.template import Template

LONGEST_URL = 8000
_FIELD = "\0"
_PARTS = re.compile(r"([^/?]*//[^/?]*)(.*)", re.DOTALL)


class Address:
    """A fixed `origin`, and a template for the path and query. Raises `ValueError` for a template that is unsafe."""

    def __init__(self, text: str) -> None:
        self._template = template = Template(text.strip())
        parts = _PARTS.fullmatch(template.literals[0])
        if template.fields and (parts is None or not parts[2]):
            raise ValueError(
                tr("fields may stand only in the path and query, as in https://api.example.com/orders/{{key}}")
            )
        checked_url("x".join(template.literals))
        assert parts is not None
        self.origin = parts[1]
        self.has_fields = bool(template.fields)
        first = parts[2] if parts[2].startswith("/") else f"/{parts[2]}"
        self.literals = template.literals = [_encoded(literal) for literal in (first, *template.literals[1:])]
        path, _, query = _FIELD.join(self.literals).partition("?")
        if any(_FIELD in parameter.partition("=")[0] for parameter in query.split("&")):
            raise ValueError(tr("in a query, a field may stand only as a value, as in ?id={{key}}"))
        self._filled = [index for index, segment in enumerate(path.split("/")) if _FIELD in segment]
        self.fixed = path.partition(_FIELD)[0].rpartition("/")[0] + "/" if self._filled else path
        """The longest URL that needs no message, without its origin."""
        if known := "&".join(parameter for parameter in query.split("&") if _FIELD not in parameter):
            self.fixed += f"?{known}"

    def render(self, message: Message) -> str:
        """The encoded path and query."""
        text = self._template.render(message, _escaped)
        if self.has_fields and len(text) > LONGEST_URL:
            raise Rejected(
                tr("the message's fields make the URL longer than {longest_url:,} characters", longest_url=LONGEST_URL)
            )
        segments = text.partition("?")[0].split("/")
        for index in self._filled:
            # Some proxies decode an escaped slash before they resolve dots.
            segment = unquote(segments[index])
            if not segment or {".", ".."}.intersection(re.split(r"[/\\;]", segment)):
                raise Rejected(tr("a field in the URL's path is empty, . or .., and would lead to another resource"))
        return text


def _escaped(field: str) -> str:
    return quote(field, safe="")


def _encoded(literal: str) -> str:
    """Keeps what the user has encoded. A lone % is encoded, or a field could complete it."""
    return quote(re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", literal), safe="%/?:@!$&'()*+,;=[]")
