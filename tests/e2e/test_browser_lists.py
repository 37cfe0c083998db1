"""What only a browser shows of Runs, SQL and Compare. All of these share one service and one browser."""

import json
import socket
from contextlib import closing, suppress
from types import SimpleNamespace
from urllib.parse import urlencode, urlsplit

import psutil
import pytest
from playwright.sync_api import expect

from bench.config.data_dir import Home
from bench.service.ownership import find_service
from storage.database import Database
from tests.e2e.test_browser import CHROMIUM, browsing, downloaded, go
from tests.support.helpers import ENDLESS, eventually, store_run

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium on the PATH")
WELL_BEFORE_THE_LIMIT = 20  # seconds; at 30, a query would end by itself


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    """With no worker, a run stays queued."""
    home = Home.open(tmp_path_factory.mktemp("lists") / "home")
    with closing(Database(home.path)) as db:
        for night, speed in enumerate((100, 101, 99, 100, 102, 98, 100, 85)):
            store_run(db, night, speed=speed)
    with browsing(home, "--no-local-worker") as page:
        yield SimpleNamespace(page=page, url=page.url, client=find_service(home))


def running_queries():
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found += [process] if "storage.sandbox_child" in process.cmdline() else []
    return found


def assert_that_queries_end():
    eventually(lambda: not running_queries(), WELL_BEFORE_THE_LIMIT)


def test_the_list_refreshes_and_keeps_what_is_being_typed(tab):
    run_id = tab.client.submit("stub")
    go(tab.page, "Runs")
    expect(tab.page.locator(".tag", has_text="queued")).to_be_visible()
    (search := tab.page.get_by_role("textbox", name="Search")).fill("half a wo")
    tab.client.cancel(run_id)
    expect(tab.page.locator(".tag", has_text="cancelled")).to_be_visible()
    expect(search).to_have_value("half a wo")
    search.fill("")


def test_a_link_in_a_list_and_back_do_not_load_the_application_again(tab):
    go(tab.page, "Runs")
    tab.page.evaluate("window.isSameDocument = true")
    tab.page.get_by_role("link", name="stub").last.click()
    expect(tab.page.get_by_role("heading", level=1)).to_have_text("stub")
    tab.page.go_back()
    expect(tab.page.get_by_role("heading", level=1)).to_have_text("Runs")
    assert tab.page.evaluate("window.isSameDocument")


def test_a_comparison_is_downloaded_with_the_margin_that_was_just_typed(tab):
    go(tab.page, "Compare")
    expect(tab.page.get_by_role("button", name="Download as a report")).to_be_visible()
    tab.page.get_by_role("textbox", name="Margin").fill("30%")
    assert "the same within 30%" in downloaded(tab.page, "Download as a report").read_text()
    expect(tab.page.get_by_text("the same within 30%")).to_be_visible()


def test_stop_ends_a_query_that_a_double_click_started(tab):
    go(tab.page, "SQL")
    tab.page.get_by_role("textbox", name="Query").fill(ENDLESS)
    tab.page.get_by_role("button", name="Run the query").dblclick()
    expect(tab.page.get_by_text("Running for")).to_be_visible()
    tab.page.get_by_role("button", name="Stop the query").click()
    expect(tab.page.get_by_text("The query was stopped.")).to_be_visible()
    assert_that_queries_end()


def test_closing_the_tab_ends_its_query(tab):
    with tab.page.context.new_page() as other:
        other.goto(f"{tab.url}sql?{urlencode({'query': ENDLESS})}")
        expect(other.get_by_text("Running for")).to_be_visible()
        assert running_queries()
    assert_that_queries_end()


def test_a_caller_of_the_api_who_hangs_up_ends_its_query(tab):
    address, body = urlsplit(tab.url), json.dumps({"query": ENDLESS})
    with socket.create_connection((address.hostname, address.port)) as caller:
        head = f"POST /api/sql HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Length: {len(body)}"
        caller.sendall(f"{head}\r\n\r\n{body}".encode())
        eventually(running_queries)
    assert_that_queries_end()
