"""What a trend is drawn from: a series' points in a range of time, with its changes, failures and upgrades."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import accumulate, groupby, pairwise
from statistics import median
from typing import NamedTuple

from bench.history import pins
from bench.regressions.judge import counts
from bench.spec.series import differences
from bench.spec.suite import Metric
from dashboard.data.shared import shared
from dashboard.formatting import words
from storage.database import Database
from storage.queries import alerts, browsing, history, runs
from storage.records import Alert, Point, Run, Series

MAX_POINTS = 400  # of a line, about
MAX_FAILURES = 1_000
MAX_WORKLOADS = 7  # in an overlay: as many as there are colours
MIN_FOR_BAND = 5
BASELINE_RUNS = 5
_SOFTWARE = (
    "torch",
    "transformers",
    "python",
    "cuda",
    "driver",
    "server_build",
    "commit",
    "model_revision",
    "model_weights",
    "model_bytes",
    "launch",
)

Range = tuple[datetime | None, datetime | None]
ALWAYS: Range = (None, None)

_points_of = shared(browsing.points_of)
_workloads_by_age = shared(browsing.workloads_by_age)


class Failure(NamedTuple):
    run_id: str
    started_at: datetime
    error: str


class Excluded(NamedTuple):
    point: Point
    reason: str


class Mark(NamedTuple):
    """Something other than the results that changed at a moment."""

    moment: datetime
    name: str
    text: str


class Band(NamedTuple):
    first: datetime
    last: datetime
    low: float
    high: float


@dataclass(frozen=True)
class Line:
    label: str
    engine: str
    points: Sequence[Point]
    alerts: Sequence[Alert] = ()
    doubted: Sequence[Alert] = ()  # the improvements whose outputs changed too
    failures: Sequence[Failure] = ()
    baseline: float | None = None
    moments: Mapping[str, datetime] = field(default_factory=dict)  # by run, if it is drawn by its commits' dates
    excluded: Sequence[Excluded] = ()
    style: tuple[int, int] = (0, 0)  # which colour, and which pattern of dashes

    def moment(self, of: Point | Alert) -> datetime:
        """Where that is drawn."""
        return self.moments.get(str(of.run_id), of.started_at)


@dataclass(frozen=True)
class Overlay:
    """Workloads that are drawn together."""

    workloads: dict[str, Run]  # each one's last run
    series: list[Series]
    marks: list[Mark]
    colours: dict[str, int]  # by workload
    left_out: list[str]  # the workloads beyond those that can be drawn


def load_line(db: Database, run: Run, series_id: str, label: str, within: Range = ALWAYS) -> Line:
    """`run` is any run of the series' workload."""
    return replace(load_lines(db, {series_id: run}, within)[series_id], label=label)


def load_lines(db: Database, wanted: Mapping[str, Run], within: Range = ALWAYS) -> dict[str, Line]:
    """The line of each series, given any run of its workload. The results are read once for all of them.

    A line has the failures from its first point until its successor.
    """
    measured, changes = _points_of(db, list(wanted)), alerts.of_series(db, *wanted)
    gains = [each for each in changes if each.kind == "improvement"]
    changed_outputs = pins.changed_outputs(db, browsing.runs_by_id(db, {str(each.run_id) for each in gains}))
    distinct = {run.run_id: run for run in wanted.values()}
    spans = {key: browsing.scheduled_spans(db, run.benchmark) for key, run in distinct.items()}
    failures = {key: browsing.failures(db, run, MAX_FAILURES)[::-1] for key, run in distinct.items()}
    lines = {}
    for series_id, run in wanted.items():
        points = [point for point, reason in measured[series_id] if reason is None]
        starts = sorted(point.started_at for point in points)
        later = (span.first for span in spans[run.run_id] if span.hardware == run.hardware)
        own = starts[0] if starts else run.queued_at, min((t for t in later if starts and t > starts[-1]), default=None)
        lines[series_id] = Line(
            run.benchmark,
            words.engine(run),
            [point for point in points if _is_in(point.started_at, within)],
            [each for each in changes if each.series_id == series_id],
            [each for each in gains if each.run_id in changed_outputs],
            [Failure(*each) for each in failures[run.run_id] if _is_in(each[1], own) and _is_in(each[1], within)],
            moments=by_commit_date(points),
            excluded=[Excluded(p, why) for p, why in measured[series_id] if why and _is_in(p.started_at, within)],
        )
    return lines


