"""Real Chromium, for tests of the pages that the program serves or writes."""

import shutil
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium")
# Chromium calls outside services by itself, and tests must stay on this machine.
LOOPBACK_ONLY = ("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic")

needs_browser = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")


@contextmanager
def browser_page(*flags, **context_options):
    """Gives a blank page. `flags` go to Chromium, and the options to Playwright's `new_context`."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=[*LOOPBACK_ONLY, *flags]
        )
        with closing(browser):
            yield browser.new_context(**context_options).new_page()
