"""What a trend is drawn from, and the decisions that change it."""

import re
from dataclasses import replace
from datetime import UTC, timedelta
from xml.dom import minidom
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.regressions.triage import triage
from bench.runner.outcome import Outcome
from bench.scheduling.request import RunRequest
from bench.spec.errors import InputError
from dashboard.charts.plot import as_html
from dashboard.charts.style import GREEN, VERMILION
from dashboard.charts.trend import trend_chart
from dashboard.data import trends
from dashboard.formatting import words
from storage.queries import alerts, history, incidents, runs, schedules
from storage.records import Alert, Point, now
from tests.support import plots
from tests.support.helpers import (
    FIRST_NIGHT,
    NO_CONFIG,
    client_of,
    configured,
    planned,
    record_and_judge,
    started,
    store_run,
)
from tests.support.pages import page, text, trend_plots
from tests.support.stub import SUITE

SPEED, ACCURACY = SUITE.metric("speed"), SUITE.metric("accuracy")


def line_of(values, disturbed=()):
    hour = timedelta(hours=1)
    points = [
        Point(str(n), FIRST_NIGHT + n * hour, float(v), None, None, 1, n in disturbed) for n, v in enumerate(values)
    ]
    return trends.Line("line", "engine", points)


def drawn(lines, zone=UTC):
    return trend_chart(lines, SPEED, "Speed", zone)


@given(
    length=st.integers(401, 3000), spike=st.floats(0, 0.999), step=st.floats(0.05, 0.95), sign=st.sampled_from([-1, 1])
)
def test_thinning_hides_no_spike_and_moves_no_step_far(length, spike, step, sign):
    values, at, edge = np.random.default_rng(0).normal(100, 1, length), int(spike * length), int(step * length)
    values[edge:] += 20
    values[at] += 50 * sign
    values[beside := at - 1 if at else 1] += 90 * sign  # a disturbed run, which must not stand in for it
    kept = [int(point.run_id) for point in trends.thinned(line_of(values, {beside}), SPEED)]
    assert {0, at, length - 1} <= set(kept)
    assert len(kept) < 1.1 * trends.MAX_POINTS
    assert min(n for n in kept if n >= edge) - max(n for n in kept if n < edge) <= length / 100 + 1


def test_the_band_holds_most_runs_and_ignores_spikes_and_disturbed_ones():
    values = np.random.default_rng(0).normal(100, 3, 600)
    values[:5], values[5:200] = 500, 50
    (band,) = trends.bands(line_of(values, range(5, 200)), SPEED)
    assert 0.92 < np.mean((band.low < values[200:]) & (values[200:] < band.high)) < 0.98
    assert not trends.bands(line_of(values[-4:]), SPEED)


def test_times_are_on_the_viewers_clock_and_changes_are_from_the_baseline():
    dot, _ = drawn([replace(line_of([110, 90]), baseline=100)], ZoneInfo("Asia/Tokyo")).dots
    assert (f"{dot.time:%F %H:%M}", dot.value) == ("2026-01-01 11:00", 10)
    assert dot.tip.startswith("Thu 1 Jan 2026, 11:00 JST\nValue: 110 units/s")


@pytest.mark.parametrize(("baseline", "title", "value"), [(None, "(%)", 75), (0.5, "Change (points)", 25)])
def test_a_share_is_drawn_in_the_unit_of_its_axis(baseline, title, value):
    chart = trend_chart([replace(line_of([0.75]), baseline=baseline)], ACCURACY, "Accuracy", UTC)
    assert (chart.y_title.endswith(title), chart.dots[0].value) == (True, value)


def test_a_disturbed_run_is_hollow_and_off_the_line():
    chart = drawn([line_of([100, 50, 101], disturbed={1})])
    assert [dot.is_hollow for dot in chart.dots] == [False, True, False]
    assert [[value for _, value in curve.points] for curve in chart.curves] == [[100, 101]]


@pytest.mark.parametrize(
    ("value", "shown"), [(0, "0%"), (0.9999, "99.9%"), (1, "100%"), (0.00123, "0.123%"), (None, "unknown")]
)
def test_shares_are_percentages_that_do_not_round_to_all(value, shown):
    assert words.figure(value, ACCURACY) == shown


def test_a_failed_run_breaks_the_line_and_an_upgrade_is_marked(db):
    stored = [store_run(db, night, marks={"commit": "new" if night > 2 else "old"}) for night in (0, 1, 3, 4)]
    failed = planned(RunRequest("stub"), NO_CONFIG, "schedule")
    record_and_judge(db, failed, Outcome("failed", "it broke", FIRST_NIGHT + timedelta(days=2)), NO_CONFIG)
    (series,) = history.series_of_workload(db, stored[0].workload_id)
    chart = drawn([trends.load_line(db, stored[0], series.series_id, "line")])
    assert [len(curve.points) for curve in chart.curves] == [2, 2]
    assert [dot.link for dot in chart.dots if "it broke" in dot.tip] == [f"runs?run={failed.run_id}"]
    assert trends.upgrades(db, series.workload_id) == [(stored[2].started_at, "commit", "commit old → new")]


