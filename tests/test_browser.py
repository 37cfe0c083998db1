"""The real service, a pretrained model and Chromium, from the form to the trend."""

import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.helpers import serving

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium on the PATH")


def test_a_run_started_in_the_browser_is_followed_charted_and_queried(home, pretrained):
    model = pretrained
    expect.set_options(timeout=60_000)
    with serving(home) as (_, url), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-background-networking"])
        page, hosts = browser.new_page(viewport={"width": 1300, "height": 1000}), set()
        page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        page.goto(url)
        expect(page.get_by_text("No results yet")).to_be_visible()

        page.get_by_role("link", name="New run").first.click()
        for name, value in {"model": model, "prompt_tokens": "8", "concurrency": "1", "output_tokens": "4"}.items():
            page.get_by_role("textbox", name=name, exact=True).fill(value)
        page.get_by_role("button", name="Queue the run").click()
        expect(page.get_by_role("button", name="Cancel the run")).to_be_visible()
        expect(page.get_by_text("succeeded", exact=True)).to_be_visible(timeout=240_000)
        expect(page.get_by_role("row", name="prompt tokens 8, concurrency 1, method greedy").first).to_be_visible()
        run_url = page.url
        page.get_by_role("tab", name="Log").click()
        expect(page.get_by_text(f"Loading {model}")).to_be_visible()

        page.get_by_role("link", name="Trends").last.click()
        points = page.locator(".mark-symbol.role-mark path")
        expect(points).to_have_count(2)
        points.first.click()
        expect(page).to_have_url(run_url)

        page.get_by_role("link", name="SQL").click()
        page.get_by_role("textbox", name="Query").fill("SELECT model FROM results WHERE metric = 'ttft_ms'")
        page.get_by_role("button", name="Run the query").click()
        expect(page.get_by_text("2 rows")).to_be_visible()
        with page.expect_download() as download:
            page.get_by_role("button", name="Download as CSV").click()
        assert download.value.path().read_text().split() == ["model", model, model]
        assert hosts - {None} == {"127.0.0.1"}  # no telemetry, and no font or script from elsewhere
