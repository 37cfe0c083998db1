"""What tests share."""

import io
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from zoneinfo import ZoneInfo

import psutil
import pytest

from bench.cli.main import main
from bench.config.load import Config, load_config
from bench.history.record import record
from bench.regressions import detect
from bench.runner.outcome import Outcome
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import new_run, resolve
from bench.service.local_client import LocalClient
from bench.service.ownership import find_service
from bench.service.service import Service
from bench.spec.events import Caution, decode, encode
from bench.spec.registry import GROUP
from bench.suites.child import measure
from dashboard.report import render
from storage.connection import FILE_NAME
from storage.database import Database
from storage.queries import runs
from storage.records import PENDING, Detail, Result
from tests.support.skips import NOT_ON_HUB

ROOT = Path(__file__).parents[2]
PROGRAM = [sys.executable, "-P", "-m", "dashboard.main"]
NO_CONFIG = Config(ZoneInfo("UTC"))
ENDLESS = "SELECT sum(hash(range)) FROM range(1e15::BIGINT)"  # a query
FIRST_NIGHT = datetime(2026, 1, 1, 2, tzinfo=UTC)
REFERENCE = Path(os.environ.get("INFERWATCH_REFERENCE") or ROOT.parent / "shared" / "reference").absolute()


def register_suites(folder, package, sources):
    """A folder for PYTHONPATH, with which those suites are plug-ins. Each source is `module:NAME`."""
    (record := folder / "site" / f"{package}-1.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
    (record / "entry_points.txt").write_text("\n".join([f"[{GROUP}]", *map(" = ".join, sources.items())]))
    return record.parent


def install_stub(folder):
    return register_suites(folder, "stub", {"stub": "tests.support.stub:SUITE"})


def published(name):
    """A public data set, which lies beside the reference programs if it is here at all."""
    if not (path := REFERENCE.parent / "data" / name).exists():
        pytest.skip(f"there is no {path}; INFERWATCH_REFERENCE names the folder beside that data folder")
    return path


def hub_model(*names):
    """The first of these real models that can be had, downloaded. Without one, the test skips."""
    from tests.support.hub_models import first_served

    try:
        name = first_served(names)
    except Exception as error:  # as on a machine that is offline; this reason does not pass in CI
        pytest.skip(f"the download failed: {error}")
    return name or pytest.skip(f"{NOT_ON_HUB} {' or '.join(names)}")


def eventually(condition, seconds=60):
    """The condition's value, once it is true. The limit only keeps a broken test from hanging."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, "it never happened"
        time.sleep(min(0.03 + waited / 8, 0.4))  # each look takes CPU time from the work that it waits for
    return value


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def inferwatch(home, *arguments, **options):
    command = [*PROGRAM, "--home", home.path, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def in_process(home, *arguments):
    """Like `inferwatch`, without the second that a process takes to start. Each command has one test with that too."""
    words, output, errors = [str(each) for each in ("--home", home.path, *arguments)], io.StringIO(), io.StringIO()
    handlers = {each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        with redirect_stdout(output), redirect_stderr(errors):
            status = main(words, None, render)
    finally:
        for each in handlers.items():
            signal.signal(*each)
    return subprocess.CompletedProcess(words, status, output.getvalue(), errors.getvalue())


@cache
def _empty_database():
    with tempfile.TemporaryDirectory() as folder:
        Database(Path(folder)).close()
        return Path(folder, FILE_NAME).read_bytes()


def with_database(home):
    """Gives it an empty one if it has none, since a copy is quicker than the migrations."""
    if not (path := home.path / FILE_NAME).exists():
        path.write_bytes(_empty_database())
    return home


@contextmanager
def serving(home, *arguments):
    """The real service in a process of its own. Yields that process and its address."""
    with_database(home).withdraw()
    with (home.path.parent / "service.log").open("a") as log:
        command = [*PROGRAM, "serve", "--home", home.path, "--port", "0", "--no-starter", *arguments]
        process = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        eventually(lambda: process.poll() is not None or home.announced())
        assert process.poll() is None, Path(log.name).read_text()
        yield process, find_service(home).address
    finally:
        if process.poll() is None:
            os.kill(process.pid, signal.SIGTERM)
        process.wait(60)


def client_of(service, origin="cli"):
    return LocalClient.within(service, render, origin)


def enqueue(service, request, origin):
    return client_of(service, origin).enqueue(request)[0]


def planned(request, config, origin):
    """The run that the request would queue."""
    return new_run(resolve(request, config, origin))


def record_and_judge(db, run, outcome, config):
    detect.after_run(db, config, record(db, run, outcome).workload_id)


def store_run(
    db,
    night=0,
    *,
    suite="stub",
    origin="schedule",
    purpose="trend",
    branch=None,
    config=NO_CONFIG,
    marks=None,
    **settings,
):
    """Runs a suite in this process, and stores it as that night's run. `marks` are more fields of its request."""
    spec = resolve(RunRequest(suite, settings=settings, branch=branch, **marks or {}), config, origin)
    run, job = new_run(replace(spec, purpose=purpose)), spec.job()
    job = replace(job, server=spec.resources.server and asdict(spec.resources.server))
    events, started_at = [], FIRST_NIGHT + timedelta(days=night)
    measure(job, Path(), events.append)
    outcome = Outcome("succeeded", None, started_at, started_at, "w", events)
    record_and_judge(db, replace(run, queued_at=started_at), outcome, config)
    return runs.find(db, run.run_id)


@contextmanager
def started(home, config=NO_CONFIG, *, starters=False):
    with closing(Service(with_database(home), config, starters=starters)) as service:
        service.start()
        yield service


def configured(home, text):
    home.config.write_text(text)
    return load_config(home.config)


def ended(service, run_id):
    """The run, once it is stored and its workload has been judged."""
    eventually(lambda: runs.find(service.db, run_id).status not in PENDING and run_id not in service.active)
    return runs.find(service.db, run_id)


def events_of(suite, server=None, baseline=None, /, **settings):
    """Runs a suite in this process, and passes its events through the protocol."""
    job = resolve(RunRequest(suite, settings=settings), NO_CONFIG, "cli").job()
    events = []
    job = replace(job, server=server and asdict(server), baseline=baseline and asdict(baseline))
    measure(job, Path(), lambda event: events.append(decode(encode(event))))
    return events


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]


def result(events, metric, **params):
    """Of the whole, unless a part is named."""
    parts = {"category", "position"} - params.keys()
    matching = (r for r in only(Result, events) if r.metric == metric and params.items() <= r.params.items())
    (found,) = [r for r in matching if not parts & r.params.keys()]
    return found


def details(events, kind):
    return [detail.data for detail in only(Detail, events) if detail.kind == kind]


def conclusions(events):
    return " ".join(data["text"] for data in details(events, "conclusion"))


def warnings(events):
    return " ".join(caution.message for caution in only(Caution, events))
