"""A page in a real, headless Chromium. For a picture of it:  python tests/browser.py PAGE PICTURE

A PICTURE that ends in .pdf is the page as it prints.
"""

import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

_DRAWN = (
    "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => done(performance.now()))))"
)


def chromium():
    return next(filter(None, map(shutil.which, ("google-chrome", "chromium", "chromium-browser"))), None)


@contextmanager
def opened(path):
    """Playwright's page. `seconds` is the time until it was drawn, and `events` has all that it should not do."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium())
        page = browser.new_page(viewport={"width": 1200, "height": 1000})
        page.events = []
        for event in ("dialog", "pageerror", "console"):
            page.on(event, lambda what: page.events.append(str(what)))
        page.on("request", lambda request: request.url == path.as_uri() or page.events.append(request.url))
        page.goto(path.as_uri())
        page.seconds = page.evaluate(_DRAWN) / 1000
        yield page
        browser.close()


if __name__ == "__main__":
    with opened(Path(sys.argv[1]).resolve()) as shown:
        if sys.argv[2].endswith(".pdf"):
            shown.pdf(path=sys.argv[2], format="A4")
        else:
            clip = {"x": 0, "y": 0, "width": 1200, "height": 1200}
            shown.screenshot(path=sys.argv[2], clip=clip, full_page=True)
