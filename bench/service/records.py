"""What a Client returns. As JSON, these are also the API's replies and what commands print with `--json`."""

import dataclasses
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from bench.spec.events import Progress
from storage.records import Better, Check, Origin, Params, Point, Status


def to_json(value: Any) -> Any:
    """Turns a record into plain lists and dicts, with its times as ISO text."""
    if dataclasses.is_dataclass(value):
        return {each.name: to_json(getattr(value, each.name)) for each in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    return value.isoformat() if isinstance(value, datetime) else value


@dataclass(frozen=True)
class RunResult:
    """One metric at one point of a run's parameters, with its 95% interval. Unknown is None."""

    metric: str
    value: float | None
    ci_low: float | None
    ci_high: float | None
    n: int | None
    params: Params
    unit: str
    series_id: str


@dataclass(frozen=True)
class RunRecord:
    """A run with its results: what `run --json` prints."""

    run_id: str
    benchmark: str
    suite: str
    status: Status
    error: str | None
    exclusion: str | None
    worker: str | None
    hardware: str | None
    attempt: int
    retried_as: str | None
    experiment_id: str | None
    conclusions: list[str]
    warnings: list[str]
    checks: list[Check]
    results: list[RunResult]
    progress: Progress | None = None  # while it is queued or running. Its message also says why it waits.


@dataclass(frozen=True)
class RunSummary:
    """A run in a list."""

    run_id: str
    benchmark: str
    suite: str
    status: Status
    error: str | None
    queued_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    worker: str | None
    hardware: str | None
    commit: str | None
    branch: str
    settings: dict[str, Any]
    labels: dict[str, Any]
    disturbed: bool
    exclusion: str | None
    experiment_id: str | None


@dataclass(frozen=True)
class SeriesRecord:
    """One metric of one workload over time."""

    series_id: str
    workload_id: str
    metric: str
    params: Params
    unit: str
    better: Better | None
    points: list[Point]  # in the history's order. Those of disturbed runs are marked.


@dataclass(frozen=True)
class ExperimentRecord:
    """A comparison, a confirmation, a bisection or a choice, with its status and its finding."""

    experiment_id: str
    kind: str
    benchmark: str
    origin: Origin
    status: Status
    queued_at: datetime
    finished_at: datetime | None
    verdict: str | None
    finding: dict[str, Any] | None  # what its command prints with --json. A bisection has one while it runs.
    error: str | None
    run_ids: list[str]
    progress: str | None = None


@dataclass(frozen=True)
class ServiceStatus:
    version: str
    pending: list[str]  # the ids of the runs that are queued or running
    config_error: str | None
    problems: list[str]


@dataclass(frozen=True)
class BenchmarkInfo:
    name: str
    suite: str
    schedule: str | None
    needs: dict[str, Any]
    matrix: str  # the name of the matrix that it is a cell of
    axes: list[str]


@dataclass(frozen=True)
class Catalogue:
    """All that can be run by name."""

    suites: list[str]
    benchmarks: list[BenchmarkInfo]

    def cells(self, matrix: str) -> list[BenchmarkInfo]:
        return [each for each in self.benchmarks if matrix and each.matrix == matrix]


@dataclass(frozen=True)
class WorkerInfo:
    name: str
    cpu: str
    memory_gb: float
    gpus: list[dict[str, Any]]
    gpu_problems: list[str]
    devices: list[str]  # the CPU, the GPUs and their problems, in words
    tags: list[str]
    kinds: list[str]  # of hardware
    version: str
    methods: dict[str, list[int]]
    is_local: bool
    away_since: datetime | None
    running: list[str]  # run ids


@dataclass(frozen=True)
class ImportRecord:
    import_id: str
    imported_at: datetime
    files: int
    first_file: str
    runs: int
    results: int


@dataclass(frozen=True)
class Imports:
    imports: list[ImportRecord]
    workloads: list[dict[str, Any]] = field(default_factory=list)  # which the next import may continue


@dataclass(frozen=True)
class Pruned:
    runs: int
    samples: int
    details: int