def test_a_gain_whose_outputs_changed_is_not_drawn_as_an_improvement(db):
    stored = [store_run(db, night, speed=100 if night < 7 else 140) for night in range(12)]
    (gain,) = incidents.improvements(db, stored[0].started_at)[0].alerts
    line = trends.load_line(db, stored[0], gain.series_id, "line")
    assert [drawn([replace(line, doubted=each)]).rules[0].colour for each in ([], [gain])] == [
        GREEN,
        VERMILION,
    ]


def test_a_trend_with_every_mark_is_valid_svg():
    line = line_of([100, 101, 99, 100, 102, 70])
    first, moment = line.points[0], line.points[-1].started_at
    alert = Alert("a", "regression", "confirmed", "b", moment, "It fell.")
    more = {"failures": [trends.Failure("f", moment, "why")], "excluded": [trends.Excluded(first, "why")]}
    chart = trend_chart([replace(line, alerts=[alert], **more)], SPEED, "Speed", UTC, [trends.Mark(moment, "a", "b")])
    seen = plots.read(as_html(chart))
    assert len(minidom.parseString(seen.svg).getElementsByTagName("circle")) == len(seen.runs()) == 6
    assert (len(seen.targets), len(chart.rules), len(chart.areas)) == (9, 2, 1)


def test_a_series_that_a_setting_ended_is_drawn_beside_its_successor(service):
    stored = [store_run(service.db, night, size=1 + night // 2) for night in range(4)]
    store_run(service.db, 5, size=9, origin="cli")
    chain, (mark,) = trends.lineage(service.db, stored[3])
    assert (chain, mark.text) == ([stored[0].workload_id, stored[3].workload_id], "A new series, with size 2")
    (chart,) = trend_plots(page("trends", workload=stored[3].workload_id)).values()
    assert [each.tip.split("\n")[0] for each in chart.runs()] == ["stub · size 2"] * 2 + ["stub · size 1"] * 2
    assert "No value in these days" in text(page("trends", **{"from": "2027-01-01"}))


def test_an_excluded_run_leaves_the_trend_and_its_alert_until_it_is_put_back(service):
    db = service.db
    *_, bad = [store_run(db, night, speed=5 if night == 3 else 100) for night in range(4)]
    (alert,) = [each for each in alerts.still_open(db) if each.kind == "check"]
    with pytest.raises(InputError, match="say why"):
        client_of(service).exclude(bad.run_id, " ")
    client_of(service).exclude(bad.run_id, "a fan had failed")
    assert (len(history.points(db, alert.series_id)), alerts.still_open(db)) == (3, [])
    assert client_of(service).query(
        "SELECT exclusion FROM results JOIN runs USING (run_id) WHERE NOT is_point"
    ).rows == [["a fan had failed"]]
    assert re.search("100 units/s 95%: 97.0 to 103 unchanged", text(page("overview")))
    client_of(service).exclude(bad.run_id, None)
    assert alerts.find(db, alert.alert_id).state == "confirmed"


def test_excluding_a_workloads_only_run_closes_its_alert(service):
    client_of(service).exclude(store_run(service.db, speed=5).run_id, "a slip")
    assert alerts.still_open(service.db) == []


def test_a_benchmark_whose_runs_are_all_excluded_lists_them_on_trends(service):
    stored, kept = [store_run(service.db, night) for night in range(2)], store_run(service.db, 0, size=2, origin="cli")
    for run in stored:
        client_of(service).exclude(run.run_id, "a slip")
    shown = text(page("trends", workload=stored[0].workload_id))
    assert ("Every run is excluded" in shown, shown.count("a slip")) == (True, 2)
    assert page("trends").multiselect[0].value == [kept.workload_id]


def test_a_paused_schedule_queues_nothing_is_not_overdue_and_catches_nothing_up(home):
    config = configured(home, '[benchmarks.b]\nsuite = "stub"\nschedule = "0 2 29 2 *"')
    with started(home, config) as service:
        service.scheduler.pause("b", True)
    with started(home, config) as service:
        service.scheduler.queue_due(later := now() + timedelta(days=3000))
        service.watch(later)
        assert (runs.recent(service.db, 9), alerts.still_open(service.db)) == ([], [])
        service.scheduler.pause("b", False)
        service.scheduler.queue_due(now())
        assert (runs.recent(service.db, 9), schedules.paused(service.db)) == ([], {})
        service.scheduler.queue_due(later)
        assert len(runs.recent(service.db, 9)) == 1


def test_a_decision_outlasts_the_exclusion_of_its_first_run(service):
    stored = [store_run(service.db, night, speed=5 if night else 100) for night in range(4)]
    triage(service.db, alerts.still_open(service.db)[0].incident_id, "accept", "as planned", service.config)
    client_of(service).exclude(stored[1].run_id, "a slip")
    assert alerts.still_open(service.db) == []
