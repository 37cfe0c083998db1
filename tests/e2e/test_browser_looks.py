"""What only a browser shows: downloads, the menu, and tables on a phone."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from bench.config.data_dir import Home
from bench.runner.outcome import Outcome
from bench.scheduling.request import RunRequest
from storage.database import Database
from storage.records import Result, now
from tests.e2e.test_browser import CHROMIUM, browsing, downloaded, go
from tests.support.helpers import NO_CONFIG, planned, record_and_judge

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium on the PATH")
METRICS = ("output_tokens_per_s", "ttft_ms", "ttft_p95_ms", "tpot_ms", "tpot_p95_ms", "e2e_ms")
# For each number in a table, whether it is on one line and inside the window.
ARE_WHOLE = """() => {
  const found = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const text = texts.currentNode;
    for (const number of text.parentElement.closest(".plain") ? text.data.matchAll(/\\d[\\d,.]*/g) : []) {
      const range = new Range();
      range.setStart(text, number.index);
      range.setEnd(text, number.index + number[0].length);
      found.push(range.getClientRects().length <= 1 && range.getBoundingClientRect().right <= innerWidth);
    }
  }
  return found;
}"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A browser's page, the service's address, and the address of its one run."""
    home = Home.open(tmp_path_factory.mktemp("looks") / "home")
    run = planned(RunRequest("throughput", settings={"url": "localhost"}, labels={"long": "x" * 400}), NO_CONFIG, "cli")
    results = [Result(name, 1_234_567.0, 1_200_000.0, 1_300_000.0, 9, {"concurrency": 8}) for name in METRICS]
    with closing(Database(home.path)) as db:
        record_and_judge(db, run, Outcome("succeeded", None, now(), now(), "w", results), NO_CONFIG)
    with browsing(home) as page:
        yield page, page.url, f"{page.url}runs?run={run.run_id}&tab=results"


def test_a_download_straight_after_typing_has_the_typed_value(site):
    page, url, _ = site
    page.goto(f"{url}report?price=5")
    page.get_by_role("textbox", name="Hourly price").fill("6")
    assert "at 6 an hour" in downloaded(page, "Download the report").read_text()


def test_back_leaves_suites_at_once(site):
    page, _, _ = site
    go(page, "SQL")
    go(page, "Suites")
    expect(page.get_by_text("Output speed is 1,234,567")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("heading", level=1)).to_contain_text("SQL")


@pytest.mark.parametrize("link", ["Runs", "All runs"])
def test_a_run_leads_back_to_the_list(site, link):
    page, _, run = site
    page.goto(run)
    expect(page.get_by_text("Output speed is 1,234,567")).to_be_visible()
    page.get_by_role("link").filter(has=page.get_by_text(link, exact=True)).first.click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Runs")


@pytest.mark.parametrize("last_cell", ["End-to-end time (ms)", "Took"])
def test_no_number_is_cut_or_broken_at_any_width(site, last_cell):
    page, url, run = site
    page.goto(f"{url}runs" if last_cell == "Took" else run)
    expect(page.locator(f'[data-name="{last_cell}"]')).to_be_attached()
    for width in (390, 600, 900, 1366):
        page.set_viewport_size({"width": width, "height": 1000})
        page.wait_for_function(f"innerWidth === {width} && String([...new Set(({ARE_WHOLE})())]) === 'true'")
