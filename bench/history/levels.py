"""Holds a run to the level at which someone has accepted a failed check, such as that of a quantised model."""

from collections.abc import Sequence
from dataclasses import replace

from bench.analysis.distances import Distance
from bench.analysis.outputs import P_CONFIRMED
from bench.history.workloads import main_workload
from bench.spec.display import number
from bench.spec.registry import find_metric
from bench.spec.series import series_id
from bench.spec.suite import Metric
from storage.database import Database
from storage.queries import alerts, history
from storage.records import Check, Result, Run

AT_LEVEL = "No worse than the level that was accepted"
MOST_LOST = 0.1  # of the level's cases, that a run may lack


def held_to_accepted(db: Database, run: Run, check: Check, results: Sequence[Result]) -> Check:
    """A check that failed passes after all, if that was accepted and the metric that stands for it is no worse."""
    if check.passed or not (result := standing_for(run, check, results)):
        return check
    if not (accepted := _accepted(db, run, check, result)):
        return check
    (run_id, level), metric = accepted, find_metric(run, result.metric)
    figures = f"{metric.name} is {number(result.value)}, and was {number(level.value)} in run {run_id}."
    if is_at_level(metric, level, result):
        return replace(check, passed=True, message=f"{AT_LEVEL}: {figures}")
    return replace(check, message=f"Worse than the level that was accepted: {figures} {check.message}")


def standing_for(run: Run, check: Check, results: Sequence[Result]) -> Result | None:
    """The result that measures how far the check is from passing."""
    known = (each for each in results if each.params == check.params and each.value is not None)
    return next((each for each in known if find_metric(run, each.metric).stands_for == check.name), None)


def is_at_level(metric: Metric, level: Result, result: Result) -> bool:
    if len(level.cases.keys() - result.cases.keys()) > max(1, MOST_LOST * len(level.cases)):
        return False
    distance = Distance(metric)
    before, after = distance.observation(level), distance.observation(result)
    return after.value <= before.value or distance.p(before, after) > P_CONFIRMED


def _accepted(db: Database, run: Run, check: Check, result: Result) -> tuple[str, Result] | None:
    """The run of the last alert that was accepted about the check or its metric, with its result."""
    workload_id = main_workload(db, run.identity)
    own = [series_id(workload_id, name, check.params) for name in (check.name, result.metric)]
    accepted = [
        each for each in alerts.of_workload(db, workload_id) if each.state == "accepted" and each.series_id in own
    ]
    if not any(each.kind == "check" for each in accepted):
        return None
    run_id = str(max(accepted, key=lambda each: each.started_at).run_id)
    level = standing_for(run, check, [each for _, each in history.results(db, run_id)])
    return (run_id, level) if level else None