def converted(line: Line, factor: float) -> Line:
    """The line in another unit."""

    def scaled(point: Point) -> Point:
        low, high = (None if each is None else factor * each for each in (point.ci_low, point.ci_high))
        return replace(point, value=factor * point.value, ci_low=low, ci_high=high)

    excluded = [Excluded(scaled(point), reason) for point, reason in line.excluded]
    return line if factor == 1 else replace(line, points=[*map(scaled, line.points)], excluded=excluded)


def by_commit_date(points: Sequence[Point]) -> dict[str, datetime]:
    """Where to draw each run, or nothing if the runs were measured in the history's order.

    A commit's first run is at the commit's date. Its later runs keep their distance from that, up to the next commit.
    Runs that would cover one another are moved a little apart.
    """
    if all(before.started_at <= after.started_at for before, after in pairwise(points)):
        return {}
    wanted = list[datetime]()
    for date, group in groupby(points, lambda point: point.place[0]):
        starts = [point.started_at for point in group]
        wanted += (date + (start - starts[0]) for start in starts)
    gap = max((wanted[-1] - wanted[0]) / (10 * len(points)), timedelta(seconds=1))
    moments = accumulate(reversed(wanted), lambda following, own: min(own, following - gap))
    return dict(zip((point.run_id for point in reversed(points)), moments, strict=True))


def _is_in(moment: datetime, within: Range) -> bool:
    return (not within[0] or moment >= within[0]) and (not within[1] or moment < within[1])


def load_overlay(db: Database, picked: Sequence[str], latest: Mapping[str, Run]) -> Overlay:
    """`latest` has the last run of every workload. Those before and after a picked one on its schedule are added."""
    lineages = [lineage(db, latest[each]) for each in picked[:MAX_WORKLOADS]]
    wanted = list(dict.fromkeys([*picked, *(each for chain, _ in lineages for each in chain if each in latest)]))
    workloads = {each: latest[each] for each in wanted[:MAX_WORKLOADS]}
    series = [one for each in workloads for one in history.series_of_workload(db, each)]
    marks = {mark for each in workloads for mark in upgrades(db, each)} | {mark for _, own in lineages for mark in own}
    return Overlay(
        workloads,
        series,
        sorted(marks),
        colours(list(workloads), _workloads_by_age(db)),
        wanted[MAX_WORKLOADS:],
    )


def colours(drawn: Sequence[str], by_age: Sequence[str]) -> dict[str, int]:
    """Each workload has a colour of its own, whatever is drawn with it. Of two with the same, the second gives way."""
    own = {workload: by_age.index(workload) % MAX_WORKLOADS if workload in by_age else 0 for workload in drawn}
    spare = (colour for colour in range(MAX_WORKLOADS) if colour not in own.values())
    found: dict[str, int] = {}
    for workload, colour in own.items():
        found[workload] = next(spare) if colour in found.values() else colour
    return found


def title(db: Database, alert: Alert, metric: Metric) -> str:
    """The title of an alert's chart."""
    series = history.find_series(db, str(alert.series_id))
    return ", ".join(filter(None, (metric.label, words.point(series.params) if series else "")))


def counted(line: Line, metric: Metric) -> list[Point]:
    """The points that detection uses: neither confirmations nor disturbed timings."""
    return [point for point in line.points if counts(point, metric) and not point.is_confirmation]


def baseline(points: Sequence[Point], metric: Metric) -> float | None:
    """The points' median, or None if a change from it has no percentage."""
    found = median(point.value for point in points) if points else None
    return found if found or metric.is_share else None


