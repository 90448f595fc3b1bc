"""A server to point a browser at, and ways to use and inspect its page."""

import os
from urllib.parse import urlsplit

import httpx
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

MARKUP = "<img src=x onerror=\"document.title='broken'\"></script><b>bold</b>"
expect.set_options(timeout=30_000)


def serve(repo, *options):
    server = repo.start("serve", *options)
    return server, server.stdout.readline().strip()


def api(url):
    parts = urlsplit(url)
    headers = {"Authorization": f"Bearer {parts.query.removeprefix('token=')}"}
    return httpx.Client(base_url=f"http://{parts.netloc}/api/v1", headers=headers, timeout=60)


def press(page, name):
    """By the keyboard."""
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
