"""The records that runs produce and the database keeps. Standard library only."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

Params = dict[str, str | int | float]
Status = Literal["queued", "running", "succeeded", "failed", "cancelled", "lost"]
# repeat: in place of a disturbed run. confirmation: checks a doubtful one. comparison: an arm of one.
Trigger = Literal["schedule", "starter", "cli", "dashboard", "api", "repeat", "confirmation", "comparison", "import"]
Better = Literal["higher", "lower"]
AlertKind = Literal["regression", "drift", "check", "stale", "improvement"]
AlertState = Literal["suspected", "confirmed", "acknowledged", "accepted", "noise", "dismissed", "recovered"]

PENDING: tuple[Status, ...] = ("queued", "running")
SCHEDULED: tuple[Trigger, ...] = ("schedule", "starter")
RERUNS: tuple[Trigger, ...] = ("repeat", "confirmation")
NO_POINTS: tuple[Trigger, ...] = ("confirmation", "comparison")
OPEN: tuple[AlertState, ...] = ("suspected", "confirmed", "acknowledged")
FINAL: tuple[AlertState, ...] = ("accepted", "noise")  # a person's word stands, whatever comes later
MAIN_BRANCH = "main"
CONCLUSION = "conclusion"  # a kind of detail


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
    n: int | None = 0
    params: Params = field(default_factory=dict)
    cases: dict[str, float] = field(default_factory=dict)  # of a rate: each case's own value, for paired tests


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
    worker: str | None = None  # while it is queued, the one that was asked for; for a re-run, that of the run before
    hardware: str | None = None
    workload_id: str | None = None
    identity: dict[str, Any] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    disturbed: bool = False
    error: str | None = None
    exclusion: str | None = None  # why someone took it off the trends
    needs: dict[str, Any] = field(default_factory=dict)  # what it asks of a worker
    hardware_kind: str | None = None  # what it was given: a GPU model, or a CPU
    attempt: int = 1
    retried_as: str | None = None  # the run that took its place when it was lost
    source: str | None = None  # the name of the other tool's file
    units: dict[str, list[Any]] = field(default_factory=dict)  # in that file: each metric's unit, and what is better
    pruned: bool = False
    import_id: str | None = None  # also of a run of Inferwatch's own that came in an export

    @property
    def line(self) -> tuple[str, str]:
        """A benchmark that runs on several kinds of hardware has a line of runs for each."""
        return self.benchmark, self.needs.get("hardware", "")


@dataclass(frozen=True)
class Point:
    """A result, as one of a series."""

    run_id: str
    started_at: datetime
    value: float
    ci_low: float | None
    ci_high: float | None
    n: int | None
    disturbed: bool
    is_confirmation: bool = False  # then it is evidence about a point, and not one itself


@dataclass(frozen=True)
class Alert:
    """One of kind `improvement` is shown, and alerts nobody. One of kind `stale` has no series and no run."""

    alert_id: str
    kind: AlertKind
    state: AlertState
    benchmark: str
    started_at: datetime
    message: str
    series_id: str | None = None
    metric: str | None = None
    run_id: str | None = None  # the first run that shows it
    value_before: float | None = None
    value_after: float | None = None
    change_low: float | None = None  # the 95% interval of value_after - value_before
    change_high: float | None = None
    differences: dict[str, list[Any]] | None = None  # each fact's value before and after. None: nothing came before.
    note: str | None = None
    triaged_at: datetime | None = None
    notice_id: str | None = None  # of the notice that told of it

    @property
    def group(self) -> str:
        """The alerts of one run are one piece of news."""
        return self.run_id or self.alert_id


@dataclass(frozen=True)
class Delivery:
    """A notice on its way to one target."""

    notice_id: str
    target_id: str
    target: str  # in words, without its secrets
    title: str
    body: str
    page: str  # the dashboard's page that it links to
    created_at: datetime
    next_try_at: datetime | None  # None once it is delivered or given up
    attempts: int = 0
    delivered_at: datetime | None = None
    error: str | None = None
