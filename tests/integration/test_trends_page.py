"""What the Trends page draws, and what it says of the rest."""

import re
from datetime import timedelta
from urllib.parse import parse_qs
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dashboard import state
from dashboard.components import widgets
from dashboard.data import trends
from storage.queries import browsing
from storage.records import now
from tests.integration.test_trends import rows
from tests.support.pages import charts, control, drawn, page, source, text
from tests.support.result_files import nightly_csv, take

STEADY = [100, 101, 99]


@pytest.fixture
def bring(service, tmp_path):
    """Imports those lines, and gives the workload of each benchmark."""

    def imported(*lines, **more):
        take(service.db, tmp_path / "nights.csv", nightly_csv(*lines, **more))
        return {run.benchmark: run.workload_id for run in browsing.latest(service.db)}

    return imported


def line(benchmark, concurrency=8, values=STEADY, **columns):
    return {"benchmark": benchmark, "values": values, "concurrency": concurrency} | columns


def colours(chart):
    scale = next(each["encoding"]["color"]["scale"] for each in chart["layer"] if "color" in each["encoding"])
    return dict(zip(scale["domain"], scale["range"], strict=True))


def values(app):
    return [row["value"] for chart in charts(app).values() for row in rows(chart, "stretch")]


def test_a_colour_stays_with_its_benchmark_on_every_chart_and_in_every_selection(bring):
    ids = bring(line("a"), line("b"), line("b", 16))
    both, alone = (page("trends", workload=picked) for picked in ([ids["a"], ids["b"]], ids["b"]))
    first, *others = [colours(chart) for app in (both, alone) for chart in charts(app).values()]
    assert first["a"] != first["b"]
    assert others == [{"b": first["b"]}] * 3
    assert text(both).endswith("a b b")  # the legends


@given(st.lists(st.integers(0, 30).map(str), min_size=1, max_size=trends.MAX_WORKLOADS, unique=True))
def test_no_two_workloads_in_an_overlay_share_a_colour(picked):
    found = trends.colours(picked, [str(each) for each in range(31)])
    assert len(set(found.values())) == len(picked)
    assert found[picked[0]] == int(picked[0]) % trends.MAX_WORKLOADS


@pytest.mark.parametrize(("unit", "other", "value"), [("tokens/s", "tok/s", 100), ("ms", "s", 0.1)])
def test_units_of_the_same_quantity_share_a_chart(bring, unit, other, value):
    ids = bring(line("a", values=[100], unit=unit, metric="x"), line("b", values=[value], unit=other, metric="x"))
    assert values(page("trends", workload=[ids["a"], ids["b"]])) == [100, pytest.approx(100)]


@pytest.mark.parametrize(
    ("other", "days_ago", "reason"),
    [
        ({"unit": "requests/s"}, 0, "b is in requests/s, which cannot be converted to tokens/s."),
        ({"metric": "ttft_ms", "unit": "ms"}, 0, "b does not measure speed."),
        ({}, 20, "No value in these days: b at concurrency 8."),
        ({"concurrency": 16}, 0, "No baseline to be relative to: b at concurrency 16."),
    ],
)
def test_a_benchmark_that_is_not_drawn_is_named_with_the_reason(bring, other, days_ago, reason):
    known = {"metric": "speed", "unit": "tokens/s"}
    bring(line("a", **known))
    ids = bring(line("b", **known | other), last=timedelta(days=days_ago))
    app = page("trends", workload=[ids["a"], ids["b"]], range="7", relative=ids["a"], together="1")
    assert f"not drawn {reason}" in text(app)
    assert len(values(app)) == len(STEADY)


def test_the_benchmarks_beyond_the_colours_are_named(bring):
    ids = bring(*(line(name, values=[1]) for name in "abcdefgh"))
    assert "leaves out h." in text(page("trends", workload=[ids[name] for name in "abcdefgh"]))


def test_a_quick_range_takes_the_place_of_the_dates(bring):
    bring(line("a", values=[100] * 40))
    app = page("trends", **{"from": f"{now() + timedelta(days=2):%Y-%m-%d}"})
    assert not charts(app)
    assert len(values(drawn(app.button_group[0].set_value("30")))) == 30


def test_dates_in_the_wrong_order_are_called_so(bring):
    bring(line("a"))
    assert "From is after To" in text(page("trends", **{"from": "2026-02-02", "to": "2026-02-01"}))


def test_a_link_shows_the_same_runs_in_every_time_zone(bring, monkeypatch):
    bring(line("a", values=list(range(100, 110))))
    days, seen = {"from": f"{now() - timedelta(days=6):%Y-%m-%d}", "to": f"{now() - timedelta(days=3):%Y-%m-%d}"}, []
    for zone in ("Etc/GMT+12", "Etc/GMT-14"):
        monkeypatch.setattr(widgets, "zone", lambda zone=zone: ZoneInfo(zone))
        seen.append(values(page("trends", **days)))
    assert seen[0] == seen[1] != []


def test_the_last_benchmark_can_be_removed(bring):
    bring(line("a"))
    app = drawn(page("trends").multiselect[0].set_value([]))
    assert (app.multiselect[0].value, text(app)) == ([], "Choose a benchmark.")


def test_a_filter_keeps_the_chosen_benchmarks_that_pass_it(bring):
    ids = bring(line("a"), line("b"))
    bring(line("c"))
    app = page("trends", workload=[ids["a"], ids["b"]])
    assert drawn(control(app.selectbox, "Hardware").set_value("H100")).multiselect[0].value == [ids["a"], ids["b"]]


def test_an_alert_at_the_end_of_a_long_sweep_is_on_the_page_that_a_link_opens(bring):
    bring(*(line("a", 2**n, [100] * 8 + [60 if n == 7 else 100] * 5) for n in range(8)))
    assert next(iter(charts(page("trends")))) == "Concurrency 128"
    link = next(each for each in page("alerts").get("page_link") if each.proto.label == "Trends")
    assert "-40.0% confirmed regression" in text(app := page("trends", **parse_qs(link.proto.query_string)))
    assert len(charts(app)) == 1


def test_an_excluded_run_is_marked_and_listed(service, bring):
    bring(line("a", values=[100, 101, 5]))
    state.client().exclude(run_id := browsing.latest(service.db)[0].run_id, "a fan had failed")
    app = page("trends")
    (chart,) = charts(app).values()
    assert ([row["link"] for row in rows(chart, "Excluded")], values(app)) == ([f"runs?run={run_id}"], [100, 101])
    assert re.search(f"excluded run.*runs.run={run_id}.*a fan had failed", source(app))


def test_the_legend_has_only_the_marks_that_are_drawn(bring):
    bring(line("a", values=STEADY * 4 + [70] * 5))
    assert "a run; click to open it usual spread between runs open alert -30.0%" in text(page("trends"))
