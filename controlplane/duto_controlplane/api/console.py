"""Serving the console's built files. Its pages are addresses of its own, so each gets `index.html`."""

from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import FileResponse, PlainTextResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from duto_i18n import tr

STATIC = Path(__file__).parents[1] / "static"
_PAGES = ("pipelines", "medallions", "platform", "shared", "sign-in")
_HEADERS = {
    # Its components set styles from scripts. Nothing comes from another host.
    "Content-Security-Policy": tr(
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_NOT_BUILT = (
    "This installation of Duto has no console: it was not built. The API and the command line work.\n"
    "In a clone, run `make console`. Otherwise install Duto again, with its build hooks on.\n"
)


class _Assets(StaticFiles):
    """Each file has its content's hash in its name, so it never changes."""

    async def check_config(self) -> None:
        """Without a build, each file is simply not found."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_HEADERS | {"Cache-Control": tr("public, max-age=31536000, immutable")})
        return response


def install(app: FastAPI) -> None:
    app.mount("/assets", GZipMiddleware(_Assets(directory=STATIC / "assets", check_dir=False), compresslevel=6))
    for path in ("/", *(f"/{page}{rest}" for page in _PAGES for rest in ("", "/{rest:path}"))):
        app.add_route(path, _page, include_in_schema=False)


def _page(_request: Request) -> Response:
    if not (index := STATIC / "index.html").is_file():
        return PlainTextResponse(_NOT_BUILT, 503, _HEADERS)
    return FileResponse(index, headers=_HEADERS)
