"""Chromium, at the sizes of a desktop and of a phone."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 390, "height": 700}, "is_mobile": True, "has_touch": True}
expect.set_options(timeout=30_000)  # other tests keep the machine busy


@contextmanager
def chromium():
    if not CHROMIUM and not os.environ.get("CI"):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@contextmanager
def tab(browser, size=DESKTOP, **options):
    """Fails if a script does. `page.asked` has the address of each request."""
    with browser.new_context(**size, **options) as context:
        page, problems = context.new_page(), []
        page.asked = []
        page.on("pageerror", problems.append)
        page.on("request", lambda request: page.asked.append(request.url))
        yield page
        assert not problems


def fits_its_width(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
