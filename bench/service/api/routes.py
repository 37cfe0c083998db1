"""The API's routes. Each calls the Client. Their docstrings are the text of docs/reference/api.md."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.responses import StreamingResponse

from bench.experiments.compare.finding import Comparison
from bench.experiments.kinds import KINDS, Kind
from bench.history.report_request import ReportRequest
from bench.runner.outcome import Outcome
from bench.scheduling.request import RunRequest
from bench.service import records
from bench.service.api import bodies
from bench.service.api.guard import ROLE_HEADER
from bench.service.api.routing import Json, add_route, chunks_of, new_router
from bench.service.client import PAGE
from bench.service.local_client import LocalClient
from bench.service.records import ExperimentRecord, RunRecord
from bench.spec.errors import InputError, RunError
from storage.records import Alert, Experiment, ImportedFile, Incident, Merged, SavedSchedule
from storage.sandbox import Answer, Poll

_BINARY = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}

router = new_router()
route = partial(add_route, router)


async def _client(request: Request) -> LocalClient:
    client: LocalClient = request.app.state.client
    return replace(client, origin="cli") if request.headers[ROLE_HEADER] == "owner" else client


Caller = Annotated[LocalClient, Depends(_client)]


async def _upload(request: Request, client: Caller) -> AsyncIterator[Path]:
    with tempfile.TemporaryFile(dir=client.home.path) as file:  # it has no name, so a kill leaves nothing behind
        async for chunk in chunks_of(request):
            file.write(chunk)
        file.flush()
        yield Path(f"/dev/fd/{file.fileno()}")


async def _stop_if_abandoned(request: Request) -> Poll:
    loop = asyncio.get_running_loop()

    def poll() -> None:  # in the route's own thread
        if asyncio.run_coroutine_threadsafe(request.is_disconnected(), loop).result():
            raise InputError("the caller has gone.")

    return poll


@route("HEAD", "/health", "viewer", include_in_schema=False)
@route("GET", "/health", "viewer", response_model=bodies.Health, responses={503: {"model": bodies.Health}})
def health(client: Caller) -> Response:
    """Gives its `status`, with 200 or 503."""
    try:
        client.check_health()
    except RunError:  # /api/status names the problems, since anyone may ask here
        return Json(bodies.Health("failing"), 503)
    return Json(bodies.Health("ok"))


@route("GET", "/status", "viewer")
def status(client: Caller) -> records.ServiceStatus:
    """Gives the `version`, the ids of the `pending` runs, any `config_error`, and any `problems`."""
    return client.status()


@route("GET", "/benchmarks", "viewer")
def list_benchmarks(client: Caller) -> records.Catalogue:
    """Gives the `suites`, and the `benchmarks` with their `name`, `suite`, `schedule`, `needs`, `matrix` and `axes`."""
    return client.benchmarks()


@route("GET", "/workers", "viewer")
def list_workers(client: Caller) -> bodies.Workers:
    """Gives the `workers`: `name`, `cpu`, `memory_gb`, `gpus`, `gpu_problems`, `tags`, `kinds` of hardware, `version`,
    `is_local`, `away_since`, and the ids of what each is `running`."""
    return bodies.Workers(client.workers())


@route("DELETE", "/workers/{id}", "operator")
def forget_worker(client: Caller, id: str) -> bodies.Workers:
    """Forgets a worker that is away, so that no run is queued for its hardware. Gives the workers."""
    client.forget_worker(id)
    return bodies.Workers(client.workers())


@route("POST", "/runs", "operator")
def submit_run(client: Caller, body: RunRequest) -> bodies.Queued:
    """Queues a run. Takes `suite` or `benchmark`; optionally `settings`, `labels`, `commit`, `branch`, `worker` and
    `needs`. Gives its `run_id`, and `run_ids`, which are several for `hardware = "each"`."""
    run_ids = client.enqueue(body)
    return bodies.Queued(run_ids[0], run_ids)


@route("GET", "/runs", "viewer")
def list_runs(
    client: Caller,
    benchmark: str = "",
    suite: str = "",
    status: str = "",
    search: str = "",
    limit: int = PAGE,
    offset: int = 0,
) -> bodies.Runs:
    """Gives the `runs`, newest first. The query may have `benchmark`, `suite`, `status`, words to `search` for,
    `limit` (100, at most 1,000) and `offset`."""
    found = client.runs(benchmark=benchmark, suite=suite, status=status, search=search, limit=limit, offset=offset)
    return bodies.Runs(found)


@route("GET", "/runs/{id}", "viewer")
def read_run(client: Caller, id: str) -> RunRecord:
    """Gives what `run --json` prints. The `message` of its `progress` also says why a run waits."""
    return client.get_run(id)


@route("GET", "/runs/{id}/log", "viewer")
def read_log(client: Caller, id: str) -> bodies.Log:
    """Gives the last 64 KB of the run's `log`."""
    return bodies.Log(id, client.log(id))


