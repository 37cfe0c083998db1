"""Stores an experiment that has ended, and writes what it has found into the alerts that it was about."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from bench.config.load import Config
from bench.experiments.bisect.finding import Bisection
from bench.experiments.bisect.request import BisectRequest
from bench.experiments.compare.finding import Comparison, Row
from bench.experiments.compare.request import CompareRequest
from bench.regressions import detect
from bench.spec.display import point_label
from storage.database import Database
from storage.queries import alerts, experiments, history, runs
from storage.records import Alert, Experiment


def store(db: Database, experiment: Experiment, config: Config) -> None:
    with db.transaction():
        experiments.save(db, experiment)
        if experiment.status != "succeeded" or not experiment.finding:
            return
        own = list(filter(None, (alerts.find(db, each) for each in experiment.alert_ids)))
        if own and experiment.kind == BisectRequest.kind:
            changed = _bisected(own, Bisection.from_json(experiment.finding))
        elif own and experiment.kind == CompareRequest.kind:
            changed = _compared(db, own, Comparison.from_json(experiment.finding))
        else:
            return
        alerts.save(db, changed)
        if not (run := runs.find(db, str(own[0].run_id))):
            return
        alerts.mark_unjudged(db, str(run.workload_id), has_new_run=False)
    detect.after_run(db, config, run.workload_id)  # which confirms what has been reproduced


def _bisected(own: Sequence[Alert], found: Bisection) -> list[Alert]:
    """A later bisection that names no commit, as one with too few runs, does not take a culprit back."""
    if not found.culprit and any(each.culprit for each in own):
        return []
    cause = " ".join(filter(None, (found.in_words(), found.change_in_words(), *found.notes())))
    culprit = asdict(found.commits[0]) if found.culprit else None
    return [
        replace(
            each,
            reproduced=True if culprit and each.metric == found.metric else each.reproduced,
            culprit=culprit,
            cause=cause,
            is_cause_news=True,
        )
        for each in own
    ]


def _compared(db: Database, own: Sequence[Alert], found: Comparison) -> list[Alert]:
    by_key, judged = {(row.metric, row.at): row for row in found.rows}, list[tuple[Alert, Row]]()
    for alert in own:
        series = history.find_series(db, str(alert.series_id))
        if series and (row := by_key.get((series.metric, point_label(series.params)))):
            judged.append((alert, row))
    good, bad = (each.removeprefix("commit=") for each in (found.baseline, found.candidate))
    if worse := [(alert, row) for alert, row in judged if row.verdict == "worse"]:
        cause = f"Measured in turns, {bad} is worse than {good}. {_change(worse[0][1])}"
        return [replace(alert, reproduced=True, cause=alert.cause or cause) for alert, _ in worse]
    if not judged or any(row.verdict == "inconclusive" for _, row in judged):
        return []
    alert, row = judged[0]
    now, before, after = (each or 0.0 for each in (row.baseline, alert.value_before, alert.value_after))
    if abs(now - after) < abs(now - before):
        level = "Both are now at the worse level, so the machine or something outside the checkout has changed."
    else:
        level = "Both are now nearer to the old level, so the machine may have been slow for a while."
    cause = f"The commits are not the cause: measured in turns, {bad} is no worse than {good}. {_change(row)} {level}"
    return [replace(alert, reproduced=False, cause=alert.cause or cause, is_cause_news=True) for alert, _ in judged]


def _change(row: Row) -> str:
    return f"{row.label}{f' at {row.at}' if row.at else ''}: {row.change()}."
