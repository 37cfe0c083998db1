"""The records that runs produce and the database keeps. Standard library only."""

import re
import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

# Sorts a workload's runs into the order of its history: the age of the code, then the run's start, then its id.
Place = tuple[datetime, datetime, str]
Params = dict[str, str | bool | int | float]
Status = Literal["queued", "running", "succeeded", "failed", "cancelled", "lost"]
# Who asked for a run. starter: the service's first start. rerun: the service, to measure a run again.
Origin = Literal["schedule", "starter", "cli", "dashboard", "api", "rerun", "import"]
# What its results are for. Only those of `trend` are points of a series. confirmation: evidence about a doubtful point.
Purpose = Literal["trend", "confirmation", "experiment"]
# Of a comparison. no worse: it cannot be worse by the margin, and may or may not be better.
Verdict = Literal["better", "worse", "same", "no worse", "inconclusive"]
Better = Literal["higher", "lower"]
AlertKind = Literal["regression", "drift", "check", "stale", "improvement"]
AlertState = Literal["suspected", "confirmed", "acknowledged", "accepted", "noise", "dismissed", "recovered"]
Action = Literal["acknowledge", "accept", "noise", "reopen", "note"]

PENDING: tuple[Status, ...] = ("queued", "running")
SCHEDULED: tuple[Origin, ...] = ("schedule", "starter")
UNATTENDED: tuple[Origin, ...] = (*SCHEDULED, "rerun")  # nobody is waiting for these
OPEN: tuple[AlertState, ...] = ("suspected", "confirmed", "acknowledged")
FINAL: tuple[AlertState, ...] = ("accepted", "noise")  # closed by a person
DECIDED: tuple[AlertState, ...] = ("acknowledged", *FINAL)
# The most pressing first. An incident has the state of its most pressing alert.
BY_URGENCY: tuple[AlertState, ...] = ("confirmed", "suspected", *DECIDED, "recovered", "dismissed")
MAIN_BRANCH = "main"
CONCLUSION = "conclusion"  # a kind of detail
RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6,12}")  # an imported run has the longer form
MAX_LABEL = 500


def now() -> datetime:
    return datetime.now(UTC)


def new_id(moment: datetime) -> str:
    """For a run, an experiment or an import."""
    return f"{moment:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


@dataclass(frozen=True)
class Sample:
    """One raw number: a `metric` of one case (an input) in one arm (an alternative that the run compares)."""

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
    """A pass or fail that a run gives itself. A check named after a metric is shown on that metric's trend."""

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
    """A run in the history. `RunRequest` asks for one, `RunSpec` is what gets executed, and `QueueEntry` queues it."""

    run_id: str
    benchmark: str
    suite: str
    origin: Origin
    settings: dict[str, Any]
    queued_at: datetime
    status: Status = "queued"
    labels: dict[str, str] = field(default_factory=dict)
    commit: str | None = None
    branch: str = MAIN_BRANCH
    started_at: datetime | None = None
    finished_at: datetime | None = None
    worker: str | None = None  # that took it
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
    purpose: Purpose = "trend"
    experiment_id: str | None = None
    committed_at: datetime | None = None  # the age of its code, if it knows that
    ordered_at: datetime | None = None  # derived when it is stored; see storage/order.py

    @property
    def place(self) -> Place:
        started_at = self.started_at or self.queued_at
        return self.ordered_at or started_at, started_at, self.run_id

    @property
    def line(self) -> tuple[str, str]:
        """The benchmark, and the kind of hardware that it asked for. Runs with the same line follow one another."""
        return self.benchmark, self.needs.get("hardware", "")


@dataclass(frozen=True)
class QueueEntry:
    """How a queued or running run is to be started."""

    run_id: str
    follows: str | None = None  # the run whose worker and hardware it keeps
    prepare: bool = True  # false: its environment is as the run before left it
    cancelled: bool = False  # it is being stopped
    keep_server: bool = False  # the server that it launches stays up for its experiment's next run


@dataclass(frozen=True)
class SavedSchedule:
    """A scheduled benchmark that is kept in the database, not in the config. `schedule` is a cron line."""

    name: str
    suite: str
    schedule: str  # a cron line, in the config's time zone
    settings: dict[str, Any] = field(default_factory=dict)
    needs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Experiment:
    experiment_id: str
    kind: str
    benchmark: str
    origin: Origin
    queued_at: datetime
    plan: dict[str, Any]  # what its strategy needs, with no secrets
    # The fields of each `RunRequest` that it interleaves. Every run reserves the devices of all of them.
    variants: list[dict[str, Any]] = field(default_factory=list)
    config_fingerprint: str = ""  # of the variants' servers and environments, which must not change on the way
    in_foreground: bool = False  # a command executes it, and not the queue
    status: Status = "running"
    finished_at: datetime | None = None
    verdict: str | None = None
    finding: dict[str, Any] | None = None
    error: str | None = None
    alert_ids: list[str] = field(default_factory=list)  # those that it is to confirm or explain

    @property
    def needs_every_variant(self) -> bool:
        """Otherwise a variant that its machine cannot take fails alone, and the rest go on."""
        return self.kind != "choice"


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
    ordered_at: datetime | None = None  # the age of its code, where that is known

    @property
    def place(self) -> Place:
        return self.ordered_at or self.started_at, self.started_at, self.run_id