@route("POST", "/runs/{id}/cancel", "operator")
def cancel_run(client: Caller, id: str) -> RunRecord:
    """Stops the run, or takes it off the queue. Gives the run."""
    return client.cancel(id)


@route("POST", "/runs/{id}/exclusion", "operator")
def exclude_run(client: Caller, id: str, body: bodies.Exclusion) -> RunRecord:
    """Takes the run off the trends for a `reason`, or puts it back if that is null. Gives the run."""
    return client.exclude(id, body.reason)


@route("PUT", "/runs/{id}", "owner")
def store_run(client: Caller, id: str, body: bodies.FinishedRun) -> RunRecord:
    """Stores a run that a command made by itself."""
    try:
        outcome = Outcome.from_json(body.outcome)
    except (KeyError, TypeError, ValueError):
        raise InputError(body.usage) from None
    return client.store_run(replace(body.run, run_id=id), outcome)


@route("GET", "/series/{id}", "viewer")
def read_series(client: Caller, id: str) -> records.SeriesRecord:
    """Gives a series' `metric`, `params`, `unit`, `better` and `points`, oldest code first. Each of a run's results
    has its `series_id`."""
    return client.series(id)


def _add_experiment_route(name: str, kind: Kind) -> None:
    def start(client: Caller, body: Any) -> ExperimentRecord:
        return client.start_experiment(body)

    start.__annotations__["body"] = kind.request
    text = f"{kind.request.__doc__} Gives the experiment."
    route("POST", f"/experiments/{name}", "operator", name=f"start_{name}", description=text)(start)


for _name, _kind in KINDS.items():
    _add_experiment_route(_name, _kind)


@route("GET", "/experiments", "viewer")
def list_experiments(client: Caller, limit: int = PAGE, offset: int = 0) -> bodies.Experiments:
    """Gives the `experiments`, newest first. The query may have `limit` and `offset`."""
    return bodies.Experiments(client.experiments(limit=limit, offset=offset))


@route("GET", "/experiments/{id}", "viewer")
def read_experiment(client: Caller, id: str) -> ExperimentRecord:
    """Gives its `status`, `progress` and `run_ids`; and once it has ended, its `verdict`, `finding` and `error`."""
    return client.get_experiment(id)


@route("POST", "/experiments/{id}/cancel", "operator")
def cancel_experiment(client: Caller, id: str) -> ExperimentRecord:
    """Ends the experiment, and cancels its run. Gives the experiment."""
    return client.cancel_experiment(id)


@route("PUT", "/experiments/{id}", "owner")
def store_experiment(client: Caller, id: str, body: Experiment) -> ExperimentRecord:
    """Stores an experiment that a command runs by itself."""
    return client.store_experiment(replace(body, experiment_id=id))


@route("GET", "/schedules", "viewer")
def list_saved_schedules(client: Caller) -> bodies.SavedSchedules:
    """Gives the saved `schedules`: `name`, `suite`, `schedule`, `settings` and `needs`. The config's are not among
    them."""
    return bodies.SavedSchedules(client.saved_schedules())


@route("PUT", "/schedules/{id}", "operator")
def save_schedule(client: Caller, id: str, body: bodies.NewSchedule) -> SavedSchedule:
    """Saves a schedule under that name, or replaces a saved one. Takes a `suite` and a cron line as `schedule`;
    optionally `settings` and `needs`. Gives it as it was saved."""
    return client.save_schedule(SavedSchedule(id, body.suite, body.schedule, body.settings, body.needs))


@route("DELETE", "/schedules/{id}", "operator")
def remove_schedule(client: Caller, id: str) -> bodies.SavedSchedules:
    """Removes a saved schedule, and keeps its runs. Gives the other `schedules`."""
    client.remove_schedule(id)
    return bodies.SavedSchedules(client.saved_schedules())


@route("POST", "/schedules/{id}", "operator")
def pause_schedule(client: Caller, id: str, body: bodies.Pause) -> bodies.Schedule:
    """Takes `paused`, true or false, for the benchmark of that name."""
    client.pause(id, body.paused)
    return bodies.Schedule(id, body.paused)


@route("GET", "/alerts", "viewer")
def list_alerts(client: Caller) -> bodies.Alerts:
    """Gives the open `alerts`."""
    return bodies.Alerts(client.alerts())


@route("POST", "/alerts/{id}", "operator")
def triage_alert(client: Caller, id: str, body: bodies.Decision) -> Alert:
    """Decides about the alert's incident, as `POST /api/incidents/ID` does. Gives the alert."""
    return client.triage(id, body.action, body.note, revision=body.revision)


