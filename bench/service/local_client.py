"""The Client that works on a data directory's open database. Each operation is implemented here, and nowhere else."""

import shutil
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Concatenate, ParamSpec, TypeVar
from zoneinfo import ZoneInfo

import bench
from bench.config import uploads
from bench.config.benchmarks import Benchmark
from bench.config.cron import Cron
from bench.config.data_dir import Home
from bench.config.load import Config
from bench.experiments.compare.finding import Comparison
from bench.experiments.compare.request import Metrics, metric_words
from bench.history import imports, retention
from bench.history.record import record
from bench.history.report_request import ReportRequest
from bench.history.sql_output import answer_query
from bench.runner import logs
from bench.runner.outcome import Outcome
from bench.scheduling import saved
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import expand, with_settings
from bench.service import reading, records
from bench.service.catalogue import catalogue
from bench.service.client import PAGE, Client, ExperimentRequest
from bench.service.reading import record_from
from bench.service.records import ExperimentRecord, RunRecord
from bench.spec.errors import InputError, RunError, existing
from bench.spec.events import Progress
from bench.spec.quantities import DEFAULT_MARGIN, parse_days
from storage.database import Database
from storage.queries import alerts, browsing, experiments, incidents, queue, runs, schedules
from storage.records import (
    PENDING,
    RUN_ID,
    Alert,
    Experiment,
    ImportedFile,
    Incident,
    Merged,
    Origin,
    Run,
    SavedSchedule,
    now,
)
from storage.sandbox import Answer, Poll
from storage.transfer import imported

if TYPE_CHECKING:
    from bench.service.service import Service

P = ParamSpec("P")
T = TypeVar("T")
Render = Callable[[Database, Config, ReportRequest], str]  # draws a report as HTML

MAX_PAGE = 1000
MAX_WORDS = 8  # of a search
JUDGING_SECONDS = 2.0  # of one call, so that others get to the database between two


