"""Brings a workload's alerts in line with what its history says now."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from itertools import groupby, pairwise

from bench.analysis.shifts import Shift
from bench.analysis.timings import SAME_CHANGE
from bench.config.load import Config
from bench.history import clock
from bench.regressions import causes, commits
from bench.regressions.incidents import Candidate, Timeline, reconcile
from bench.regressions.judge import JudgedSeries, judge_workload
from bench.spec.display import change_words, number, point_label
from bench.spec.series import series_id
from bench.spec.suite import Metric
from storage.database import Database
from storage.queries import alerts, history, incidents, runs
from storage.records import FINAL, MAIN_BRANCH, Alert, AlertKind, AlertState, Params, Run, now
from storage.transfer.decisions import TOLD

LOAD_RUNS = 3  # on each side of a change, for the load
MOVED = 0.05  # of a change: the level must have moved this far since, for the alert to give both levels

RunOf = Callable[[str], Run]


@dataclass(frozen=True)
class Findings:
    """What a workload's history shows."""

    workload_id: str
    latest: Run | None  # None if every run has been excluded
    until: datetime  # later runs were left out
    judged: list[JudgedSeries]
    candidates: list[Candidate]
    timeline: Timeline


def find(db: Database, workload_id: str, config: Config) -> Findings | None:
    """The slow half of detection, which only reads. None for a workload on a branch, which raises no alerts."""
    latest, until = _latest(db, workload_id)
    if latest and latest.branch != MAIN_BRANCH:
        return None

    @cache
    def run_of(run_id: str) -> Run:
        run = runs.find(db, run_id)
        assert run is not None
        return run

    stored, timeline = alerts.of_workload(db, workload_id), Timeline(history.measured_runs(db, workload_id))
    judged = judge_workload(db, latest, stored, config, until) if latest else []
    has_noise = any(alert.state == "noise" for alert in stored)
    changes = _changes(db, judged, run_of, timeline, has_noise=has_noise)
    candidates: list[Candidate] = []
    for each in (*_failed_checks(db, workload_id, run_of, timeline, until), *changes):
        others = [*stored, *(earlier.alert for earlier in candidates)]
        alert = commits.with_commits(each.alert, run_of(str(each.alert.run_id)), others, config)
        candidates.append(replace(each, alert=alert))
    return Findings(workload_id, latest, until, judged, candidates, timeline)


def store(db: Database, findings: Findings, *, is_news: bool) -> None:
    """The quick half, inside a transaction: merges the findings into the alerts as they are now."""
    stored = {alert.alert_id: alert for alert in alerts.of_workload(db, findings.workload_id)}
    place = findings.timeline.place
    cut = {
        each.series.series_id: place(each.points[0].run_id) for each in findings.judged if each.is_cut and each.points
    }
    in_range, out_of_range = list[Alert](), list[Alert]()
    for alert in stored.values():
        is_too_old = alert.kind != "check" and alert.series_id in cut and place(alert.run_id) <= cut[alert.series_id]
        (out_of_range if is_too_old or alert.started_at > findings.until else in_range).append(alert)
    merged = reconcile(in_range, findings.candidates, findings.timeline, now())
    current = merged.alerts if is_news else [_unannounced(each, stored.get(each.alert_id)) for each in merged.alerts]
    current = [commits.upheld(each, findings.latest) for each in current]
    current = [_dated(each, stored.get(each.alert_id), findings.latest if is_news else None) for each in current]
    alerts.save(db, [alert for alert in current if alert != stored.get(alert.alert_id)])
    incidents.add_decisions(db, merged.reopenings)
    for alert in merged.gone:
        alerts.delete(db, alert.alert_id)
    # A series that the benchmark no longer measures would get nothing from another run.
    last = place(findings.latest.run_id if findings.latest else None)
    live = (each for each in findings.judged if each.points and place(each.points[-1].run_id) >= last)
    is_in_doubt = any(_is_in_doubt(each, current + out_of_range, findings.timeline) for each in live)
    alerts.set_doubt(db, findings.workload_id, is_in_doubt)


def _unannounced(alert: Alert, before: Alert | None) -> Alert:
    """Nobody is notified of what an import of old results confirms. A suspected alert is news once it is confirmed."""
    is_newly_confirmed = alert.state == "confirmed" and not (before and before.state == "confirmed")
    return replace(alert, notice_id=TOLD) if is_newly_confirmed and not alert.notice_id else alert


