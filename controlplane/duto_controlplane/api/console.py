"""Serves the web console's built files, which need no token.

The console routes its pages in the browser, so the path of every page gets `index.html`.
"""

from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import FileResponse, PlainTextResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from duto_i18n import tr

STATIC = Path(__file__).parents[1] / "static"
_PAGES = ("pipelines", "medallions", "platform", "shared", "sign-in")
_HEADERS = {  # verbatim
    # The console's components set inline styles from scripts. Nothing is loaded from another host.
    "Content-Security-Policy": (
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_NOT_BUILT = tr(
    "This installation of Duto has no console: it was not built. The API and the command line work.\n"
    "In a clone, run `make console`. Otherwise install Duto again, with its build hooks on.\n"
)


class _Assets(StaticFiles):
    """Serves scripts and styles. Each has its content's hash in its name, so browsers may cache it for ever."""

    async def check_config(self) -> None:
        """Accepts a missing folder, so that without a build each file is simply not found."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_HEADERS | {"Cache-Control": "public, max-age=31536000, immutable"})  # verbatim
        return response


def install(app: FastAPI) -> None:
    app.mount("/assets", GZipMiddleware(_Assets(directory=STATIC / "assets", check_dir=False), compresslevel=6))
    for path in ("/", *(f"/{page}{rest}" for page in _PAGES for rest in ("", "/{rest:path}"))):
        app.add_route(path, _serve_index, include_in_schema=False)


def _serve_index(_request: Request) -> Response:
    if not (index := STATIC / "index.html").is_file():
        return PlainTextResponse(_NOT_BUILT, 503, _HEADERS)
    return FileResponse(index, headers=_HEADERS)
