"""How fast the pages are drawn on a large history: `python scripts/benchmark_pages.py FOLDER`.

It fills FOLDER, unless that exists, with 10 million made-up results: 500 benchmarks, 200 nights and 100 results a
run, with 20 open regressions. It works on a copy. A page is timed in Chromium until its script has ended and its
charts are drawn:

- cold: by its address, as the first page of a service that has just started, in a browser with an empty cache;
- in a new tab: by its address again, so that the browser still has to start Streamlit's application;
- from the menu: by a click on another page, as also with a link in a table or a run in a chart.

Each is timed on an empty history, which is the baseline, on the large one, and on that while one run after another is
stored and judged. Chromium shares the cores with the service, as a viewer's browser would not.
"""

import argparse
import random
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from statistics import median

import psutil
from made_up_history import History, new_run, serving
from playwright.sync_api import Browser, BrowserContext, Page, sync_playwright

from bench.config.data_dir import Home
from bench.config.load import load_config
from bench.regressions import detect
from bench.service.ownership import find_service
from bench.service.service import Service
from dashboard.navigation import TITLES
from storage.database import Database
from storage.queries import alerts
from storage.records import Params, now

NIGHTS, REGRESSIONS, IDLE_SECONDS = 200, 20, 45
METRICS = ("output_tokens_per_s", "ttft_ms", "tpot_ms", "bandwidth_use")
POINTS: list[Params] = [
    {"prompt_tokens": 4**size, "concurrency": 2**load, "method": "greedy"} for size in range(2, 7) for load in range(5)
]
HISTORY = History(500, [(metric, point) for point in POINTS for metric in METRICS])
PATHS = {"overview": "", "trends": "trends"}
TARGETS = {"cold": 3.0, "in a new tab": 1.5, "from the menu": 1.5}  # seconds
# Clicks the link, if there is one. Gives the seconds from that, or else from the navigation's start, until the page's
# script has run to its end and every chart has its picture.
UNTIL_DRAWN = """link => new Promise(done => {
  const title = () => document.querySelector('h1')?.textContent
  const [start, old] = link ? [performance.now(), title()] : [0, null]
  link?.click()
  const timer = setInterval(() => {
    const charts = [...document.querySelectorAll('[data-testid=stVegaLiteChart]')]
    const blank = charts.some(chart => !chart.querySelector('svg.marks, canvas'))
    const loading = [...document.querySelectorAll('[data-testid=stMain] img')].some(picture => !picture.complete)
    const waiting = blank || loading || document.querySelector('[data-testid=stSkeleton]')
    const hasEnded = document.querySelector('[data-testid=stApp]')?.dataset.testScriptState == 'notRunning'
    if (title() && title() != old && hasEnded && !waiting) {
      clearInterval(timer)
      requestAnimationFrame(() => done((performance.now() - start) / 1000))
    }
  }, 20)
})"""


def fill(home: Home) -> None:
    HISTORY.fill(home, NIGHTS)
    with closing(Database(home.path)) as db:
        slower = [f"made-up-{index}" for index in range(REGRESSIONS)]
        db.execute(f"""
            UPDATE store.results SET value = 1.3 * value, ci_low = 1.3 * ci_low, ci_high = 1.3 * ci_high
            WHERE position = {METRICS.index("ttft_ms")} AND run_id IN (
                SELECT run_id FROM store.runs WHERE benchmark IN {slower} AND started_at > now() - INTERVAL 10 DAYS
            )
        """)
        for row in db.rows(f"SELECT DISTINCT workload_id FROM store.runs WHERE benchmark IN {slower}"):
            alerts.mark_unjudged(db, row["workload_id"], has_new_run=True)
        while detect.judge_next(db, load_config(home.config, must_exist=False)):
            pass
    declared = '[benchmarks.made-up-{}]\nsuite = "throughput"\nschedule = "0 2 29 2 *"\n'
    home.config.write_text("".join(map(declared.format, range(HISTORY.benchmarks))))


@contextmanager
def storing(home: Home, stored: list[str]) -> Iterator[None]:
    """Hands the service one finished run after another, as `inferwatch run` would, and adds their ids to `stored`."""
    client, done, rng = find_service(home), threading.Event(), random.Random(len(stored))
    assert client is not None
    runs = [new_run(home, REGRESSIONS + (len(stored) + turn) % 400) for turn in range(100)]

    def store() -> None:
        while not done.is_set():
            stored.append(client.store_run(runs.pop(0), HISTORY.new_outcome(rng)).run_id)

    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(store)
        try:
            yield
        finally:
            done.set()
        work.result()