def _dated(alert: Alert, before: Alert | None, latest: Run | None) -> Alert:
    """Notes which run raised or confirmed the alert, since a small step is found days after it began."""
    if latest and alert.state in ("suspected", "confirmed") and not (before and before.state == alert.state):
        return replace(alert, raised_at=latest.started_at)
    return replace(alert, raised_at=before.raised_at if before else None)


def _latest(db: Database, workload_id: str) -> tuple[Run | None, datetime]:
    """The last run to judge, and the time after which runs are left out.

    Runs from a clock that was ahead would pass for the newest, and make every later regression look recovered.
    """
    latest, until = runs.last_of_workload(db, workload_id), now() + clock.TOLERANCE
    is_ahead = latest and latest.origin != "import" and clock.is_ahead(latest.started_at, now())
    if is_ahead and (present := runs.last_of_workload(db, workload_id, before=until)):
        return present, until
    return latest, datetime.max.replace(tzinfo=UTC)


def _is_in_doubt(judged: JudgedSeries, current: Sequence[Alert], timeline: Timeline) -> bool:
    """Whether another run could settle a shift that began after the series' last decision, or reproduced alert."""
    own = [each for each in current if each.series_id == judged.series.series_id]
    settled = [each.decided_run_id for each in own if each.state in FINAL]
    settled += (each.run_id for each in own if each.reproduced)
    decided = max(map(timeline.place, settled), default=-1)
    return any(s.wants_more and timeline.place(judged.points[s.index].run_id) > decided for s in judged.shifts)


def _changes(
    db: Database, judged: Sequence[JudgedSeries], run_of: RunOf, timeline: Timeline, *, has_noise: bool
) -> Iterator[Candidate]:
    """The most exactly placed shift comes first, so that a vaguer one in another series can join its run."""
    shown = [(each, shift) for each in judged for shift in each.shown]
    placed: set[str] = set()
    for each, shift in sorted(shown, key=lambda pair: pair[1].latest - pair[1].earliest):
        ids = [point.run_id for point in each.points]
        run_id = _first_run(shift, ids, placed, run_of)
        placed.add(run_id)
        alert = _alert(each, shift, run_of(run_id))
        if shift.earliest:
            sides = ids[max(0, shift.earliest - LOAD_RUNS) : shift.earliest], ids[shift.latest :][:LOAD_RUNS]
            before, after = ([run_of(one) for one in side] for side in sides)
            facts = causes.differences(before[-1], after[0]) | causes.load_differences(before, after)
            alert = replace(alert, differences=facts)
        elif earlier := runs.last_of_workload(db, each.series.workload_id, precedes=each.points[0].place):
            # That run had no value for the series.
            alert = replace(alert, differences=causes.differences(earlier, run_of(run_id)))
        first, last = timeline.place(ids[shift.earliest]), timeline.place(ids[shift.latest])
        slack = SAME_CHANGE if each.metric.judge == "timing" else 0
        near = timeline.around(ids, shift.earliest - (2 * slack if shift.gradual else slack), shift.latest + slack)
        exact = timeline.around(ids, shift.earliest, shift.latest)
        is_sure = shift.certainty == "confirmed"
        showing = [timeline.place(one) for one in _showing(db, each, shift)] if has_noise and is_sure else []
        is_followed = any(later.index > shift.index and later.certainty == "confirmed" for later in each.shifts)
        is_timing = each.metric.judge == "timing"
        can_grow = is_sure and is_timing and alert.kind == "regression" and not (is_followed or shift.recovered)
        least = min(shift.low or 0.0, _level_now(each, shift) - shift.before) if can_grow else 0.0
        yield Candidate(alert, alert.state, (first, last), near, exact, is_timing, showing, least)


def _showing(db: Database, judged: JudgedSeries, shift: Shift) -> list[str]:
    """The runs, while the shift stood, that are nearer to its new level than to the old one."""
    during, halfway = (
        {each.run_id for each in judged.points[shift.index : shift.ended]},
        (shift.before + shift.after) / 2,
    )
    points = history.points(db, judged.series.series_id)
    return [each.run_id for each in points if each.run_id in during and judged.metric.sign * each.value > halfway]


def _first_run(shift: Shift, ids: Sequence[str], placed: set[str], run_of: RunOf) -> str:
    """Prefers a plausible run at which another series changed, then the only one at which any fact changed."""
    plausible = sorted(range(shift.earliest, shift.latest + 1), key=lambda index: abs(index - shift.index))
    if shared := [ids[index] for index in plausible if ids[index] in placed]:
        return shared[0]
    if not shift.gradual and len(plausible) > 1:
        pairs = pairwise(ids[max(0, shift.earliest - 1) : shift.latest + 1])
        if len(changed := [new for old, new in pairs if causes.differences(run_of(old), run_of(new))]) == 1:
            return changed[0]
    return ids[shift.index]


