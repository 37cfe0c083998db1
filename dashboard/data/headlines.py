"""Each benchmark's latest headline figures, with their intervals, their changes and their recent past."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import median

from markupsafe import Markup

from bench.analysis import find_changes
from bench.regressions.alerting import size_words
from bench.spec.errors import InputError
from bench.spec.registry import find_metric, load_suite
from bench.spec.suite import Metric
from dashboard.charts.sparkline import sparkline
from dashboard.charts.style import BLUE, VERMILION
from dashboard.data.shared import shared
from dashboard.data.trends import usual_range
from dashboard.formatting import markup, words
from dashboard.suite_views.wording import CONTROL_METHODS
from storage.database import Database
from storage.queries import browsing
from storage.queries.browsing import Value
from storage.records import Alert, Run, Series

FIGURES = 4
PAST_RUNS = 20


def headline_series(
    db: Database, latest: Sequence[Run], alerted: Collection[str | None], *, whole: bool = False
) -> dict[str, list[Series]]:
    """Picks a series for each workload and headline metric: one with an open alert, else the sweep's last point.

    A series keeps only the parameters that vary in its sweep, unless `whole`.
    """
    by_workload = {str(run.workload_id): run for run in latest}
    chosen: dict[str, list[Series]] = {workload: [] for workload in by_workload}
    kinds = {(r.suite, r.settings.get("engine"), *r.units): r for r in latest}.values()
    names = {name for run in kinds for name in _headlines(run)}

    def rank(series: Series) -> tuple[bool, bool]:
        return series.series_id in alerted, series.params.get("method") not in CONTROL_METHODS

    sweeps: dict[str, dict[str, list[Series]]] = {workload: {} for workload in by_workload}
    for series in browsing.series_of_runs(db, [run.run_id for run in latest], names):
        sweeps[series.workload_id].setdefault(series.metric, []).append(series)
    for workload, by_metric in sweeps.items():
        run = by_workload[workload]
        for name in sorted(by_metric, key=lambda name: not find_metric(run, name).judge):
            is_headline = {
                keys: find_metric(run, name, keys).headline for keys in {tuple(each.params) for each in by_metric[name]}
            }
            if sweep := [each for each in by_metric[name] if is_headline[tuple(each.params)]]:
                best = max(reversed(sweep), key=rank)
                varying = {k: v for k, v in best.params.items() if whole or any(e.params.get(k) != v for e in sweep)}
                chosen[workload].append(replace(best, params=varying))
    return {workload: own[:FIGURES] for workload, own in chosen.items()}


def _headlines(run: Run) -> list[str]:
    if run.origin == "import":
        return [name for name in run.units if find_metric(run, name).headline]
    try:
        return [metric.name for metric in load_suite(run.suite, run.settings).metrics if metric.headline]
    except InputError:  # it is no longer installed
        return []


@shared
def figures(db: Database, latest: Sequence[Run], open_alerts: Sequence[Alert]) -> list[Markup]:
    """The HTML of each run's headline figures."""
    alerted: dict[str | None, list[Alert]] = defaultdict(list)
    for alert in open_alerts:
        alerted[alert.series_id].append(alert)
    chosen = headline_series(db, latest, alerted)
    pasts = browsing.last_values(db, [each.series_id for own in chosen.values() for each in own], PAST_RUNS)
    return [
        Markup('<div class="figures">{}</div>').format(
            markup.joined(
                one_figure(each, find_metric(run, each.metric), pasts[each.series_id], alerted.get(each.series_id, ()))
                for each in chosen[str(run.workload_id)]
                if each.series_id in pasts
            )
        )
        for run in latest
    ]


def _lost(alerts: Sequence[Alert], metric: Metric) -> tuple[float, float] | None:
    """The level before the first of a series' open alerts, and its level today."""
    changes = [alert for alert in alerts if alert.kind != "check"] or alerts
    before = [alert.value_before for alert in changes if alert.value_before is not None]
    levels = (alert.value_after if alert.value_now is None else alert.value_now for alert in changes)
    if not before or not (today := [level for level in levels if level is not None]):
        return None
    return min(before, key=lambda level: metric.sign * level), max(today, key=lambda level: metric.sign * level)


def one_figure(series: Series, metric: Metric, past: Sequence[Value], alerts: Sequence[Alert]) -> Markup:
    last = past[-1]
    earlier = [each.value for each in past[:-1] if not (each.disturbed and metric.needs_quiet)]
    at = words.point(series.params)
    title = f"{metric.label} at {at}" if at else metric.label
    number = words.figure(last.value, metric)
    unit = words.amount(last.value, metric).removeprefix(number)
    before, _ = _lost(alerts, metric) or (None, None)
    return Markup(
        '<a href="{}" title="{}"><span class="quiet small">{}</span>'
        ' <span class="value"><span><b>{}</b>{}</span>{}</span>'
        ' <span class="small">{}</span> <span class="small">{}</span></a>'
    ).format(
        markup.address("trends", workload=series.workload_id, metric=series.metric),
        f"{title}. {words.capital(metric.better or 'neither way')} is better.",
        ", ".join(filter(None, (metric.label, at))),
        number,
        unit,
        sparkline([*earlier, last.value], VERMILION if alerts else BLUE, before) if earlier else "",
        _within_the_run(last, metric),
        _against_earlier_runs(last, earlier, metric, alerts),
    )


def _within_the_run(last: Value, metric: Metric) -> Markup:
    """A figure that compares two arms is inconclusive unless its interval leaves out that they are the same."""
    same = 0 if metric.is_difference else 1 if metric.unit == "x" else None
    if last.ci_low is None or last.ci_high is None:
        is_open, interval = same is not None, "no interval"
    else:
        is_open = same is not None and last.ci_low <= same <= last.ci_high
        interval = f"95%: {words.bounds(last.ci_low, last.ci_high, metric)}"
    return markup.joined([markup.tag("inconclusive", "orange") if is_open else "", markup.quiet(interval)], " ")


def _against_earlier_runs(last: Value, earlier: Sequence[float], metric: Metric, alerts: Sequence[Alert]) -> Markup:
    """Only an alert colours a change. Without one, the change is from the runs since the last step."""
    is_disturbed = last.disturbed and metric.needs_quiet
    notes: list[str] = [markup.tag("disturbed", "orange") if is_disturbed else ""]
    if alerts:
        is_suspected = all(alert.state == "suspected" for alert in alerts)
        notes.append(markup.tag("suspected", "orange") if is_suspected else markup.tag("alert", "red"))
        # Beside an alert's tag, the last run's change would be mistaken for the alert's size.
        notes.append(size_words(metric, *levels) if (levels := _lost(alerts, metric)) else "")
    elif not earlier:
        notes.append("no run to compare with")
    else:
        level = earlier[max((step.index for step in find_changes(earlier)), default=0) :]
        if set(level) == {last.value}:
            notes.append("unchanged")
        else:
            certainty = "not judged" if is_disturbed else _certainty(last.value, level)
            notes.append(f"{size_words(metric, median(level), last.value)}, {certainty}")
    return markup.joined(notes, " ")


def _certainty(value: float, level: Sequence[float]) -> str:
    if not (usual := usual_range(level)):
        return "too few runs to judge"
    return "within noise" if usual[0] <= value <= usual[1] else "not confirmed"
