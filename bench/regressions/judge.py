"""Hands each series of a workload to the judge that its metric declares."""

import math
import platform
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from bench.analysis.changes import MIN_CHANGE
from bench.analysis.distances import Distance
from bench.analysis.failures import count_of, with_counting_error
from bench.analysis.machines import Machines, Span, factors, judge_in_turns
from bench.analysis.outputs import judge_invariant, judge_magnitude, judge_rate
from bench.analysis.shifts import WINDOW, Observation, Shift
from bench.analysis.timings import Rule
from bench.config.load import Config
from bench.spec.registry import find_metric, metric_of
from bench.spec.suite import Metric
from storage.database import Database
from storage.queries import history, machines, runs
from storage.queries.history import PointRun
from storage.records import FINAL, Alert, Point, Run, Series

MAX_POINTS = 5_000  # of a series. Alerts on older ones stay as they are.

KnownMachines = tuple[dict[str, str | None], dict[str, Span]]


@dataclass(frozen=True)
class JudgedSeries:
    series: Series
    metric: Metric
    points: list[PointRun]  # that count, confirmations included. The shifts' indices are into this.
    shifts: list[Shift]
    is_cut: bool  # the series may have older points

    @property
    def shown(self) -> list[Shift]:
        """The shifts that become alerts or improvements."""
        return [
            shift
            for shift in self.shifts
            if shift.certainty == "confirmed" or (shift.certainty == "suspected" and shift.is_worse)
            if not shift.is_recovery
        ]


def counts(point: Point | PointRun, metric: Metric) -> bool:
    """A busy machine spoils a run's timings, but not its outputs."""
    return not (point.disturbed and metric.needs_quiet)


def declared_benchmark(db: Database, workload_id: str, config: Config) -> str:
    """The declared or saved benchmark that measures the workload, or "". An ad-hoc run bears its suite's name.

    Of two that measure the same work, a scheduled one counts, and else the one that ran first.
    """
    names = runs.benchmarks_of_workload(db, workload_id)
    return next((name for name in names if name in config.declared or name in config.saved), "")


def rule_for(benchmark: str, metric: Metric, config: Config, series: int) -> Rule:
    """`series` is how many headline timings the workload has."""
    least = config.min_change_of(benchmark, metric.name)
    return Rule(MIN_CHANGE if least is None else least, config.gap.total_seconds(), series, eager=metric.headline)


def judge_workload(
    db: Database, latest: Run, stored: Sequence[Alert], config: Config, until: datetime
) -> list[JudgedSeries]:
    """Every series of the run's workload that has a judge, in the suite's order, without the runs after `until`."""
    workload_id = str(latest.workload_id)
    declared = [(series, metric_of(latest, series)) for series in history.series_of_workload(db, workload_id)]
    declared = [(series, m) for series, m in declared if not m.alerts_with or m.alerts_with in series.params]
    benchmark, judged = declared_benchmark(db, workload_id, config), {}
    usual = history.usual_series(db, workload_id, benchmark)  # so that an ad-hoc sweep moves no threshold
    timings = max(1, sum(m.judge == "timing" and m.headline and series.series_id in usual for series, m in declared))
    wanted = {series.series_id: (series, metric) for series, metric in declared if metric.judge and metric.better}
    names, spans = machines_of(db, latest, workload_id)
    for key, points, values in history.last_values(db, workload_id, list(wanted), MAX_POINTS):
        series, metric = wanted[key]
        kept = [i for i, point in enumerate(points) if point.started_at <= until and counts(point, metric)]
        counted = [points[i] for i in kept]
        observations = _observations(db, series, metric, counted, [values[i] for i in kept])
        restarts = list(_restarts(latest, series, metric, stored))
        measured_on = Machines([names.get(point.run_id) for point in counted], spans)
        shifts = _shifts(observations, measured_on, metric, rule_for(benchmark, metric, config, timings), restarts)
        if shifts and metric.guard == "errors":
            shifts = list(_with_counts(db, series, metric, counted, shifts))
        judged[key] = JudgedSeries(series, metric, counted, shifts, is_cut=len(points) == MAX_POINTS)
    return [judged[key] for key in wanted if key in judged]


