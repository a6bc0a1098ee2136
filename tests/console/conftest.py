"""Real Chromium, on the console of the worker's `duto up`."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import Browser

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def chromium():
    """Provides the browser.

    Playwright keeps an event loop running in its thread, which other tests' own loops would meet.
    """
    with sync_playwright() as playwright, Browser.launch(playwright) as launched:
        yield launched


@pytest.fixture
def browser(chromium, duto):
    with Browser(chromium, duto) as opened:
        yield opened


@pytest.fixture
def page(browser):
    """Provides a page that is signed in as the admin, in English."""
    return browser.page()