def timed(page: Page, *, address: str = "", name: str = "") -> float:
    """Opens the address, or else the page of that name from the menu."""
    if address:
        page.goto(address, wait_until="commit")
        seconds: float = page.evaluate(UNTIL_DRAWN, None)
    else:
        seconds = page.get_by_test_id("stTopNavLink").filter(has_text=TITLES[name]).first.evaluate(UNTIL_DRAWN)
    assert not page.get_by_text("could not be drawn").count(), page.url
    return seconds


@contextmanager
def new_window(browser: Browser) -> Iterator[BrowserContext]:
    """With an empty cache. A blank tab keeps it open, since Chromium works for a second on a new window's controls."""
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.new_page()
        yield context


def visit(window: BrowserContext, url: str, name: str) -> list[float]:
    """The seconds that the page takes in each of the ways of TARGETS."""
    with window.new_page() as page:
        cold = timed(page, address=f"{url}/{PATHS[name]}")
    with window.new_page() as page:
        again = timed(page, address=f"{url}/{PATHS[name]}")
        timed(page, name="report")
        return [cold, again, timed(page, name=name)]


def against_targets(browser: Browser, empty: Home, full: Home, repeats: int) -> None:
    stored = list[str]()
    print(f"Seconds, the median of {repeats}\n{'':24}{'target':>8}{'empty':>8}{'large':>8}{'storing':>8}")
    for name in PATHS:
        rounds: list[list[list[float]]] = [[], [], []]
        for _ in range(repeats):
            for own, (home, is_storing) in zip(rounds, ((empty, False), (full, False), (full, True)), strict=True):
                with (
                    new_window(browser) as window,  # first, so that it is ready by the time that the service is
                    serving(home) as (_, url),
                    storing(home, stored) if is_storing else nullcontext(),
                ):
                    own.append(visit(window, url, name))
        for index, (way, target) in enumerate(TARGETS.items()):
            figures = "".join(f"{median(each[index] for each in own):8.2f}" for own in rounds)
            print(f"{TITLES[name] + ', ' + way:24}{target:8.1f}{figures}", flush=True)
    print(f"{len(stored)} runs were stored and judged meanwhile.")


def share_of_a_core(process: psutil.Process) -> float:
    time.sleep(12)  # for what the last change set off
    before = sum(process.cpu_times()[:2])
    time.sleep(IDLE_SECONDS)
    return (sum(process.cpu_times()[:2]) - before) / IDLE_SECONDS


def other_pages(browser: Browser, full: Home, repeats: int) -> None:
    first, *others = TITLES
    with serving(full) as (service, url):
        timed(page := browser.new_page(viewport={"width": 1440, "height": 900}), address=url)
        rounds = [{name: timed(page, name=name) for name in (*others, first)} for _ in range(1 + repeats)]
        for name, title in TITLES.items():  # the first round loads each page's code, and does not count
            print(f"{title:12} {median(each[name] for each in rounds[1:]):.2f} s from the menu", flush=True)
        client = find_service(full)
        assert client is not None
        client.submit("throughput")  # it waits for a worker, and the overview looks more often meanwhile
        page.get_by_text("Running and queued").wait_for()
        with_tab = share_of_a_core(service)
        page.close()
        without = share_of_a_core(service)
    print(f"With a run pending, the service takes {with_tab:.1%} of a core with a tab open, and {without:.1%} without.")


def main(folder: Path, repeats: int, others: bool) -> None:
    if not folder.exists():
        fill(Home.open(folder))
    with sync_playwright() as playwright, tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        empty, full = Home.open(Path(scratch, "empty")), Home.open(shutil.copytree(folder, Path(scratch, "full")))
        with closing(Service(full, load_config(full.config), local_worker=False)) as service:
            service.watch(now())  # it plans the confirmations, as it would have done night by night
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        if others:
            other_pages(browser, full, repeats)
        else:
            against_targets(browser, empty, full, repeats)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--others", action="store_true", help="time every page from the menu, and an open tab's cost")
    main(**vars(parser.parse_args()))