def machine_factors(run: Run, known: KnownMachines, points: Sequence[Point]) -> list[float]:
    """For each point of one of the workload's timings, its machine's values over those of the run's machine."""
    names, spans = known
    measured_on = [names.get(point.run_id) for point in points]
    observations = [Observation(point.started_at.timestamp(), point.value) for point in points]
    found = factors(observations, Machines(measured_on, spans))
    own = dict(zip(measured_on, found, strict=True)).get(names.get(run.run_id), found[-1] if found else 1.0)
    return [each / own for each in found]


def machines_of(db: Database, like: Run, workload_id: str) -> KnownMachines:
    """Each run's machine, and when those that are workers were in service. This machine still is."""
    names = machines.names(db, like, workload_id)
    workers = sorted({name for name in names.values() if name})
    times = machines.service_times(db, workers) if len(workers) > 1 and like.origin != "import" else {}
    return names, {
        name: (first.timestamp(), math.inf if name == platform.node() else last.timestamp())
        for name, (first, last) in times.items()
    }


def _observations(
    db: Database, series: Series, metric: Metric, points: Sequence[PointRun], values: Sequence[float]
) -> list[Observation]:
    cases: dict[str, dict[str, float]] = {}
    for by_case, run_ids in history.cases(db, series.series_id) if metric.judge == "rate" else ():
        cases |= dict.fromkeys(run_ids, metric.turned_cases(by_case))
    sign = metric.sign
    return [
        Observation(point.started_at.timestamp(), sign * value, not point.is_confirmation, cases.get(point.run_id, {}))
        for point, value in zip(points, values, strict=True)
    ]


def _with_counts(
    db: Database, series: Series, metric: Metric, points: Sequence[PointRun], shifts: Sequence[Shift]
) -> Iterator[Shift]:
    """For a share of requests: each shift's interval allows for how few requests its two levels rest on."""
    stored = history.points(db, series.series_id, confirmations=True)
    by_run = {each.run_id: count_of(each.value, each.n, metric.sign) for each in stored}
    counts = [by_run.get(point.run_id) for point in points]
    for shift in shifts:
        start = max((each.index for each in shifts if each.index < shift.index), default=0)
        stop = min((each.index for each in shifts if each.index > shift.index), default=len(points))
        before, after = counts[start : shift.index][-WINDOW:], counts[shift.index : stop][:WINDOW]
        yield with_counting_error(shift, [*filter(None, before)], [*filter(None, after)])


def _restarts(latest: Run, series: Series, metric: Metric, stored: Sequence[Alert]) -> Iterator[float]:
    """The times at which someone took the series' level as the new normal."""
    for alert in stored:
        if alert.state in FINAL and alert.triaged_at:
            if metric.pinned:  # the pin is the whole workload's
                applies = find_metric(latest, str(alert.metric)).pinned
            else:
                applies = (alert.series_id, alert.kind) == (series.series_id, "drift")
            if applies:
                yield alert.triaged_at.timestamp()


def _shifts(
    observations: list[Observation], measured_on: Machines, metric: Metric, rule: Rule, restarts: Collection[float]
) -> list[Shift]:
    match metric.judge:
        case "timing":
            return judge_in_turns(observations, measured_on, rule, restarts)
        case "rate":
            return judge_rate(observations, Distance(metric) if metric.is_distance else None)
        case "invariant":
            start = observations[0].value if metric.may_start_short and observations else metric.sign * metric.ideal
            return judge_invariant(observations, start, restarts)
        case "drift":
            return judge_magnitude(observations, metric.floor)
        case None:
            return []
