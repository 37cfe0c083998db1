"""Brings the alerts of a run's series up to date."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bench.analysis import Change, find_changes
from bench.spec.display import number
from bench.spec.registry import find_metric
from bench.spec.series import digest, series_id
from bench.spec.suite import Metric
from storage import history
from storage.database import Database
from storage.records import OPEN, Alert, Check, Point, Result, Run, Series

MIN_TIMING_CHANGE = 0.03
DRIFT_FACTOR = 10
SAME_CHANGE = 5  # points by which a change's position may move as more arrive


def update(db: Database, run: Run, results: Sequence[tuple[Series, Result]], checks: Sequence[Check]) -> None:
    changed: list[Alert] = []
    for series, _ in results:
        metric = find_metric(run, series.metric)
        if metric.judge and metric.better:
            points = [point for point in history.points(db, series.series_id) if counts(point, metric)]
            known = [alert for alert in history.alerts(db, series.series_id) if alert.kind == "regression"]
            changed += (alert for alert in _regressions(series, metric, points, known) if alert not in known)
    values = {series.series_id: result.value for series, result in results}
    for check in checks:
        key = series_id(str(run.workload_id), check.name, check.params)
        raised = [alert for alert in history.alerts(db, key) if alert.kind == "check" and alert.state in OPEN]
        if check.passed:
            changed += (replace(alert, state="recovered") for alert in raised)
        elif not raised:
            alert_id, value = digest(["check", key, run.run_id]), values.get(key)
            changed.append(
                Alert(alert_id, key, check.name, "check", "confirmed", run.run_id, None, value, check.message)
            )
    history.save_alerts(db, changed)


def counts(point: Point, metric: Metric) -> bool:
    """A busy machine spoils a run's timings, but not its outputs."""
    return not (point.disturbed and metric.judge == "timing")


def _regressions(series: Series, metric: Metric, points: list[Point], known: list[Alert]) -> Iterator[Alert]:
    changes = find_changes([point.value for point in points])
    position = {point.run_id: index for index, point in enumerate(points)}
    unmatched = {position[alert.run_id]: alert for alert in known if alert.run_id in position}
    for number_so_far, change in enumerate(changes, 1):
        if not _is_regression(change, metric):
            continue
        run_id = points[change.index].run_id
        nearest = min(unmatched, key=lambda index: abs(index - change.index), default=None)
        if nearest is not None and abs(nearest - change.index) <= SAME_CHANGE:
            alert_id = unmatched.pop(nearest).alert_id
        else:
            alert_id = digest(["regression", series.series_id, run_id, len(known)])
        halfway = (change.before + change.after) / 2
        recovered = any(_worsening(halfway, later.after, metric) < 0 for later in changes[number_so_far:])
        yield Alert(
            alert_id,
            series.series_id,
            metric.name,
            "regression",
            "recovered" if recovered else "suspected",
            run_id,
            change.before,
            change.after,
            f"{metric.label} went from {number(change.before)} to {number(change.after)} ({metric.unit}).",
        )
    yield from (replace(alert, state="dismissed") for alert in unmatched.values() if alert.state in OPEN)


def _worsening(before: float, after: float, metric: Metric) -> float:
    return after - before if metric.better == "lower" else before - after


def _is_regression(change: Change, metric: Metric) -> bool:
    if metric.judge == "drift":
        return change.after > max(metric.floor, DRIFT_FACTOR * change.before)
    least = MIN_TIMING_CHANGE * abs(change.before) if metric.judge == "timing" else 0
    return _worsening(change.before, change.after, metric) > least