@dataclass(frozen=True)
class LocalClient(Client):
    """What needs scipy is imported where it is used, since that takes longer than most commands do."""

    home: Home
    _db: Database
    config: Callable[[], Config]
    _render: Render
    _running_service: "Service | None" = None
    origin: Origin = "cli"  # of what it starts

    @classmethod
    def within(cls, service: "Service", render: Render, origin: Origin) -> "LocalClient":
        """For the pages and the API, which are in the service's process."""
        return cls(service.home, service.db, lambda: service.config, render, service, origin)

    @property
    def _service(self) -> "Service":
        if not self._running_service:
            raise RunError(
                "No service is running here, so there is no queue and there are no workers. Start one with "
                "`inferwatch serve`, or name one with --service."
            )
        return self._running_service

    @property
    def address(self) -> str:
        return self._running_service.url if self._running_service else str(self.home.path)

    @property
    def zone(self) -> ZoneInfo:
        return self.config().zone

    def check_health(self) -> None:
        if problems := self._service.problems():
            raise RunError(" ".join(problems))

    def status(self) -> records.ServiceStatus:
        pending = [run.run_id for run in queue.pending(self._db)]
        return records.ServiceStatus(bench.__version__, pending, self._service.config_error, self._service.problems())

    def benchmarks(self) -> records.Catalogue:
        return catalogue(self.config())

    def workers(self) -> list[records.WorkerInfo]:
        running = [run for run in queue.pending(self._db) if run.status == "running"]
        return [
            record_from(
                records.WorkerInfo,
                each,
                gpus=[vars(gpu) for gpu in each.gpus],
                running=[run.run_id for run in running if run.worker == each.name],
            )
            for each in self._service.roster.workers()
        ]

    def forget_worker(self, name: str) -> None:
        self._service.roster.forget(name)

    def pause(self, benchmark: str, paused: bool = True) -> None:
        self._service.scheduler.pause(benchmark, paused)

    def saved_schedules(self) -> list[SavedSchedule]:
        return schedules.saved(self._db)

    def save_schedule(self, schedule: SavedSchedule) -> SavedSchedule:
        if not (service := self._running_service):
            return saved.save(self._db, self.config(), schedule, None)
        service.refresh_config()
        stored = saved.save(self._db, self.config(), schedule, [each.name for each in service.roster.workers()])
        service.refresh_schedules()
        return stored

    def remove_schedule(self, name: str) -> None:
        saved.remove(self._db, self.config(), name)
        if self._running_service:
            self._running_service.refresh_schedules()

    def request_for(self, target: str, settings: Mapping[str, Any]) -> RunRequest:
        return with_settings(expand(target, self.config()), None, settings)

    def enqueue(self, request: RunRequest) -> list[str]:
        self._service.refresh_config()  # the caller may just have declared what it asks for
        return self._service.queue.submit(request, self.origin)

    def get_run(self, run_id: str) -> RunRecord:
        """A stored run counts as running until it is judged, so that whoever has waited for it finds its alerts."""
        found, service = reading.run_record(self._db, run_id), self._running_service
        if service and found.status in PENDING:
            return replace(found, progress=service.active.progress.get(run_id))
        if service and found.status == "succeeded" and run_id in service.active:
            return replace(found, status="running", progress=Progress("Looking for changes"))
        return found

    def runs(
        self,
        *,
        benchmark: str = "",
        suite: str = "",
        status: str = "",
        search: str = "",
        limit: int = PAGE,
        offset: int = 0,
    ) -> list[records.RunSummary]:
        _check_page(limit, offset)
        words = search.split()[:MAX_WORDS]
        found = browsing.search(
            self._db, words, benchmark=benchmark, suite=suite, status=status, limit=limit, skip=offset
        )
        return [record_from(records.RunSummary, run) for run in found]

    def log(self, run_id: str) -> str:
        return logs.tail(self.home.log(existing(runs.find(self._db, run_id), "run", run_id).run_id))

    def cancel(self, run_id: str) -> RunRecord:
        self._service.cancel(run_id)
        return self.get_run(run_id)

    def exclude(self, run_id: str, reason: str | None) -> RunRecord:
        from bench.regressions.exclusion import exclude

        existing(runs.find(self._db, run_id), "run", run_id)
        exclude(self._db, run_id, reason, self.config())
        return self.get_run(run_id)

    def store_run(self, run: Run, outcome: Outcome) -> RunRecord:
        from bench.regressions import detect

        if not RUN_ID.fullmatch(run.run_id):
            raise InputError(f"{run.run_id!r} is no run id.")
        stored = record(self._db, run, outcome)
        retention.remove_uploads(self._db, self.home, self.config())
        detect.after_run(self._db, self.config(), stored.workload_id)
        return self.get_run(run.run_id)

    def series(self, series_id: str) -> records.SeriesRecord:
        return reading.series_record(self._db, series_id)

    def start_experiment(self, request: ExperimentRequest) -> ExperimentRecord:
        from bench.experiments.abandoned import mark_abandoned, resumed
        from bench.experiments.kinds import KINDS

        self._service.refresh_config()
        if error := self._service.config_error:  # it would measure what the config before that declares
            raise InputError(f"the service cannot load its config, so it starts no experiment. {error}")
        mark_abandoned(self._db, self.home)
        experiment = KINDS[request.kind].plan(request, self._service.experiments.context, self.origin)
        self._service.experiments.start(experiment := resumed(self._db, experiment), now())
        return self.get_experiment(experiment.experiment_id)

    def get_experiment(self, experiment_id: str) -> ExperimentRecord:
        return self._experiment(existing(experiments.find(self._db, experiment_id), "experiment", experiment_id))

    def experiments(self, *, limit: int = PAGE, offset: int = 0) -> list[ExperimentRecord]:
        _check_page(limit, offset)
        return [self._experiment(each) for each in experiments.newest(self._db, limit, offset)]

    def cancel_experiment(self, experiment_id: str) -> ExperimentRecord:
        self._service.experiments.cancel(experiment_id)
        return self.get_experiment(experiment_id)

    def store_experiment(self, experiment: Experiment) -> ExperimentRecord:
        from bench.experiments import ending

        if not RUN_ID.fullmatch(experiment.experiment_id):
            raise InputError(f"{experiment.experiment_id!r} is no experiment id.")
        ending.store(self._db, replace(experiment, in_foreground=True), self.config())
        return self.get_experiment(experiment.experiment_id)

    def compare_runs(self, *run_ids: str, margin: str = DEFAULT_MARGIN, metrics: Metrics = ()) -> Comparison:
        from bench.experiments.compare.historical import compare_stored

        return compare_stored(self._db, run_ids, margin, self.config(), metric_words(metrics))

    def alerts(self) -> list[Alert]:
        return alerts.still_open(self._db)

    def incidents(self) -> list[Incident]:
        return incidents.still_open(self._db)

    def get_incident(self, incident_id: str) -> Incident:
        return existing(incidents.find(self._db, incident_id), "incident", incident_id)

    def decide(self, incident_id: str, action: str, note: str = "", *, revision: int | None = None) -> Incident:
        from bench.regressions.triage import triage

        triage(self._db, incident_id, action, note, self.config(), revision=revision, origin=self.origin)
        return self.get_incident(incident_id)

    def triage(self, alert_id: str, action: str, note: str = "", *, revision: int | None = None) -> Alert:
        existing(alerts.find(self._db, alert_id), "alert", alert_id)
        self.decide(alert_id, action, note, revision=revision)
        return existing(alerts.find(self._db, alert_id), "alert", alert_id)

    def query(self, sql: str, *, poll: Poll | None = None) -> Answer:
        return answer_query(self._db.snapshot(), sql, poll=poll)

    def report(self, request: ReportRequest) -> str:
        return self._render(self._db, self.config(), request)

    def imports(self) -> records.Imports:
        listed = [records.ImportRecord(**each) for each in imported.listed(self._db)]
        return records.Imports(listed, imported.workloads(self._db))

    def add_upload(self, name: str, source: BinaryIO) -> str:
        return str(uploads.store(self.home, name, source))

    def add_import(self, parcel: Path, file: ImportedFile) -> Merged:
        return imports.store(self._db, parcel, file)

    def remove_import(self, import_id: str, *, dry_run: bool = False) -> records.ImportRecord:
        if not (found := [each for each in imported.listed(self._db) if each["import_id"] == import_id]):
            raise InputError(f"there is no import {import_id!r}. `inferwatch import --list` shows them.")
        if not dry_run:
            imported.remove(self._db, import_id)
        return records.ImportRecord(**found[0])

    def judge_imported(self) -> int:
        from bench.regressions import detect

        deadline = time.monotonic() + JUDGING_SECONDS
        while (left := detect.judge_next(self._db, self.config())) and time.monotonic() < deadline:
            pass
        return left

    def backup(self, target: Path) -> None:
        shutil.copyfile(self.snapshot(), target)

    def snapshot(self) -> Path:
        """A copy of the database that other processes may open. A newer one may replace it at any time."""
        return self._db.snapshot()

    def prune(self, keep_days: int, *, dry_run: bool = False) -> records.Pruned:
        days = parse_days("keep_days", keep_days)
        return records.Pruned(**retention.prune(self._db, self.home, self.config(), days, dry_run=dry_run))

    # For the pages alone

    def read(self, reader: Callable[Concatenate[Database, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls a function that reads the database, so that pages never hold the database themselves."""
        return reader(self._db, *args, **kwargs)

    @property
    def write_count(self) -> int:
        """It grows whenever something is stored."""
        return self._db.writes

    @property
    def has_fleet(self) -> bool:
        return self._service.roster.is_fleet

    def config_error_and_problems(self) -> tuple[str | None, list[str]]:
        """That part of `status`, without its query. Every page shows them."""
        return self._service.config_error, self._service.problems()

    def progress(self, run_id: str) -> Progress | None:
        """What `get_run` says of a pending run's progress, without a query."""
        return self._service.active.progress.get(run_id)

    def schedules(self) -> list[tuple[Benchmark, Cron]]:
        """The paused ones too."""
        return self._service.scheduler.schedules

    def send_notices_again(self) -> None:
        from bench.regressions import notices

        notices.send_again(self._db, self.config().notify, now())

    def _experiment(self, experiment: Experiment) -> ExperimentRecord:
        service = self._running_service
        progress = service.experiments.progress(experiment.experiment_id) if service else None
        so_far = service.experiments.finding_so_far(experiment.experiment_id) if service else None
        return reading.experiment_record(self._db, replace(experiment, finding=experiment.finding or so_far), progress)


def _check_page(limit: int, offset: int) -> None:
    if not 1 <= limit <= MAX_PAGE or not 0 <= offset < 2**31:
        raise InputError(f"limit is from 1 to {MAX_PAGE:,}, and offset is 0 or more; got {limit} and {offset}.")
