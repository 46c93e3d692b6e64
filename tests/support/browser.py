"""Drive Chromium through Playwright, for the tests of the pages."""

import os
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]


@contextmanager
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no Chromium to drive; on Debian, `apt-get install chromium` brings one")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_QUIET, chromium_sandbox=os.geteuid() != 0)
        yield browser
        browser.close()


def new_page(browser, **options):
    """Open a page that can reach only loopback, and that collects problems in `page.faults`.

    A problem is a dialog, a violation of the content security policy, or a request to another host from a page of
    nightfuse.
    """
    context = browser.new_context(**options)
    context.set_default_timeout(120_000)
    page = context.new_page()
    page.faults = []

    def keep_to_loopback(route):
        if "/nightfuse/" in page.url:
            page.faults.append(route.request.url)
        route.abort()

    context.route(lambda url: urlsplit(url).hostname != "127.0.0.1", keep_to_loopback)
    page.on("dialog", lambda dialog: (page.faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda said: "Content Security" in said.text and page.faults.append(said.text))
    return page


def sign_in(page, user, password):
    page.locator("input[name=username]").fill(user)
    page.locator("input[name=password]").fill(password)
    page.keyboard.press("Enter")
