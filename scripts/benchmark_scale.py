"""How the history holds up as it grows: `python scripts/benchmark_scale.py FOLDER [MILLIONS…]`, by default 1 and 10.

Each size is a data directory in FOLDER, made unless it exists, with made-up results: 50 benchmarks, 100 results a run,
all of them judged timings with 2% noise, and no samples. A real service is timed through its API; the pages' queries,
and how long they wait for storing and detection, in this process. Times are medians unless they say otherwise, and
each is also given as a ratio to the first size's.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from functools import partial
from pathlib import Path
from statistics import median

from made_up_history import History, new_run, serving

from bench.config.data_dir import Home
from bench.config.load import load_config
from bench.history.record import record
from bench.regressions import detect
from bench.service.ownership import find_service
from dashboard.data import headlines, trends
from storage.database import Database
from storage.queries import alerts, browsing, history, incidents, queue
from storage.records import Params, now

BENCHMARKS, REPEATS, CSV_ROWS = 50, 5, 1_000_000
WAIT_RUNS = 10  # stored and judged while a page's query is timed
PAUSE_S = 0.02  # between two of those queries
POINTS: list[Params] = [{"prompt_tokens": 2**size, "concurrency": 2**load} for size in range(10) for load in range(5)]
MEASURED = [(metric, point) for point in POINTS for metric in ("ttft_ms", "tpot_ms")]
HISTORY = History(BENCHMARKS, MEASURED)


def seconds(work: Callable[[], object], before: Callable[[], object] = lambda: None, repeats: int = REPEATS) -> float:
    times = []
    for _ in range(repeats):
        before()
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times)


def of_the_pages(home: Home) -> Iterator[tuple[str, float]]:
    with closing(Database(home.path)) as db:
        run = browsing.latest(db)[0]
        series = history.series_of_workload(db, str(run.workload_id))[0]

        def overview() -> None:
            queue.pending(db), browsing.last_ended(db), incidents.improvements(db, now() - timedelta(days=7))
            headlines.figures(db, browsing.latest(db), alerts.still_open(db))

        def trend() -> None:
            trends.load_line(db, run, series.series_id, "")

        def forget() -> None:
            db.writes += 1  # or the pages' cache would answer

        yield "A trend, s", seconds(trend, forget)
        yield "Its marks of upgrades, s", seconds(lambda: trends.upgrades(db, series.workload_id), forget)
        yield "The overview's data, s", seconds(overview, forget)


def timed_beside_a_page(db: Database, work: Callable[[], object]) -> tuple[float, float]:
    """The seconds that the work takes, and the longest that a trivial query of another thread takes meanwhile."""

    def ask() -> float:
        longest = 0.0
        while not done.is_set():
            due = time.perf_counter() + PAUSE_S  # counting from here includes the wait for Python's interpreter lock
            time.sleep(PAUSE_S)
            alerts.still_open(db)
            longest = max(longest, time.perf_counter() - due)
        return longest

    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask)
        try:
            duration = seconds(work, repeats=1)
        finally:
            done.set()
        return duration, asking.result()


def of_the_waits(home: Home) -> Iterator[tuple[str, float]]:
    rng, config = random.Random(1), load_config(home.config, must_exist=False)
    with closing(Database(home.path)) as db:
        alerts.still_open(db)
        idle, storing, judging = [], [], []
        for turn in range(WAIT_RUNS):
            run, outcome = new_run(home, BENCHMARKS - 1 - turn), HISTORY.new_outcome(rng, 1.5 if turn == 0 else 1.0)
            storing.append(timed_beside_a_page(db, partial(record, db, run, outcome)))
            judging.append(timed_beside_a_page(db, partial(detect.judge_next, db, config)))
            assert not alerts.unjudged(db)
            idle.append(timed_beside_a_page(db, partial(time.sleep, storing[-1][0] + judging[-1][0])))
        yield "Storing a run, s", median(duration for duration, _ in storing)
        yield "Judging its 100 series, s", median(duration for duration, _ in judging)
        for name, timings in (("idle", idle), ("storing", storing), ("judging", judging)):
            yield f"The longest trivial query while {name}, s", max(longest for _, longest in timings)


def of_the_service(home: Home, scratch: Path) -> Iterator[tuple[str, float]]:
    rng, turns = random.Random(0), iter(range(BENCHMARKS))
    with serving(home) as (process, _):
        client = find_service(home)
        assert client is not None

        def store(factor: float = 1.0) -> None:
            client.store_run(new_run(home, next(turns)), HISTORY.new_outcome(rng, factor))

        def query() -> None:
            chosen = "benchmark = 'made-up-7' AND metric = 'tpot_ms'"
            text = f"SELECT started_at, value FROM results WHERE {chosen} ORDER BY started_at DESC LIMIT 20"
            assert len(client.query(text).rows) == 20

        yield "Storing a run with its alerts, s", seconds(store)
        yield "The same when all 100 series jump, s", seconds(lambda: store(1.5), repeats=1)
        yield "A small query just after a write, s", seconds(query, store, 3)
        yield "A small query, s", seconds(query)
        command = [sys.executable, "-m", "dashboard.main", "import", "--home", str(home.path), str(write_csv(scratch))]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as importer:
            assert importer.stdout is not None
            assert f"{CSV_ROWS:,} results" in importer.stdout.readline()
            yield "A CSV of a million rows stored, s", time.perf_counter() - start
        yield "And its changes found, s", time.perf_counter() - start
        peak = next(line for line in Path(f"/proc/{process.pid}/status").read_text().splitlines() if "VmHWM" in line)
        yield "The service's peak memory, GB", int(peak.split()[1]) * 1024 / 1e9


def write_csv(folder: Path) -> Path:
    """50 benchmarks, 1,000 nights and 20 metrics."""
    rng = random.Random(0)
    with (path := folder / "history.csv").open("w") as file:
        file.write("timestamp,benchmark,metric,value,unit,better,model,hardware,commit\n")
        for night in range(CSV_ROWS // 1000):
            moment = now() - timedelta(days=CSV_ROWS // 1000 - night)
            for row in range(1000):
                where = f"old-{row // 20},latency-{row % 20}"
                file.write(
                    f"{moment:%Y-%m-%dT%H:%M:%SZ},{where},{rng.gauss(100, 2):.3f},ms,lower,model,GPU,{night:07x}\n"
                )
    return path


def main(folder: Path, sizes: list[float], only_waits: bool) -> None:
    first: dict[str, float] = {}
    for millions in sizes:
        if not (kept := folder / f"{millions:g}").exists():
            HISTORY.fill(Home.open(kept), round(millions * 1e6 / BENCHMARKS / len(MEASURED)))
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            home = Home.open(shutil.copytree(kept, Path(scratch, "home")))
            print(f"{millions:g} million results, {(kept / 'inferwatch.duckdb').stat().st_size / 1e6:,.0f} MB")
            others = [] if only_waits else [of_the_pages(home), of_the_service(home, Path(scratch))]
            for figures in (of_the_waits(home), *others):
                for name, value in figures:
                    print(f"  {name:44} {value:7.3f}  {value / first.setdefault(name, value):5.1f} times", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sizes", type=float, nargs="*", default=[1, 10], metavar="millions")
    parser.add_argument("--only-waits", action="store_true", help="time only storing, judging and the waits for them")
    main(**vars(parser.parse_args()))
