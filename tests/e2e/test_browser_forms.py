"""What was typed into a form is what runs, and is not lost: in Chromium, against the real service."""

from contextlib import ExitStack
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

import inferwatch
from tests.e2e.test_browser import launch, pytestmark  # noqa: F401 - it skips these tests too
from tests.support.helpers import serving
from tests.support.mock_server import mock_server

CONFIG = """
servers = {{ a.url = "{0}", b.url = "{0}/other" }}
benchmarks.load = {{ suite = "throughput", settings = {{ server = "a", concurrency = [1, 4], output_tokens = 8 }} }}
"""


def test_typed_values_survive_another_server_a_reload_a_restart_and_back(home):
    expect.set_options(timeout=60_000)
    with mock_server() as server, sync_playwright() as playwright, ExitStack() as service:
        home.config.write_text(CONFIG.format(server.url))
        _, url = service.enter_context(serving(home))
        browser = launch(playwright)
        page = browser.new_page(viewport={"width": 1366, "height": 1400})
        page.set_default_timeout(60_000)
        users, tokens, labels = (
            page.get_by_role("textbox", name=name, exact=True) for name in ("Concurrency", "Output tokens", "Labels")
        )
        page.goto(f"{url}/new_run?target=load")

        users.fill("1,2")
        page.get_by_role("combobox", name="Where the model runs").click()
        page.get_by_role("option", name="Server: b").click()
        expect(page.get_by_text('server = "b"')).to_be_visible()
        expect(users).to_have_value("1,2")
        page.reload()
        expect(users).to_have_value("1,2")

        labels.fill("ticket=7")
        labels.blur()
        service.close()
        expect(tokens).to_be_disabled()
        service.enter_context(serving(home, "--port", str(urlsplit(url).port)))
        tokens.fill("33")  # the click follows at once, and is the first after the restart
        page.get_by_role("button", name="Queue the run").click()
        expect(page.get_by_role("heading", level=1)).to_contain_text("throughput")
        (run,) = inferwatch.connect(url).runs()
        assert [run.settings[name] for name in ("server", "concurrency", "output_tokens")] == ["b", [1, 2], 33]
        assert run.labels == {"ticket": "7"}

        page.go_back()
        expect(tokens).to_have_value("33")
        expect(labels).to_have_value("ticket=7")
        expect(page.get_by_text('server = "b"')).to_be_visible()
