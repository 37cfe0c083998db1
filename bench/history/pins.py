"""The pinned run of a workload, whose outputs later runs are held to."""

from collections.abc import Sequence
from typing import Any

from bench.history.workloads import main_workload
from bench.spec.display import when
from bench.spec.events import conclusion
from bench.spec.registry import find_metric, load_suite, suite_names
from bench.spec.suite import Suite
from storage.database import Database
from storage.queries import alerts, browsing, runs
from storage.records import Alert, Detail, Result, Run

_SUBJECT = ("environment", "server", "url", "model", "dtype")


def has_pin(run: Run) -> bool:
    """Whether its suite holds outputs to those of a pinned run."""
    is_known = run.origin != "import" and run.suite in suite_names()
    return is_known and bool(load_suite(run.suite, run.settings).against_baseline)


def pinned_run(db: Database, run: Run) -> Run | None:
    """The first of the same work on main; or the last one whose new outputs someone has seen and accepted."""
    workload_id = main_workload(db, run.identity)
    accepted = [
        alert
        for alert in alerts.of_workload(db, workload_id)
        if alert.state == "accepted" and find_metric(run, str(alert.metric)).pinned
    ]
    # That run itself, unless it has been excluded.
    return runs.first_of_workload(db, workload_id, max((alert.started_at for alert in accepted), default=None))


def against_pin(db: Database, suite: Suite[Any], run: Run, details: Sequence[Detail]) -> list[Result | Detail]:
    if not suite.against_baseline:
        return []
    if not (pin := pinned_run(db, run)):
        return list(suite.against_baseline(details, []))
    named = conclusion(f"The pinned run is {pin.run_id}, of {when(pin.started_at)}.", pinned_run=pin.run_id)
    return [*suite.against_baseline(details, runs.details(db, pin.run_id)), named]


def changed_outputs(db: Database, improved: Sequence[Run]) -> dict[str, Alert]:
    """For runs that became faster, by their ids: an open alert about changed outputs of the same setup, if any."""
    still_open = alerts.still_open(db) if improved else []
    first_runs = {run.run_id: run for run in browsing.runs_by_id(db, {each.run_id or "" for each in still_open})}
    changed = {
        _subject(run): alert
        for alert in reversed(still_open)
        if (run := first_runs.get(str(alert.run_id))) and find_metric(run, str(alert.metric)).pinned
    }
    return {run.run_id: changed[_subject(run)] for run in improved if _subject(run) in changed}


def _subject(run: Run) -> tuple[str, ...]:
    return tuple(str(run.settings.get(name)) for name in _SUBJECT)
