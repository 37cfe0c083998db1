"""Stores a finished run with its results, all or nothing. Detection follows, in its own transaction."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from bench.history import corrections
from bench.history.levels import held_to_accepted
from bench.history.pins import against_pin
from bench.history.workloads import workload_id
from bench.runner.outcome import Outcome
from bench.spec.events import CORRECTIONS, DETACHED, UNCOMMITTED, Caution, Correction, Fact, Resolved
from bench.spec.registry import find_metric, load_suite
from bench.spec.series import differences, series_id, workload_identity
from bench.spec.suite import Suite
from storage.database import Database
from storage.queries import alerts, history, runs
from storage.records import MAIN_BRANCH, PENDING, SCHEDULED, Check, Detail, Result, Run, Sample, Series

EDITED = "uncommitted"  # the branch of a run that tries out changes to main
_EDITED = (
    "The checkout has uncommitted changes, so this is a branch run, which raises no alerts. If they belong to main, "
    'commit them, or set main_branch = "HEAD".'
)
_NOT_IN_MAIN = (
    "The checkout is at a detached commit that its main branch does not contain, so this is a branch run, which raises "
    'no alerts. If it belongs to main, fetch that branch back to this commit, or set main_branch = "HEAD".'
)


def record(db: Database, run: Run, outcome: Outcome) -> Run:
    """Returns the run as it is stored. A second call does nothing. A run that did not succeed gets no results."""
    run = completed(run, outcome)
    samples, details = outcome.reported(Sample), outcome.reported(Detail)
    with db.transaction():
        if (stored := runs.find(db, run.run_id)) and stored.status not in PENDING:
            return stored
        if run.status != "succeeded":
            runs.finish(db, run, samples, details)
            return run
        suite = load_suite(run.suite, run.settings)
        run = _identified(db, suite, run, outcome)
        compared = against_pin(db, suite, run, details)
        results = [*outcome.reported(Result), *(each for each in compared if isinstance(each, Result))]
        details += (each for each in compared if isinstance(each, Detail))
        checks = [held_to_accepted(db, run, each, results) for each in outcome.reported(Check)]
        keyed = [(_series(run, result), result) for result in results]
        runs.finish(db, run, samples, details, checks)
        history.add_results(db, run.run_id, keyed)
        if run.purpose != "experiment":
            alerts.mark_unjudged(db, str(run.workload_id), has_new_run=True)
    return run


def completed(run: Run, outcome: Outcome) -> Run:
    """The run with what its outcome tells of it."""
    for resolved in outcome.reported(Resolved):
        run = replace(run, settings=run.settings | resolved.settings, hardware=resolved.hardware or run.hardware)
        if resolved.committed_at:
            run = replace(run, committed_at=datetime.fromisoformat(resolved.committed_at))
    cautions = outcome.reported(Caution)
    if run.branch == MAIN_BRANCH and (branches := [each.branch for each in outcome.reported(Resolved) if each.branch]):
        run = replace(run, branch=branches[0])
        if run.branch == DETACHED:
            cautions.append(Caution(_NOT_IN_MAIN))
        elif run.origin in SCHEDULED:
            note = (
                f"The checkout is on the branch {run.branch}, whose runs raise no alerts. To track it, set main_branch."
            )
            cautions.append(Caution(note))
    facts = {fact.name: fact.value for fact in outcome.reported(Fact)}
    stated = None if "checkout_branch" in facts else run.commit  # a checkout knows better, and has the full hash
    if corrected := outcome.reported(Correction):
        facts[CORRECTIONS] = corrections.as_fact(corrected)
    return replace(
        run,
        status=outcome.status,
        error=outcome.error,
        started_at=outcome.started_at or run.started_at,
        finished_at=outcome.finished_at,
        worker=outcome.worker or run.worker,
        commit=stated or facts.get("commit"),
        facts=facts | ({"commit": stated} if stated else {}),
        warnings=[caution.message for caution in cautions],
        disturbed=any(caution.disturbed for caution in cautions),
    )


def _identified(db: Database, suite: Suite[Any], run: Run, outcome: Outcome) -> Run:
    hashes = {name: value for resolved in outcome.reported(Resolved) for name, value in resolved.identity.items()}
    identity = db.masker.settings(workload_identity(suite, run.settings, hashes, run.hardware, run.branch))
    identity, note = corrections.separated(db, identity, outcome.reported(Correction))
    if _has_own_edits(db, run, identity, outcome):
        run, identity = replace(run, branch=EDITED, warnings=[*run.warnings, _EDITED]), identity | {"branch": EDITED}
    run = replace(run, identity=identity, workload_id=workload_id(db, identity))
    if note:
        return replace(run, warnings=[*run.warnings, note])
    previous = runs.last_scheduled_success(db, run) if run.origin == "schedule" else None
    if previous and (changed := differences(previous.identity, identity)):
        causes = (f"{name} went from {previous.identity.get(name)!r} to {identity.get(name)!r}" for name in changed)
        note = f"This run is on other series than the benchmark's last one: {'; '.join(causes)}."
        return replace(run, warnings=[*run.warnings, note])
    return run


def _has_own_edits(db: Database, run: Run, identity: dict[str, Any], outcome: Outcome) -> bool:
    """Whether someone is trying out changes to main. Those that main's own runs have had are part of its setup."""
    edits = next((each.edits for each in outcome.reported(Resolved) if each.edits), None)
    if not edits or run.branch != MAIN_BRANCH or run.origin in SCHEDULED or run.purpose == "experiment":
        return False
    return edits not in runs.values_of_fact(db, workload_id(db, identity), UNCOMMITTED)


def _series(run: Run, result: Result) -> Series:
    metric, workload = find_metric(run, result.metric), str(run.workload_id)
    key = series_id(workload, result.metric, result.params)
    return Series(key, workload, result.metric, result.params, metric.unit, metric.better)
