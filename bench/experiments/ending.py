"""Stores an experiment that has ended, and writes what it has found into the alerts that it was about."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from bench.config.load import Config
from bench.experiments.bisect.finding import Bisection
from bench.experiments.bisect.request import BisectRequest
from bench.experiments.compare.finding import Comparison, Row
from bench.experiments.compare.request import CompareRequest
from bench.regressions import commits, detect
from bench.spec.display import point_label
from storage.database import Database
from storage.queries import alerts, experiments, history, incidents, runs
from storage.records import Alert, Commit, Experiment


def store(db: Database, experiment: Experiment, config: Config) -> None:
    with db.transaction():
        experiments.save(db, experiment)
        if experiment.status != "succeeded" or not experiment.finding:
            return
        own = list(filter(None, (alerts.find(db, each) for each in experiment.alert_ids)))
        if own and experiment.kind == BisectRequest.kind:
            changed = _bisected(db, own, Bisection.from_json(experiment.finding))
        elif own and experiment.kind == CompareRequest.kind:
            changed = _compared(db, own, Comparison.from_json(experiment.finding))
        else:
            return
        alerts.save(db, changed)
        if not (run := runs.find(db, str(own[0].run_id))):
            return
        alerts.mark_unjudged(db, str(run.workload_id), has_new_run=False)
    detect.after_run(db, config, run.workload_id)  # which confirms what has been reproduced


def _bisected(db: Database, own: Sequence[Alert], found: Bisection) -> list[Alert]:
    """A later bisection that names no commit, as one with too few runs, does not take a culprit back."""
    known = incidents.of(own).culprit
    if known and not found.culprit:
        return []
    between = [each for each in own if each.commit_range] or own
    if not any(commits.may_include(each, found.candidates or [found.bad]) for each in between):
        return []  # someone has searched other commits
    cause = " ".join(filter(None, (found.in_words(), found.change_in_words(), *found.notes())))
    culprit = asdict(found.commits[0]) if found.culprit else None
    is_repeat = known.hash == found.culprit if known else any(each.cause == cause for each in own)

    def is_followed(alert: Alert) -> bool:
        if alert.kind == "check":
            return found.is_check and alert.metric == found.metric
        return not found.is_check and _key(db, alert) == (found.metric, found.at)

    return [
        replace(
            each,
            reproduced=True if culprit and is_followed(each) else each.reproduced,
            culprit=culprit,
            cause=cause,
            is_cause_news=each.is_cause_news or not is_repeat,
        )
        for each in own
    ]


def _key(db: Database, alert: Alert) -> tuple[str, str] | None:
    """Its metric, and its parameters in words."""
    series = history.find_series(db, str(alert.series_id))
    return (series.metric, point_label(series.params)) if series else None


def _compared(db: Database, own: Sequence[Alert], found: Comparison) -> list[Alert]:
    by_key = {(row.metric, row.at): row for row in found.rows}
    judged = [(alert, by_key[key]) for alert in own if (key := _key(db, alert)) and key in by_key]
    good, bad = (each.removeprefix("commit=") for each in (found.baseline, found.candidate))
    if worse := [(alert, row) for alert, row in judged if row.verdict == "worse"]:
        cause = f"Measured in turns, {bad} is worse than {good}. {_change(worse[0][1])}"
        return [replace(alert, reproduced=True, cause=alert.cause or cause) for alert, _ in worse]
    # It clears only the commits that it has compared.
    judged = [
        (alert, row) for alert, row in judged if [Commit(c).short for c in alert.commit_range or ()] == [good, bad]
    ]
    if not judged or any(row.verdict == "inconclusive" for _, row in judged):
        return []
    alert, row = judged[0]
    now, before, after = (each or 0.0 for each in (row.baseline, alert.value_before, alert.value_after))
    if abs(now - after) < abs(now - before):
        level = "Both are now at the worse level, so the machine or something outside the checkout has changed."
    else:
        level = "Both are now nearer to the old level, so the machine may have been slow for a while."
    evidence = f"measured in turns, {bad} is not worse than {good} by even half of the change"
    cause = f"The commits are not the cause: {evidence}. {_change(row)} {level}"
    return [replace(alert, reproduced=False, cause=alert.cause or cause, is_cause_news=True) for alert, _ in judged]


def _change(row: Row) -> str:
    return f"{row.label}{f' at {row.at}' if row.at else ''}: {row.change()}."