@dataclass(frozen=True)
class Commit:
    """A commit; or a release, whose `hash` is its name."""

    hash: str
    subject: str = ""
    author: str = ""
    url: str = ""  # of its diff

    @property
    def short(self) -> str:
        return self.hash[:12] if re.fullmatch("[0-9a-f]{40,64}", self.hash) else self.hash

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Commit":
        """An imported file may have put anything there."""
        commit, subject, author, url = (str(fields.get(name) or "") for name in ("hash", "subject", "author", "url"))
        return cls(commit, subject, author, url if url.startswith(("http://", "https://")) else "")

    def in_words(self) -> str:
        return " ".join(filter(None, (self.short, self.subject, self.author and f"({self.author})")))


@dataclass(frozen=True)
class Alert:
    """A lasting change in one series, a failed check, or a schedule without results. One of kind `improvement` notifies
    nobody. One of kind `stale` has no series and no run.
    """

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
    value_after: float | None = None  # after a partial recovery, today's level
    change_low: float | None = None  # the 95% interval of value_after - value_before
    change_high: float | None = None
    differences: dict[str, list[Any]] | None = None  # each fact's value before and after. None: nothing came before.
    note: str | None = None
    triaged_at: datetime | None = None
    notice_id: str | None = None  # of the notice that told of it
    incident_id: str = ""
    value_now: float | None = None  # today's level, with whatever later changes have added. None once it has ended.
    ended_at: datetime | None = None  # the start of the first run in which it was over
    decided_run_id: str | None = None  # while a decision stands: the last run that it knew of
    decided_limit: float | None = None  # and the size, without its sign, beyond which the change is news again
    commits: list[dict[str, str]] | None = None  # the fields of each Commit that came with it; the newest 100
    commit_count: int | None = None
    raised_at: datetime | None = None  # the start of the run that raised or confirmed it. None for old history.
    # The rest is what experiments have found out.
    reproduced: bool | None = None  # whether its commits, measured in turns, differ as its runs did
    culprit: dict[str, str] | None = None  # the fields of a Commit
    cause: str | None = None  # in words
    is_cause_news: bool | None = None  # nobody has been told of it yet

    @property
    def commit_range(self) -> tuple[str, str] | None:
        """The last good commit and the first bad one, if they differ."""
        good, bad = (self.differences or {}).get("commit", (None, None))
        return (str(good), str(bad)) if good and bad else None

    @property
    def change_pct(self) -> float | None:
        if not self.value_before or self.value_after is None:
            return None
        return 100 * (self.value_after - self.value_before) / abs(self.value_before)


@dataclass(frozen=True)
class Decision:
    """One entry in an incident's history."""

    incident_id: str
    decided_at: datetime
    action: Action
    note: str | None = None
    origin: str | None = None  # dashboard, api, cli or detection. None: it is from before there was a history.


@dataclass(frozen=True)
class Incident:
    """One change, with the alerts of all the series that show it. It is sent, decided and shown as a whole."""

    incident_id: str
    benchmark: str
    state: AlertState
    run_id: str | None  # the first run that shows it
    started_at: datetime
    ended_at: datetime | None  # when the last of its alerts was over
    change_pct: float | None  # of its first alert
    alerts: list[Alert]  # the most pressing first, then the largest
    decisions: list[Decision]  # oldest first
    revision: int  # how many those are. A decision that names an older revision is refused.
    culprit: Commit | None = None
    cause: str | None = None  # what experiments have found out, in words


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
    diff_url: str | None = None  # of the commit that it names. Addresses in the body are sent as text, not as links.


@dataclass(frozen=True)
class ImportedFile:
    """Where an import's content came from, and how to store it."""

    import_id: str
    file: str
    format: str
    checksum: str
    dry_run: bool = False
    new_series: bool = False  # go on if a known benchmark's new results join none of its series


@dataclass(frozen=True)
class Merged:
    """What the import of one file added."""

    runs: int  # these three are new
    results: int
    series: int
    known_results: int
    joined_series: int  # that were there, and got new results
    started: list[dict[str, Any]]  # these two name the first few series by `benchmark`, `metric` and `params`
    joined: list[dict[str, Any]]
    earlier_import: str | None  # of the same bytes
    misread_by: list[str]  # imports that have some of its runs on other series
    shifted_runs: int  # that are stored already at another time, as read in another zone
    turned: list[str]  # stored metrics whose better direction it has reversed
    decisions: int  # these two came with an export, for alerts and runs that were here already
    exclusions: int
    kept_exclusions: int  # of runs that the export counts
    # By known benchmark whose new results join none of its series: what differs from its nearest setup.
    apart: dict[str, list[str]]
