import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="session")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    assert program, "install Chromium"
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    """It fails its test on a script's error, or a request to anywhere but the scheduler."""
    opened, problems = browser.new_page(viewport={"width": 1360, "height": 860}), []
    opened.on("pageerror", problems.append)
    opened.on("request", lambda r: "//127.0.0.1:" in r.url or problems.append(r.url))
    opened.on("console", lambda m: "Content Security" in m.text and problems.append(m.text))
    yield opened
    opened.close()
    assert problems == []


@pytest.fixture(params=[(1360, 700), (360, 640)], ids=["desktop", "phone"])
def each_screen(request, page):
    page.set_viewport_size(dict(zip(("width", "height"), request.param, strict=True)))
