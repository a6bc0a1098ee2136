"""Calls the API, for the CLI and the demo."""

import json
import ssl
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any
from urllib.parse import quote

import httpx

from duto_controlplane.config.home import Home, read_line
from duto_controlplane.config.settings import DEFAULT_PORT, ClientSettings
from duto_controlplane.errors import ApiError
from duto_i18n import tr

_TIMEOUT = httpx.Timeout(900, connect=10)
"""The wait for an answer is long, because a first publish may have to download a compiler."""


def route(*parts: object) -> str:
    """Joins parts into an escaped path. A part with a slash is refused, since the server would split it anyway."""
    for text in map(str, parts):
        if not text or "/" in text or not text.isprintable():
            raise ApiError(
                tr("{text} cannot be a name. Give the name alone, such as vendas, and not a file", text=repr(text))
            )
    return "".join(f"/{quote(str(part), safe='').replace('.', '%2E')}" for part in parts)


class Client:
    """Calls one Duto server with one token. Paths are relative to `/api/v1`."""

    def __init__(self, url: str, token: str | None) -> None:
        self.url = url.rstrip("/")
        try:
            is_local = httpx.URL(url).host in ("127.0.0.1", "::1", "localhost")
            headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}  # verbatim
            # Loading the certificate authorities is slow, and plain HTTP has no use for them.
            verify = httpx.URL(url).scheme != "http" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._http = httpx.Client(
                base_url=f"{self.url}/api/v1", headers=headers, timeout=_TIMEOUT, trust_env=not is_local, verify=verify
            )
        except (httpx.InvalidURL, UnicodeError):
            raise ApiError(tr("DUTO_URL must be like http://host:8420, and DUTO_TOKEN plain ASCII")) from None

    @classmethod
    def configured(cls) -> "Client":
        """Returns a client for `DUTO_URL` and `DUTO_TOKEN`, or else for the server of this machine's home."""
        settings = ClientSettings()
        home = Home(settings.home)
        home_url = read_line(home.url) or f"http://127.0.0.1:{DEFAULT_PORT}"
        url = settings.url or home_url
        if settings.token:
            return cls(url, settings.token.get_secret_value())
        # The home's admin token must never be sent to another server.
        is_home_server = url.rstrip("/").replace("//localhost:", "//127.0.0.1:") == home_url
        return cls(url, read_line(home.token) if is_home_server else None)

    def send(self, method: str, path: str, *, stream: bool = False, **options: Any) -> httpx.Response:
        """Sends a request. A failure is raised as `ApiError`, with the server's problem details."""
        try:
            response = self._http.send(self._http.build_request(method, path, **options), stream=stream)
            if not response.is_success:
                response.read()
        except httpx.TransportError as error:
            raise ApiError(
                tr(
                    "cannot reach Duto at {url} ({error}). Start it with `duto up`, or set DUTO_URL",
                    url=self.url,
                    error=type(error).__name__,
                ),
                code="unreachable",
            ) from None
        if response.is_success:
            return response
        if "problem+json" not in response.headers.get("content-type", ""):
            raise ApiError(
                tr(
                    "{url} answered {status}, and not as Duto does. Check DUTO_URL",
                    url=self.url,
                    status=response.status_code,
                )
            )
        details = response.json()
        raise ApiError(details.pop("detail"), **details)

    def call(self, method: str, path: str, body: Any = None, **params: Any) -> Any:
        """Sends a JSON body with the query parameters that are not None, and returns the answer's JSON."""
        query = {name: value for name, value in params.items() if value is not None}
        response = self.send(method, path, json=body, params=query)
        return response.json() if response.content else None

    def events(self, path: str) -> Iterator[tuple[str, Any]]:
        """Yields the name and JSON of each server-sent event, until the event `end`. It resumes a broken stream."""
        headers: dict[str, str] = {}
        while True:
            fields: dict[str, str] = {}
            response = self.send("GET", path, stream=True, headers=headers)
            with closing(response), suppress(httpx.TransportError):
                for line in response.iter_lines():
                    name, _, value = line.partition(": ")
                    fields[name] = value
                    if not line and "data" in fields:
                        yield fields["event"], json.loads(fields.pop("data"))
                        if fields["event"] == "end":
                            return
                        headers["Last-Event-ID"] = fields["id"]

    def items(self, path: str, **params: Any) -> Iterator[Any]:
        """Yields every item of a list, and fetches each page when it is needed."""
        cursor = None
        while True:
            page = self.call("GET", path, **{"limit": 1000, **params, "cursor": cursor})
            yield from page["items"]
            if (cursor := page["next"]) is None:
                return