def _alert(judged: JudgedSeries, shift: Shift, run: Run) -> Alert:
    """Its size is what is left of the change today. What later changes have added is in `value_now` alone."""
    metric, series = judged.metric, judged.series
    level = _level_now(judged, shift)
    left = max(shift.before, min(level, shift.after)) if shift.is_worse else shift.after
    before, reached, after, today = (metric.sign * each + 0.0 for each in (shift.before, shift.after, left, level))
    low, high = metric.turned_interval(shift.low, shift.high) if after == reached else (None, None)
    subject, unit = f"{metric.label}{_at(series.params)}", "" if metric.is_share else f" {metric.unit}".rstrip()
    message = f"{subject} {'slid' if shift.gradual else 'went'} from {number(before)} to {number(reached)}{unit}"
    if after != reached:
        message += f", and is now {number(today)}: {size_words(metric, before, today)}."
    elif metric.judge == "invariant" and not shift.index and not metric.pinned:
        message = f"{subject} is {number(today)}, and should be {number(before)}."
    else:
        message += f": {size_words(metric, before, after, low, high)}."
        if today != after:
            message += f" It is now {number(today)}: {size_words(metric, before, today)} in all."
    kind: AlertKind = "improvement" if not shift.is_worse else "drift" if shift.gradual else "regression"
    state: AlertState = (
        "recovered" if shift.recovered else "confirmed" if shift.certainty == "confirmed" else "suspected"
    )
    assert run.started_at is not None
    where = series.series_id, metric.name, run.run_id
    alert = Alert("", kind, state, run.benchmark, run.started_at, message, *where, before, after, low, high)
    if shift.ended is not None:
        return replace(alert, ended_at=judged.points[shift.ended].started_at)
    return replace(alert, value_now=today) if shift.is_worse else alert


def _level_now(judged: JudgedSeries, shift: Shift) -> float:
    """The level after the shift, unless the series has clearly left it since. A series' alerts agree on it."""
    if shift.now is None or not shift.is_worse or shift.certainty != "confirmed":
        return shift.after
    last = next(each for each in reversed(judged.shifts) if each.certainty == "confirmed")
    level = last.after if _is_at(last, shift.now) else shift.now
    return shift.after if _is_at(shift, level) else level


def _is_at(shift: Shift, level: float) -> bool:
    noise = max(shift.interval_width, MOVED * abs(shift.after - shift.before))
    return abs(level - shift.after) <= noise


def size_words(metric: Metric, before: float, after: float, low: float | None = None, high: float | None = None) -> str:
    if metric.judge == "drift" and after > before > 0:
        return f"{after / before:,.0f} times"
    return change_words(before, after - before, low, high, metric.unit)


def _failed_checks(
    db: Database, workload_id: str, run_of: RunOf, timeline: Timeline, until: datetime
) -> Iterator[Candidate]:
    """One candidate for each unbroken streak of failures of a check."""
    by_series = defaultdict(list)
    for run_id, started_at, check in history.checks(db, workload_id):
        if started_at <= until:
            by_series[series_id(workload_id, check.name, check.params)].append((run_id, started_at, check))
    for key, outcomes in by_series.items():
        if all(check.passed for *_, check in outcomes):
            continue
        values = {point.run_id: point.value for point in history.points(db, key)}
        rows = [list(row) for _, row in groupby(outcomes, lambda outcome: outcome[2].passed)]
        for index, row in enumerate(rows):
            run_id, started_at, check = row[0]
            if check.passed:
                continue
            run, passed = run_of(run_id), rows[index - 1][-1][0] if index else None
            ended_at = None if row is rows[-1] else rows[index + 1][0][1]
            state: AlertState = "recovered" if ended_at else "confirmed"
            is_placed = point_label(check.params) in check.message
            message = f"Check failed{'' if is_placed else _at(check.params)}: {check.message}"
            alert = Alert("", "check", state, run.benchmark, started_at, message, key, check.name, run_id)
            alert = replace(alert, value_before=values.get(passed or ""), value_after=values.get(run_id))
            facts = causes.differences(run_of(passed), run) if passed else None
            failing = [timeline.place(each[0]) for each in row]
            near = timeline.place(passed) + 1, timeline.place(rows[index + 1][0][0]) - 1 if ended_at else sys.maxsize
            spans = (failing[0], failing[0]), near, near
            yield Candidate(replace(alert, differences=facts, ended_at=ended_at), state, *spans, showing=failing)


def _at(params: Params) -> str:
    return f" at {point_label(params)}" if params else ""
