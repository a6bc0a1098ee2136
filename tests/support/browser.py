"""Opens the console. A script error, an unknown query parameter or a request to another host fails the test."""

import os
import shutil
import uuid
from pathlib import Path

import pytest

PROGRAMS = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
FLAGS += ["--disable-sync", "--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


class Browser:
    def __init__(self, chromium, duto):
        self._chromium = chromium
        self._duto = duto
        self._contexts = []
        self.faults = []

    @staticmethod
    def launch(playwright):
        path = next(filter(None, map(shutil.which, PROGRAMS)), None)
        if path is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("The console's tests need chromium on PATH")
        return playwright.chromium.launch(executable_path=path, args=FLAGS)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for context in self._contexts:
            context.close()
        assert self.faults == []

    def page(self, role="admin", locale="en-US", **token):
        """Opens a page. With no `role`, nobody is signed in."""
        url, stored = self._duto.url, []
        if role:
            made = self._duto.call("POST", "/tokens", {"name": f"{role}-{uuid.uuid4().hex[:4]}", "role": role, **token})
            stored = [{"name": "duto.token", "value": made["token"]}]
        context = self._chromium.new_context(
            base_url=url,
            locale=locale,
            viewport={"width": 1280, "height": 800},
            reduced_motion="reduce",
            storage_state={"origins": [{"origin": url, "localStorage": stored}]},
        )
        self._contexts.append(context)
        context.set_default_timeout(60_000)
        page = context.new_page()
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("console", lambda line: "Content Security Policy" in line.text and self.faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith((url, "blob:", "data:")) or self.faults.append(sent.url))
        page.on("response", self._note_unknown_parameter)
        return page

    def _note_unknown_parameter(self, answer):
        if answer.status == 422 and "?" in answer.url and "has no parameter" in answer.text():
            self.faults.append(answer.url)


def screenshot(page, name):
    """Saves the page in the folder that DUTO_SCREENSHOTS names, if any, in both themes and at both widths."""
    if not (folder := os.environ.get("DUTO_SCREENSHOTS")):
        return
    for theme, width, height in (
        ("dark", 1920, 1080),
        ("light", 1920, 1080),
        ("dark", 1280, 800),
        ("light", 1280, 800),
    ):
        page.emulate_media(color_scheme=theme)
        page.set_viewport_size({"width": width, "height": height})
        page.locator(f"html[data-mantine-color-scheme={theme}]").wait_for()
        page.evaluate("async () => { for (let n = 0; n < 20; n++) await new Promise(requestAnimationFrame) }")
        page.screenshot(path=Path(folder, f"{name}-{theme}-{width}.png"), animations="disabled")
