"""A server to point a browser at, and ways to use and inspect its page."""

import os
import shutil
from urllib.parse import urlsplit

import httpx
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support import need

MARKUP = "<img src=x onerror=\"document.title='broken'\"></script><b>bold</b>"
expect.set_options(timeout=30_000)


def serve(repo, *options):
    server = repo.start("serve", *options)
    return server, server.stdout.readline().strip()


def api(url):
    parts = urlsplit(url)
    headers = {"Authorization": f"Bearer {parts.query.removeprefix('token=')}"}
    return httpx.Client(base_url=f"http://{parts.netloc}/api/v1", headers=headers, timeout=60)


def press(page, *names):
    """By the keyboard."""
    for name in names:
        _press(page, name)


def _press(page, name):
    target = (
        page.locator("dialog[open], body:not(:has(dialog[open]))").get_by_role("button", name=name, exact=True).first
    )
    expect(target).to_be_enabled()
    target.press("Enter")


def inspect(page, name):
    """In both themes, it fits and has no serious fault of accessibility. SCREENS names a folder for pictures."""
    assert page.locator("img, b").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    for theme in ("dark", "light"):
        page.emulate_media(color_scheme=theme)
        options = {"resultTypes": ["violations"]} | ({"runOnly": ["color-contrast"]} if theme == "dark" else {})
        found = Axe().run(page, options=options).response["violations"]
        serious = [one for one in found if one["impact"] in ("serious", "critical")]
        if folder := os.environ.get("SCREENS"):
            page.screenshot(path=f"{folder}/{name}-{theme}.png")
        assert [(one["id"], one["nodes"][0]["html"], one["nodes"][0]["failureSummary"]) for one in serious] == []


@pytest.fixture(scope="module")
def browser():
    need(chromium := shutil.which("chromium"), "chromium on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as launched:
        yield launched


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1024, "height": 768}) as context:
        opened, errors = context.new_page(), []
        # A refusal is an answer, which the browser also logs.
        opened.on("console", lambda m: m.type == "error" and "Failed to load" not in m.text and errors.append(m.text))
        opened.on("pageerror", lambda error: errors.append(error.stack))
        yield opened
        assert errors == []


def open_page(page, repo, source="server"):
    if source == "report":
        repo.cli("report", "-o", repo / "../report.html")
    page.goto(serve(repo)[1] if source == "server" else (repo / "../report.html").resolve().as_uri())


def state_is(page, words):
    expect(page.locator("#state")).to_contain_text(words)


def file_box(page, name):
    page.locator("#tree").get_by_role("button", name=name).press("Enter")
    return page.locator(".file", has=page.get_by_role("heading", name=name))


def open_plan(page, repo):
    """Its own screen, although it may need the user."""
    page.goto(f"{serve(repo)[1]}#plan={repo.project.status().id}")
