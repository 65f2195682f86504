"""Headless Chromium, on the store that `ramet` finds. With $RAMET_SCREENSHOTS, each `look` leaves pictures there."""

import os
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--no-proxy-server"]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def sh():
    def run(script):
        return subprocess.check_output(["bash", "-ec", f"cd $RAMET_STORE.mnt; {script}"], text=True).strip()

    return run


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a link in a browser of its own. No dialog may open there, and nothing may break the page's policy."""
    faults, contexts = [], []

    def visit(link):
        contexts.append(browser.new_context(viewport={"width": 1280, "height": 860}))
        page = contexts[-1].new_page()
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.goto(link)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def look():
    """Checks that a view fits a wide screen and a phone's."""

    def look(page, name):
        for width, scheme in [(390, "dark"), (1280, "light")]:
            page.set_viewport_size({"width": width, "height": 860})
            page.emulate_media(color_scheme=scheme)
            assert page.locator("html").evaluate("root => root.scrollWidth") <= width, name
            if folder := os.environ.get("RAMET_SCREENSHOTS"):
                page.screenshot(
                    path=f"{folder}/{name}-{width}.png",
                    full_page=True,
                    clip={"x": 0, "y": 0, "width": width, "height": 2000},
                )

    return look
