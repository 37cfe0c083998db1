"""The main journeys, in Chromium against the real service."""

import re
import shutil
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import pyarrow.parquet
import pytest
from playwright.sync_api import expect, sync_playwright

from bench.service.api.tokens import load_tokens
from storage.database import Database
from tests.support.helpers import in_process, serving, store_run
from tests.support.pages import MARKUP

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium on the PATH")
POINTS = ".plot a[aria-label*='Samples']"


def launch(playwright):
    return playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-background-networking"])


@contextmanager
def browsing(home, *arguments):
    expect.set_options(timeout=60_000)
    with serving(home, *arguments) as (_, url), sync_playwright() as playwright:
        browser = launch(playwright)
        context = browser.new_context(viewport={"width": 1366, "height": 1000}, timezone_id="Asia/Tokyo")
        page, hosts = context.new_page(), set()
        page.set_default_timeout(60_000)
        page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        page.goto(url)
        yield page
        assert hosts - {None} == {"127.0.0.1"}  # no telemetry, and no font, script or image from elsewhere


def go(page, name, title=None):
    page.get_by_test_id("stTopNavLink").filter(has_text=name).first.click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(title or name)


def fill(page, label, value):
    page.get_by_role("textbox", name=label, exact=True).fill(value)
    page.keyboard.press("Enter")


def downloaded(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    return download.value.path()


def test_a_run_started_in_the_browser_is_followed_charted_and_queried(home, pretrained):
    with browsing(home) as page:
        expect(page.get_by_text("No results yet")).to_be_visible()
        go(page, "New run")
        fill(page, "Output tokens", "few")
        expect(page.get_by_text("Output tokens must be a whole number")).to_be_visible()
        for label, value in {
            "Model": pretrained,
            "Prompt tokens": "8",
            "Concurrency": "1",
            "Output tokens": "4",
        }.items():
            fill(page, label, value)
        expect(page.get_by_text("output_tokens = 4")).to_be_visible()
        page.get_by_role("button", name="Queue the run").dblclick()
        expect(page.get_by_role("button", name="Cancel the run")).to_be_visible()
        expect(page.get_by_text("Time per token against throughput")).to_be_visible(timeout=240_000)
        run_url = page.url
        page.get_by_role("radio", name="Log").click()
        expect(page).to_have_url(re.compile("tab=log"))
        page.reload()
        expect(page.get_by_text(f"Loading {pretrained}")).to_be_visible()

        page.get_by_role("link", name="Trends").last.click()
        expect(page.locator(POINTS)).to_have_count(2)
        page.evaluate("window.isSameApplication = true")
        page.locator(POINTS).first.click()
        expect(page).to_have_url(run_url)
        assert page.evaluate("window.isSameApplication")

        go(page, "SQL")
        page.get_by_role("textbox", name="Query").fill("SELECT settings ->> 'model' AS model FROM runs")
        page.get_by_role("button", name="Run the query").click()
        expect(page.get_by_text("1 row", exact=True)).to_be_visible()  # so the double click queued one
        assert downloaded(page, "Download as CSV").read_text().split() == ["model", pretrained]
        assert pyarrow.parquet.read_table(downloaded(page, "Download as Parquet")).to_pylist() == [
            {"model": pretrained}
        ]


def test_a_regression_is_followed_from_the_overview_to_its_triage_and_a_report(home):
    with closing(Database(home.path)) as db:
        for night in range(10):
            store_run(db, night, speed=100 if night < 7 else 70, marks={"commit": MARKUP if night > 6 else "old"})
    home.config.write_text('timezone = "UTC"\n[benchmarks.b]\nsuite = "stub"\nschedule = "0 2 29 2 *"')
    with browsing(home) as page:
        expect(page.get_by_text("Since Thu 8 Jan 2026, 11:00 JST")).to_be_visible()
        page.get_by_role("link", name="stub").first.click()
        expect(page.locator(POINTS)).to_have_count(10)
        page.get_by_role("textbox", name="Note").fill(MARKUP)
        page.get_by_role("button", name="Acknowledge").first.click()
        expect(page.get_by_text("acknowledged regression")).to_be_visible()

        page.get_by_role("link", name="First run").click()
        page.get_by_role("button", name="Exclude from trends").click()
        fill(page, "Why should it not count?", "a fan had failed")
        expect(page.get_by_role("button", name="Put back on the trends")).to_be_visible()
        go(page, "Trends")
        expect(page.locator(POINTS)).to_have_count(9)
        expect(page.get_by_role("link", name=re.compile("Excluded.*a fan had failed"))).to_have_count(1)

        go(page, "Schedules")
        expect(page.get_by_text("11:00 JST")).to_be_visible()
        page.get_by_role("button", name="Pause").click()
        expect(page.get_by_role("button", name="Resume")).to_be_visible()

        page.goto(page.url.replace("schedules", "report?from=2026-01-01&to=2026-01-31"))
        assert "10 runs (10 succeeded)" in downloaded(page, "Download the report").read_text()
    assert "a fan had failed" in in_process(home, "sql", "SELECT exclusion FROM runs").stdout


def test_signing_out_in_one_tab_shows_the_sign_in_page_in_the_other(home):
    with browsing(home, "--require-token") as page:
        page.get_by_label("Token").fill(load_tokens(home)["operator"])
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("link", name="Sign out")).to_be_visible()
        (other := page.context.new_page()).goto(f"{page.url}sql")
        expect(other.get_by_role("button", name="Run the query")).to_be_visible()
        page.get_by_role("link", name="Sign out").click()
        expect(other.get_by_role("button", name="Sign in")).to_be_visible()
