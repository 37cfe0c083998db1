"""The bodies of requests, and the replies that wrap a record. Each `usage` is the error for a malformed body."""

from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from bench.service.records import ExperimentRecord, RunSummary, WorkerInfo
from bench.spec.quantities import DEFAULT_MARGIN
from storage.records import Alert, Incident, Run, SavedSchedule


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    usage: ClassVar[str] = ""


class Exclusion(Body):
    usage = 'send {"reason": "…"}, or {"reason": null} to have the run count again.'
    reason: str | None


class Pause(Body):
    usage = 'send {"paused": true}, or false.'
    paused: bool


class NewSchedule(Body):
    suite: str
    schedule: str
    settings: dict[str, Any] = {}
    needs: dict[str, Any] = {}


class Decision(Body):
    usage = 'send {"action": "acknowledge", "note": "…"}, optionally with the incident\'s "revision", a number.'
    action: str
    note: str = ""
    revision: int | None = None


class StoredRuns(Body):
    runs: list[str]
    margin: str = DEFAULT_MARGIN
    metrics: list[str] = []


class Query(Body):
    usage = 'send {"query": "SELECT …"}.'
    query: str


class DryRun(Body):
    dry_run: bool = False


class Pruning(DryRun):
    keep_days: int


class FinishedRun(Body):
    model_config = ConfigDict(strict=False)
    usage = "the run is malformed. Use the service's version of Inferwatch."
    run: Run
    outcome: dict[str, Any]


@dataclass(frozen=True)
class Error:
    error: str


@dataclass(frozen=True)
class Health:
    status: str


@dataclass(frozen=True)
class Uploaded:
    path: str


@dataclass(frozen=True)
class Queued:
    run_id: str
    run_ids: list[str]


@dataclass(frozen=True)
class Runs:
    runs: list[RunSummary]


@dataclass(frozen=True)
class Log:
    run_id: str
    log: str


@dataclass(frozen=True)
class Experiments:
    experiments: list[ExperimentRecord]


@dataclass(frozen=True)
class Workers:
    workers: list[WorkerInfo]


@dataclass(frozen=True)
class Schedule:
    benchmark: str
    paused: bool


@dataclass(frozen=True)
class SavedSchedules:
    schedules: list[SavedSchedule]


@dataclass(frozen=True)
class Alerts:
    alerts: list[Alert]


@dataclass(frozen=True)
class Incidents:
    incidents: list[Incident]


@dataclass(frozen=True)
class Report:
    html: str


@dataclass(frozen=True)
class Judging:
    left: int
