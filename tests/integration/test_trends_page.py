"""What the Trends page draws, and what it says of the rest."""

import re
from contextlib import closing
from datetime import timedelta
from urllib.parse import parse_qs
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.config.data_dir import Home
from bench.service.service import Service
from dashboard import state
from dashboard.components import widgets
from dashboard.data import trends
from storage.queries import browsing
from storage.records import now
from tests.support.helpers import NO_CONFIG
from tests.support.pages import control, drawn, page, source, text, trend_plots
from tests.support.result_files import nightly_csv, take

STEADY = [100, 101, 99]


def line(benchmark, concurrency=8, values=STEADY, **columns):
    return {"benchmark": benchmark, "values": values, "concurrency": concurrency, "metric": "speed"} | columns


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """One service for all of these tests, which only read, and the workload of each benchmark."""
    folder = tmp_path_factory.mktemp("trends")
    files = [
        nightly_csv(
            *(
                line("a"),
                line("b"),
                line("b", 16),
                line("elsewhere", 16),
                line("long", values=range(100, 140), metric="n"),
            ),
            *(line("sweep", 2**n, [100] * 8 + [60 if n == 7 else 100] * 5) for n in range(8)),
            line("excluded", values=[100, 101, 5]),
            line("ms", values=[100], metric="latency", unit="ms"),
        ),
        nightly_csv(line("tok", unit="tok/s"), line("s", values=[0.1], metric="latency", unit="s")),
        nightly_csv(line("requests", unit="requests/s")),
        nightly_csv(line("old"), last=timedelta(days=20)),
    ]
    with closing(Service(Home.open(folder / "home"), NO_CONFIG)) as service:
        for content in files:
            take(service.db, folder / "nights.csv", content)
        state.bind(service)
        latest = {run.benchmark: run for run in browsing.latest(service.db)}
        state.client().exclude(latest["excluded"].run_id, "a fan had failed")
        yield service, latest


@pytest.fixture
def trend(history):
    """Opens the page on the benchmarks of those names."""
    service, latest = history
    state.bind(service)
    return lambda *names, **more: page("trends", workload=[latest[name].workload_id for name in names], **more)


def values(app):
    return [round(each.value) for chart in trend_plots(app).values() for each in chart.runs()]


def test_a_colour_stays_with_its_benchmark_on_every_chart_and_in_every_selection(trend):
    both, alone = trend("b", "a"), trend("b")
    first, *others = [chart.colours() for app in (both, alone) for chart in trend_plots(app).values()]
    assert len(first) == 2
    assert others == [first[:1]] * 3
    assert text(both).endswith("b a b")  # the legends


@given(st.lists(st.integers(0, 30).map(str), min_size=1, max_size=trends.MAX_WORKLOADS, unique=True))
def test_a_workload_has_its_own_colour_unless_an_earlier_one_in_the_overlay_has_that(picked):
    found = trends.colours(picked, [str(each) for each in range(31)])
    own = [int(each) % trends.MAX_WORKLOADS for each in picked]
    assert len(set(found.values())) == len(picked)
    assert all(found[picked[own.index(colour)]] == colour for colour in own)


@pytest.mark.parametrize(("names", "expected"), [(("a", "tok"), STEADY * 2), (("ms", "s"), [100, 100])])
def test_units_of_the_same_quantity_share_a_chart(trend, names, expected):
    assert values(trend(*names)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ("requests", "requests is in requests/s, which cannot be converted to tokens/s."),
        ("ms", "ms does not measure speed."),
        ("old", "No value in these days: old at concurrency 8."),
        ("elsewhere", "No baseline to be relative to: elsewhere at concurrency 16."),
    ],
)
def test_a_benchmark_that_is_not_drawn_is_named_with_the_reason(history, trend, other, reason):
    app = trend("a", other, range="7", relative=history[1]["a"].workload_id, together="1")
    assert f"not drawn {reason}" in text(app)
    assert len(values(app)) == len(STEADY)


def test_the_benchmarks_beyond_the_colours_are_named(trend):
    assert "leaves out b." in text(trend("a", "tok", "ms", "s", "old", "requests", "elsewhere", "b"))


def test_a_quick_range_takes_the_place_of_the_dates(trend):
    app = trend("long", **{"from": f"{now() + timedelta(days=2):%Y-%m-%d}"})
    assert not trend_plots(app)
    assert values(drawn(app.button_group[0].set_value("30"))) == list(range(110, 140))


def test_dates_in_the_wrong_order_are_called_so(trend):
    assert "From is after To" in text(trend("a", **{"from": "2026-02-02", "to": "2026-02-01"}))


def test_a_link_shows_the_same_runs_in_every_time_zone(trend, monkeypatch):
    days, seen = {"from": f"{now() - timedelta(days=6):%Y-%m-%d}", "to": f"{now() - timedelta(days=3):%Y-%m-%d}"}, []
    for zone in ("Etc/GMT+12", "Etc/GMT-14"):
        monkeypatch.setattr(widgets, "zone", lambda zone=zone: ZoneInfo(zone))
        seen.append(values(trend("long", **days)))
    assert seen[0] == seen[1] != []


def test_the_last_benchmark_can_be_removed(trend):
    app = drawn(trend("a").multiselect[0].set_value([]))
    assert (app.multiselect[0].value, text(app)) == ([], "Choose a benchmark.")


def test_a_filter_keeps_the_chosen_benchmarks_that_pass_it(trend):
    picked = (app := trend("a", "old")).multiselect[0].value
    assert drawn(control(app.selectbox, "Hardware").set_value("H100")).multiselect[0].value == picked


def test_an_alert_at_the_end_of_a_long_sweep_is_on_the_first_page(trend):
    assert next(iter(trend_plots(trend("sweep")))) == "Concurrency 128"


@pytest.mark.usefixtures("trend")
def test_an_incident_links_to_its_point_whose_legend_has_only_the_marks_that_are_drawn():
    link = next(each for each in page("alerts", find="sweep").get("page_link") if each.proto.label == "Trends")
    app = page("trends", **parse_qs(link.proto.query_string))
    assert list(trend_plots(app)) == ["Concurrency 128"]
    assert "a run; click to open it open alert -40.0% confirmed regression" in text(app)


def test_an_open_alert_that_began_before_the_range_is_listed(trend):
    assert "-40.0% confirmed regression" in text(trend("sweep", **{"from": f"{now() - timedelta(days=2):%Y-%m-%d}"}))


def test_an_excluded_run_is_marked_and_listed(history, trend):
    app, run_id = trend("excluded"), history[1]["excluded"].run_id
    (chart,) = trend_plots(app).values()
    assert ([each.link for each in chart.targets if "Excluded" in each.tip], values(app)) == (
        [f"runs?run={run_id}"],
        [100, 101],
    )
    assert re.search(f"(?s)excluded run.*</figure>.*runs.run={run_id}.*a fan had failed", source(app))