@route("GET", "/incidents", "viewer")
def list_incidents(client: Caller) -> bodies.Incidents:
    """Gives the open `incidents`, the most pressing first."""
    return bodies.Incidents(client.incidents())


@route("GET", "/incidents/{id}", "viewer")
def get_incident(client: Caller, id: str) -> Incident:
    """Gives the incident with its `alerts`, `decisions` and `revision`. The id of one of its alerts also names it."""
    return client.get_incident(id)


@route("POST", "/incidents/{id}", "operator")
def decide_incident(client: Caller, id: str, body: bodies.Decision) -> Incident:
    """Takes an `action`: `acknowledge`, `accept`, `noise`, `reopen` or `note`; optionally a `note`, and the `revision`
    that you saw. Gives the incident, or 409 if someone has decided since that revision."""
    return client.decide(id, body.action, body.note, revision=body.revision)


@route("POST", "/compare", "viewer")
def compare_runs(client: Caller, body: bodies.StoredRuns) -> Comparison:
    """Takes `runs`: two ids, or one to judge against main; optionally `margin`, and `metrics` as a list of
    `NAME[=MARGIN]`. Gives what `compare --json` prints."""
    return client.compare_runs(*body.runs, margin=body.margin, metrics=body.metrics)


@route("POST", "/report", "viewer")
def make_report(client: Caller, body: ReportRequest) -> bodies.Report:
    """Takes `since` and `until` as days, or two `runs` with `margin` and `metrics`;
    optionally `hourly_price`. Or takes the id of a `choice`. Gives its `html`."""
    return bodies.Report(client.report(body))


@route("POST", "/sql", "viewer")
def query(client: Caller, body: bodies.Query, poll: Annotated[Poll, Depends(_stop_if_abandoned)]) -> Answer:
    """Takes a `query`. Gives `columns`, `types`, `rows`, and whether they were `cut`. Closing the connection stops
    the query."""
    return client.query(body.query, poll=poll)


@route("GET", "/imports", "viewer")
def list_imports(client: Caller) -> records.Imports:
    """Gives the `imports`: `import_id`, `imported_at`, `files`, `first_file`, `runs` and `results`; and their
    `workloads`, which `inferwatch import` continues."""
    return client.imports()


@route("POST", "/uploads", "operator", openapi_extra={"requestBody": _BINARY})
def add_upload(client: Caller, name: str, content: Annotated[Path, Depends(_upload)]) -> bodies.Uploaded:
    """Takes an input file of up to 1 GB as the body, and its `name` in the query. Gives the `path` that a setting such
    as `prompts` may then name."""
    with content.open("rb") as source:
        source.seek(0)  # on macOS, the path shares its position with the file that was written
        return bodies.Uploaded(client.add_upload(name, source))


@route("POST", "/imports", "operator", openapi_extra={"requestBody": _BINARY})
def add_import(
    client: Caller, file: Annotated[ImportedFile, Depends()], parcel: Annotated[Path, Depends(_upload)]
) -> Merged:
    """Takes a Parquet export as the body, and `import_id`, `file`, `format`, `checksum` and optionally `dry_run` and
    `new_series` in the query. Gives the new `runs`, `results` and `series`, and the series that it `joined` and
    `started`. `inferwatch import` turns other files into that."""
    return client.add_import(parcel, file)


@route("POST", "/imports/judge", "operator")
def judge_imported(client: Caller) -> bodies.Judging:
    """Looks for changes in imported setups now, and not when the service is idle. Gives how many are `left`."""
    return bodies.Judging(client.judge_imported())


@route("DELETE", "/imports/{id}", "operator")
def remove_import(client: Caller, id: str, body: bodies.DryRun) -> records.ImportRecord:
    """Takes the import out, unless `dry_run`. Gives what it had added."""
    return client.remove_import(id, dry_run=body.dry_run)


@route("GET", "/backup", "operator", response_class=Response, responses={200: _BINARY})
def backup(client: Caller) -> Response:
    """Gives a consistent copy of the database, as a DuckDB file."""
    file = client.snapshot().open("rb")  # once, since a newer one may take its name meanwhile

    def chunks() -> Iterator[bytes]:
        with file:
            yield from iter(partial(file.read, 1 << 20), b"")

    size = {"Content-Length": str(os.fstat(file.fileno()).st_size)}
    return StreamingResponse(chunks(), headers=size, media_type="application/octet-stream")


@route("POST", "/prune", "operator")
def prune(client: Caller, body: bodies.Pruning) -> records.Pruned:
    """Takes `keep_days`, and optionally `dry_run`. Gives how many `runs`, `samples` and `details` that prunes."""
    return client.prune(body.keep_days, dry_run=body.dry_run)
