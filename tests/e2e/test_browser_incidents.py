"""What only a browser shows of the Overview, Regressions and Trends."""

from contextlib import closing
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from storage.database import Database
from storage.queries import incidents
from tests.e2e.test_browser import CHROMIUM, go, launch
from tests.support.helpers import serving
from tests.support.result_files import nightly_csv, take

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium on the PATH")
CUT_OFF = """parts => parts.filter(part => {
  const box = part.getBoundingClientRect(), around = part.closest('.figures a, .entry').getBoundingClientRect()
  return box.right > around.right + 1 || box.right > innerWidth || part.getClientRects().length > 1
}).map(part => part.outerHTML)"""


def test_figures_fit_on_a_phone_and_the_first_decision_after_a_restart_counts(home, tmp_path):
    with closing(Database(home.path)) as db:
        take(db, tmp_path / "nights.csv", nightly_csv({"values": [123_456] * 8 + [45_678] * 5}))
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = launch(playwright)
        page = browser.new_page(viewport={"width": 390, "height": 900})
        page.set_default_timeout(60_000)
        accept = page.get_by_role("button", name="Accept as the new level").first
        with serving(home) as (_, url):
            page.goto(url)
            expect(page.locator(".figures")).to_contain_text("45,678 tokens/s")
            assert page.locator(".figures b, .figures img, .entry .tag, .size").evaluate_all(CUT_OFF) == []
            page.set_viewport_size({"width": 1366, "height": 900})
            go(page, "Regressions")
            page.get_by_role("textbox", name="Note").fill("As planned")
        expect(accept).to_be_disabled()
        with serving(home, "--port", str(urlsplit(url).port)):
            accept.click()
            expect(page.get_by_text("note: As planned")).to_be_visible()
    with closing(Database(home.path)) as db:
        assert [each.state for each in incidents.closed(db)] == ["accepted"]
