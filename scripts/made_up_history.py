"""A large history of made-up results, and a service on it, for the benchmarks of the pages and of storage."""

import random
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

import psutil

from bench.config.data_dir import Home
from bench.config.load import load_config
from bench.runner.outcome import Outcome
from bench.scheduling import submit
from bench.scheduling.request import RunRequest
from bench.spec.events import Event, Fact, Resolved
from bench.spec.registry import find_metric, load_suite
from bench.spec.series import digest, series_id, workload_identity
from storage.database import Database, as_row
from storage.records import MAIN_BRANCH, Params, Result, Run, Series, now

FACTS = {"torch": "2.13.0", "packages": {f"package-{number}": f"1.{number}.0" for number in range(150)}}


@dataclass(frozen=True)
class History:
    """Each benchmark has a run a night, with 2% noise and no samples."""

    benchmarks: int
    measured: Sequence[tuple[str, Params]]  # the metric and the point of each of a run's results

    def fill(self, home: Home, nights: int) -> None:
        suite = load_suite("throughput")
        runs, series = [], []
        for index in range(self.benchmarks):
            run = new_run(home, index)
            identity = workload_identity(suite, run.settings, {}, "GPU", MAIN_BRANCH)
            ended = {"status": "succeeded", "hardware": "GPU", "facts": FACTS, "origin": "schedule"}
            runs.append(as_row(run, **ended, identity=identity, workload_id=(workload := digest(identity))))
            for position, (name, at) in enumerate(self.measured):
                metric = find_metric(run, name)
                each = Series(series_id(workload, name, at), workload, name, at, metric.unit, metric.better)
                series.append(as_row(each, position=position))
        with closing(Database(home.path)) as db:
            db.insert("runs", runs)
            db.insert("series", series)
            db.execute("CREATE TEMP TABLE first AS FROM store.runs; DELETE FROM store.runs")
            step = max(1, 1000 // self.benchmarks)
            for start in range(nights, 0, -step):  # in the order of time, as they would have come
                db.execute(_NIGHTS.format(start=start, stop=max(0, start - step)))

    def new_outcome(self, rng: random.Random, factor: float = 1.0) -> Outcome:
        events: list[Event] = [Resolved("GPU"), *(Fact(name, value) for name, value in FACTS.items())]
        for position, (metric, at) in enumerate(self.measured):
            events.append(Result(metric, factor * (1 + position) * rng.gauss(1, 0.02), n=8, params=at))
        return Outcome("succeeded", None, now(), events=events)


_NIGHTS = """
    CREATE OR REPLACE TEMP TABLE nights AS
    SELECT * EXCLUDE (moment) REPLACE (
        strftime(moment, '%Y%m%d-%H%M%S-') || right(run_id, 6) AS run_id, moment AS queued_at,
        moment AS started_at, moment AS finished_at,
        json_merge_patch(facts, json_object('other_cpu_cores', random())) AS facts
    ) FROM first, (SELECT now()::TIMESTAMP - to_days(range::INT) AS moment FROM range({start}, {stop}, -1));
    INSERT INTO store.runs FROM nights ORDER BY run_id;
    INSERT INTO store.results BY NAME
    SELECT *, 8 AS n, 0.97 * value AS ci_low, 1.03 * value AS ci_high FROM (
        SELECT run_id, position, series_id,
               (1 + position) * (1 + 0.04 * (random() + random() + random() - 1.5)) AS value
        FROM nights JOIN store.series USING (workload_id)
    ) ORDER BY run_id, position
"""


def new_run(home: Home, index: int) -> Run:
    request = RunRequest("throughput", f"made-up-{index}", {"output_tokens": 10 + index})
    return submit.new_run(submit.resolve(request, load_config(home.config, must_exist=False), "cli"))


@contextmanager
def serving(home: Home) -> Iterator[tuple[psutil.Process, str]]:
    """The service's process and address. It has no worker, or it would load a model to confirm a made-up change."""
    command = [sys.executable, "-m", "dashboard.main", "serve", "--home", str(home.path), "--port", "0", "--no-starter"]
    home.withdraw()
    with subprocess.Popen([*command, "--no-local-worker"], stdout=subprocess.DEVNULL) as process:
        try:
            while not (announced := home.announced()):
                assert process.poll() is None, "the service stopped"
                time.sleep(0.1)
            yield psutil.Process(process.pid), announced.url
        finally:
            process.terminate()
