"""The method, URL and headers that a message is sent with."""

import re
from typing import NamedTuple

from yarl import URL

from duto_i18n import tr
from duto_nodes.connections.http.settings import CONTROL
from duto_nodes.outputs.http.address import Address
from duto_nodes.outputs.http.config import WRITING_METHODS, HttpOutputConfig
from duto_runtime.sdk.errors import Rejected
from duto_runtime.sdk.message import Message
from duto_runtime.sdk.template import Template

LONGEST_HEADER = 8000
_SHORTEST_SECRET = 8


class Target(NamedTuple):
    method: str
    url: URL
    headers: tuple[tuple[str, str], ...]


class Targets:
    def __init__(self, config: HttpOutputConfig) -> None:
        self.address = Address(config.url)
        self._origin = str(URL(self.address.origin).origin())
        self._method = Template(config.method)
        ndjson = config.batch and config.batch.format == "ndjson"
        self._headers = {"Content-Type": Template("application/x-ndjson" if ndjson else "application/json")}
        for name, text in config.headers.items():
            self._headers["Content-Type" if name.lower() == "content-type" else name] = Template(text)
        varies = self.address.has_fields or any(each.fields for each in (self._method, *self._headers.values()))
        self._only = None if varies else self._render(Message())

    def of(self, message: Message) -> Target:
        """Raises `Rejected` when the message's fields do not fit."""
        return self._only or self._render(message)

    def probe(self) -> Target:
        """As near to a real request as is possible with no message and no effect."""
        headers = tuple((name, each.literals[0]) for name, each in self._headers.items() if not each.fields)
        return Target("OPTIONS", URL(self._origin + self.address.fixed, encoded=True), headers)

    def possible_secrets(self) -> list[str]:
        """The long words of the URL and headers, which a receiver may quote in a refusal."""
        texts = [text for name, each in self._headers.items() if name != "Content-Type" for text in each.literals]
        words = re.split(r"[/?&=\s]", " ".join([*self.address.literals, *texts]))
        return [word for word in words if len(word) >= _SHORTEST_SECRET]

    def _render(self, message: Message) -> Target:
        method = self._method.render(message).upper()
        if self._method.fields and method not in WRITING_METHODS:
            raise Rejected(
                tr(
                    "the message gives the method {method}, which is not POST, PUT, PATCH or DELETE",
                    method=repr(method[:20]),
                )
            )
        headers = tuple((name, _header(name, template, message)) for name, template in self._headers.items())
        return Target(method, URL(self._origin + self.address.render(message), encoded=True), headers)


def _header(name: str, template: Template, message: Message) -> str:
    text = template.render(message)
    if CONTROL.search(text):
        raise Rejected(tr("the message would put a line break or control character in the header {name}", name=name))
    if template.fields and len(text) > LONGEST_HEADER:
        raise Rejected(
            tr(
                "the message would make the header {name} longer than {longest_header:,} characters",
                name=name,
                longest_header=LONGEST_HEADER,
            )
        )
    return text
