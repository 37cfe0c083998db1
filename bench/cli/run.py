import json
import sys
import threading
from argparse import Namespace
from dataclasses import asdict, replace
from typing import Any

from bench.cli import local
from bench.cli.options import open_config, pairs, request_from
from bench.cli.results import print_report
from bench.cli.terminal import tell
from bench.service.client import Client, ServiceGone, find_service
from bench.service.config import Config
from bench.service.executor import execute
from bench.service.home import Home
from bench.service.outcome import Outcome
from bench.service.requests import RunRequest, prepare
from bench.spec.errors import InputError, RunError
from bench.spec.job import Job
from storage.records import PENDING, Run

POLL_SECONDS = 0.5

Report = dict[str, Any]


def main(arguments: Namespace) -> int:
    home = Home.open(arguments.home)
    config = open_config(arguments, home)
    marks = {"labels": pairs("--label", arguments.label), "commit": arguments.commit, "branch": arguments.branch}
    cells = config.cells(arguments.target)
    if cells and (axes := [axis for axis in cells[0].axes if axis in pairs("--set", arguments.set)]):
        raise InputError(f"{axes[0]} is an axis of the matrix. Name one cell, such as {cells[0].name}.")
    names = [cell.name for cell in cells] or [arguments.target]
    requests = [replace(request_from(arguments, name, config), **marks) for name in names]
    cancel, reports = local.interruption(), []
    for request in requests:
        if cells:
            print(f"\n{request.benchmark}", file=sys.stderr if arguments.json else sys.stdout, flush=True)
        reports.append(result := _run(home, config, request, cancel))
        if not arguments.json:
            print_report(result)
        if result["status"] != "succeeded":
            tell(f"Run {result['run_id']} {result['status']}" + (f": {result['error']}" if result["error"] else "."))
        if result["status"] == "cancelled":
            break
    if arguments.json:
        print(json.dumps(reports if cells else reports[0], indent=2))
    passed = (each["status"] == "succeeded" and all(c["passed"] for c in each["checks"]) for each in reports)
    return 0 if all(passed) else 1


def _run(home: Home, config: Config, request: RunRequest, cancel: threading.Event) -> Report:
    if client := find_service(home):
        return _follow(client, client.call("POST", "/runs", asdict(request))["run_id"], cancel)
    run, job = prepare(request, config, "cli")
    return local.store(home, config, run, _execute_here(home, config, run, job, cancel))


def _follow(client: Client, run_id: str, cancel: threading.Event) -> Report:
    tell(f"Queued as {run_id}: {client.url}/runs?run={run_id}")
    say = local.without_repeats()
    try:
        while (result := client.call("GET", f"/runs/{run_id}"))["status"] in PENDING:
            if result["progress"]:
                say(result["progress"]["message"])
            if cancel.wait(POLL_SECONDS):
                client.call("POST", f"/runs/{run_id}/cancel")
                cancel.clear()
    except ServiceGone as error:
        raise RunError(f"{error} Run {run_id} is stored; start the service again to see what became of it.") from None
    del result["progress"]
    return result


def _execute_here(home: Home, config: Config, run: Run, job: Job, cancel: threading.Event) -> Outcome:
    say = local.without_repeats()
    try:
        with local.reserved(config, [job], cancel) as reservations:
            if not reservations:
                return Outcome("cancelled")
            return execute(
                job,
                reservations[0],
                log=home.log(run.run_id),
                cache_dir=home.cache,
                cancel=cancel,
                on_progress=lambda progress: say(progress.message),
            )
    except RunError as error:
        return Outcome("failed", str(error))
