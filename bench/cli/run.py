import json
import signal
import threading
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from bench.cli.options import open_config, pairs, request_from
from bench.cli.terminal import print_table, tell
from bench.service.client import Client, ServiceGone, access, find_service
from bench.service.config import Config
from bench.service.dispatcher import RETRY_SECONDS
from bench.service.executor import execute
from bench.service.gpus import find_gpus
from bench.service.home import Home
from bench.service.outcome import Outcome
from bench.service.recording import record, report
from bench.service.requests import prepare
from bench.service.slots import Slots
from bench.spec.display import interval, number, point_label
from bench.spec.errors import RunError
from bench.spec.job import Job
from storage.records import PENDING, Run

POLL_SECONDS = 0.5

Report = dict[str, Any]


def main(arguments: Namespace) -> int:
    home = Home.open(arguments.home)
    config = open_config(arguments, home)
    labels = pairs("--label", arguments.label)
    request = request_from(arguments, arguments.target, config)
    request = replace(request, labels=labels, commit=arguments.commit, branch=arguments.branch)
    cancel = threading.Event()
    for interrupt in (signal.SIGINT, signal.SIGTERM):
        signal.signal(interrupt, lambda *_: cancel.set())
    if client := find_service(home):
        result = _follow(client, client.call("POST", "/runs", asdict(request))["run_id"], cancel)
    else:
        run, job = prepare(request, config, "cli")
        result = _store(home, run, _execute_here(home, config, run, job, cancel))
    if arguments.json:
        print(json.dumps(result, indent=2))
    else:
        _print(result)
    if result["status"] != "succeeded":
        tell(f"Run {result['run_id']} {result['status']}" + (f": {result['error']}" if result["error"] else "."))
        return 1
    return 0 if all(check["passed"] for check in result["checks"]) else 1


def _without_repeats() -> Callable[[str], None]:
    last = None

    def say(message: str) -> None:
        nonlocal last
        if message != last:
            tell(last := message)

    return say


def _follow(client: Client, run_id: str, cancel: threading.Event) -> Report:
    tell(f"Queued as {run_id}: {client.url}/runs?run={run_id}")
    say = _without_repeats()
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
    slots, say = Slots(find_gpus(config.gpus), config.servers), _without_repeats()
    try:
        while isinstance(reservation := slots.reserve(job.settings), str):
            say(reservation)
            if cancel.wait(RETRY_SECONDS):
                return Outcome("cancelled")
    except RunError as error:
        return Outcome("failed", str(error))
    try:
        return execute(
            job,
            reservation,
            log=home.log(run.run_id),
            cache_dir=home.cache,
            cancel=cancel,
            on_progress=lambda progress: say(progress.message),
        )
    finally:
        reservation.release()


def _store(home: Home, run: Run, outcome: Outcome) -> Report:
    """A service may have started, or stopped, while the run was under way."""
    while True:
        with access(home) as owner:
            if not isinstance(owner, Client):
                record(owner, run, outcome)
                return report(owner, run.run_id)
            body = {
                "run": asdict(run) | {"queued_at": run.queued_at.isoformat()},
                "outcome": outcome.to_json(),
            }
            try:
                return owner.call("PUT", f"/runs/{run.run_id}", body)
            except ServiceGone:
                continue


def _print(result: Report) -> None:
    if results := result["results"]:
        order = list(dict.fromkeys(each["metric"] for each in results))
        rows = [
            (
                each["metric"],
                point_label(each["params"]),
                number(each["value"]),
                each["unit"],
                interval(each["ci_low"], each["ci_high"]),
                str(each["n"]),
            )
            for each in sorted(results, key=lambda each: order.index(each["metric"]))
        ]
        print_table(("metric", "at", "value", "unit", "95% interval", "n"), rows, numeric=(2, 5))
    for check in result["checks"]:
        print(f"Check {'passed' if check['passed'] else 'FAILED'}: {check['message']}", flush=True)
    for warning in result["warnings"]:
        tell(f"Warning: {warning}")
    if result["status"] == "succeeded":
        tell(f"Stored as run {result['run_id']}.")
