"""The records that runs produce and the database keeps. Standard library only."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

Params = dict[str, str | int | float]
Status = Literal["queued", "running", "succeeded", "failed", "cancelled", "lost"]
Trigger = Literal["schedule", "starter", "cli", "dashboard", "api"]
Better = Literal["higher", "lower"]
AlertState = Literal["suspected", "confirmed", "dismissed", "recovered"]

PENDING: tuple[Status, ...] = ("queued", "running")
OPEN: tuple[AlertState, ...] = ("suspected", "confirmed")
MAIN_BRANCH = "main"


def now() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True)
class Sample:
    """One raw number."""

    case_id: str
    arm: str
    metric: str
    value: float
    params: Params = field(default_factory=dict)


@dataclass(frozen=True)
class Detail:
    """One JSON record about a case."""

    case_id: str
    arm: str
    kind: str
    data: dict[str, Any]
    params: Params = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    """One metric at one point of a run's parameters, with its 95% interval. Unknown is None."""

    metric: str
    value: float | None
    ci_low: float | None = None
    ci_high: float | None = None
    n: int = 0
    params: Params = field(default_factory=dict)


@dataclass(frozen=True)
class Check:
    """A pass or fail that a run gives itself. One named after a metric shows on that metric's trend."""

    name: str
    passed: bool
    message: str
    params: Params = field(default_factory=dict)


@dataclass(frozen=True)
class Series:
    """The results that may be compared over time."""

    series_id: str
    workload_id: str
    metric: str
    params: Params
    unit: str
    better: Better | None


@dataclass(frozen=True)
class Run:
    run_id: str
    benchmark: str
    suite: str
    trigger: Trigger
    settings: dict[str, Any]
    queued_at: datetime
    status: Status = "queued"
    labels: dict[str, str] = field(default_factory=dict)
    commit: str | None = None
    branch: str = MAIN_BRANCH
    started_at: datetime | None = None
    finished_at: datetime | None = None
    worker: str | None = None
    hardware: str | None = None
    workload_id: str | None = None
    identity: dict[str, Any] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    disturbed: bool = False
    error: str | None = None


@dataclass(frozen=True)
class Point:
    """A result, as one of a series."""

    run_id: str
    started_at: datetime
    value: float
    ci_low: float | None
    ci_high: float | None
    n: int
    disturbed: bool


@dataclass(frozen=True)
class Alert:
    alert_id: str
    series_id: str
    metric: str
    kind: Literal["regression", "check"]
    state: AlertState
    run_id: str  # the first run that shows it
    value_before: float | None
    value_after: float | None
    message: str