def stretches(line: Line) -> dict[str, int]:
    """For each point, how many failures precede it. The line breaks where that changes."""
    times = [each.started_at for each in line.failures]
    return {point.run_id: bisect_right(times, line.moment(point)) for point in line.points}


def thinned(line: Line, metric: Metric) -> list[Point]:
    """Keeps the first, last, lowest and highest point of each short stretch, so that no step or spike is lost."""
    points = line.points
    if len(points) <= MAX_POINTS:
        return list(points)
    times, size = [line.moment(point) for point in points], -(-4 * len(points) // MAX_POINTS)
    moments = [line.moment(each) for each in line.alerts] + [each.started_at for each in line.failures]
    edges = (bisect_left(times, moment) for moment in moments)
    kept = {index for edge in edges for index in (edge - 1, edge) if 0 <= index < len(points)}
    for start in range(0, len(points), size):
        part = range(start, min(start + size, len(points)))
        # Twice, or a disturbed run's spike would stand in for a real one.
        for chosen in (
            part,
            [index for index in part if counts(points[index], metric) and not points[index].is_confirmation],
        ):
            ranked = sorted(chosen, key=lambda index: points[index].value)
            kept.update(ranked[:1], ranked[-1:], chosen[:1], chosen[-1:])
    return [points[index] for index in sorted(kept)]


def usual_range(values: Sequence[float]) -> tuple[float, float] | None:
    """The median ± 2 standard deviations, estimated from the median deviation. None for too few values."""
    if len(values) < MIN_FOR_BAND:
        return None
    centre = median(values)
    spread = 2 * 1.4826 * median(abs(value - centre) for value in values)
    return centre - spread, centre + spread


def bands(line: Line, metric: Metric) -> list[Band]:
    """The usual range of each stretch between changes."""
    changes = [each for each in line.alerts if each.kind != "check" and each.state not in ("dismissed", "noise")]
    ends = {each.ended_at for each in changes}
    recoveries = [line.moment(point) for point in line.points if point.started_at in ends]
    steps = sorted([*map(line.moment, changes), *recoveries])
    found = []
    for _, group in groupby(counted(line, metric), lambda point: bisect_right(steps, line.moment(point))):
        points = list(group)
        if (usual := usual_range([point.value for point in points])) and usual[0] < usual[1]:
            found.append(Band(line.moment(points[0]), line.moment(points[-1]), *usual))
    return found


@shared
def upgrades(db: Database, workload_id: str) -> list[Mark]:
    """Marks each change of software. A fact that changes before most runs, such as a nightly commit, is left out."""
    pairs = list(pairwise(browsing.facts_over_time(db, workload_id, _SOFTWARE)))
    steps = [(moment, old, new, differences(old, new)) for (_, old), (moment, new) in pairs]
    often = Counter(name for *_, names in steps for name in names)
    marks = []
    for moment, old, new, names in steps:
        if rare := [name for name in names if often[name] <= max(5, len(pairs) / 2)]:
            text = "; ".join(f"{words.name(n)} {words.from_to(old[n], new[n])}" for n in rare)
            marks.append(Mark(moment, words.name(rare[0]) + (" +" if len(rare) > 1 else ""), text))
    return marks


def lineage(db: Database, run: Run) -> tuple[list[str], list[Mark]]:
    """The workloads that its schedule measured one after another on that hardware, and why each followed."""
    spans = browsing.scheduled_spans(db, run.benchmark)
    own = next((span for span in spans if span.workload_id == run.workload_id), None)
    # Those that overlap it in time on other hardware ran beside it.
    chain = [s for s in spans if own and (s.hardware == own.hardware or s.last < own.first or s.first > own.last)]
    place = chain.index(own) if own else 0
    chain, marks = chain[max(0, place - 2) : place + 3], []
    for before, after in pairwise(chain):
        old, new = (runs.last_of_workload(db, span.workload_id) for span in (before, after))
        if old and new:
            marks.append(Mark(after.first, "new series", f"A new series, with {words.how_it_differs(old, new)}"))
    return [span.workload_id for span in chain], marks
