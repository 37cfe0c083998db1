"""Reports, and the capacity and cost in them."""

import html
import os
import re
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from bench.config.data_dir import Home
from bench.history.highest_load import capacities, cost_per_million
from bench.history.report_request import ReportRequest
from bench.regressions.triage import triage
from bench.runner.outcome import Outcome
from bench.scheduling.request import RunRequest
from bench.spec.errors import InputError
from dashboard.report import pictures, render
from storage.database import Database
from storage.queries import alerts
from storage.records import Result
from tests.support.helpers import (
    FIRST_NIGHT,
    NO_CONFIG,
    configured,
    inferwatch,
    planned,
    record_and_judge,
    serving,
    store_run,
)
from tests.support.pages import MARKUP

JANUARY = ReportRequest("2026-01-01", "2026-01-31")


def read(source):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", source, flags=re.DOTALL)).split())


@pytest.fixture
def titles_for_charts(monkeypatch):
    """Drawing takes a process."""
    monkeypatch.setattr(pictures, "draw", lambda charts: [f"Chart: {each['title']['text']}" for each in charts])


SWEEP = [
    Result("output_tokens_per_s", v, params={"prompt_tokens": 9, "concurrency": n})
    for n, v in ((1, 50), (8, 400), (32, 300))
]


@pytest.mark.parametrize(
    ("highest", "load", "speed", "is_top"), [(8.0, 8, 400, False), (32.0, 32, 300, True), (None, None, None, False)]
)
def test_capacity_is_the_speed_at_the_highest_load_within_the_limits(highest, load, speed, is_top):
    limits = {"max_ttft_ms": 500, "min_within_limits": 0.95}
    (found,) = capacities([*SWEEP, Result("highest_concurrency", highest, params={"prompt_tokens": 9} | limits)])
    assert (found.limits, found.load.get("concurrency"), found.is_top_of_sweep) == (limits, load, is_top)
    assert (found.speed and found.speed.value) == speed


def test_without_limits_capacity_is_at_the_fastest_load():
    (unlimited,) = capacities(SWEEP)
    assert (unlimited.limits, unlimited.load) == ({}, {"concurrency": 8})


def test_the_cost_of_a_million_tokens_follows_from_the_hourly_price():
    assert cost_per_million(3.6, 1000) == pytest.approx(1)


@pytest.fixture(scope="module")
def regressed(tmp_path_factory):
    """A database of ten nights, with an acknowledged regression from the eighth on."""
    with closing(Database(tmp_path_factory.mktemp("regressed"))) as db:
        for night in range(10):
            store_run(db, night, speed=100 if night < 7 else 70, marks={"commit": MARKUP if night > 6 else "old"})
        triage(db, alerts.still_open(db)[0].alert_id, "acknowledge", "the new kernel", NO_CONFIG)
        yield db


@pytest.fixture(scope="module")
def january(regressed):
    return render(regressed, NO_CONFIG, JANUARY)


def test_a_report_has_regressions_with_their_causes(january):
    assert re.search(
        rf"10 runs.*Speed went from 100 to 70.0.*the new kernel.*Commit old {re.escape(MARKUP)}", read(january)
    )


def test_a_report_holds_its_charts(january):
    assert "<svg" in january


def test_a_report_refers_to_no_other_file(january):
    assert not re.search(r"<(script|img|link|iframe|a )", january)


def test_a_report_opens_with_its_largest_regression(january):
    assert re.search(
        r"2026 1 incident stood in these days. It is in stub .*?\. Speed went from 100 to 70", read(january)
    )


def test_a_report_leaves_out_a_regression_after_its_days(regressed):
    assert "Regressions None" in read(render(regressed, NO_CONFIG, ReportRequest("2026-01-01", "2026-01-05")))


def test_a_report_without_alerts_has_trends(regressed):
    assert render(regressed, NO_CONFIG, ReportRequest("2026-01-01", "2026-01-05")).count("<circle") == 5


def test_days_in_which_every_run_failed_say_so_and_show_the_weeks_before(db):
    store_run(db)
    failed = replace(planned(RunRequest("stub"), NO_CONFIG, "cli"), queued_at=FIRST_NIGHT + timedelta(days=8))
    record_and_judge(db, failed, Outcome("failed", "no server"), NO_CONFIG)
    shown = read(render(db, NO_CONFIG, ReportRequest("2026-01-08", "2026-01-14")))
    assert re.search(r"nothing was measured on main. 1 run \(1 failed\).*Speed higher is better", shown)


def test_a_chart_is_also_drawn_at_the_width_of_a_phone(regressed):
    pair = [row["run_id"] for row in regressed.rows("SELECT run_id FROM runs ORDER BY started_at")[6:8]]
    page = render(regressed, NO_CONFIG, ReportRequest(runs=pair))
    wide, narrow = (int(re.search(rf'"{kind}"><svg[^>]* width="(\d+)', page)[1]) for kind in ("wide", "narrow"))
    assert narrow <= 360 < wide


@pytest.mark.usefixtures("titles_for_charts")
def test_a_report_of_two_runs_has_its_largest_change_and_then_a_chart(regressed):
    pair = [row["run_id"] for row in regressed.rows("SELECT run_id FROM runs ORDER BY started_at")[6:8]]
    shown = read(render(regressed, NO_CONFIG, ReportRequest(runs=pair)))
    assert re.search(r"Speed: inconclusive, -30.0% \(.*Chart: Candidate against baseline.*Verdict", shown)


def test_a_price_that_cannot_be_used_is_explained(regressed):
    assert "There is no cost to give" in render(regressed, NO_CONFIG, replace(JANUARY, hourly_price=2))


@pytest.fixture(scope="module")
def measured(tiny, tmp_path_factory):
    """A pair of runs on a file of prompts, a throughput run, and their report with a price for the hardware."""
    folder = tmp_path_factory.mktemp("measured")
    home = Home.open(folder / "home")
    (prompts := folder / "prompts.txt").write_text("the secret plan")
    small = {"suite": "numerics", "prompts": str(prompts), "cases": 1, "batch_sizes": 1, "output_tokens": 4}
    with closing(Database(home.path)) as db:
        pair = [store_run(db, night, model=tiny(seed=night), **small).run_id for night in range(2)]
        run = store_run(db, suite="throughput", model=tiny(), prompt_tokens=4, output_tokens=2, method="greedy")
        config = configured(home, f'currency = "EUR"\n[hourly_price]\n"{run.hardware}" = 2.5')
        yield SimpleNamespace(db=db, config=config, pair=pair, priced=read(render(db, config, JANUARY)))


def test_a_report_prices_tokens(measured):
    assert re.search("EUR per million output tokens.*None set.*at 2.5 an hour", measured.priced)


def test_without_an_hourly_price_a_report_has_no_cost(measured):
    assert "per million" not in read(render(measured.db, NO_CONFIG, JANUARY))


def test_a_report_of_days_holds_no_prompt(measured):
    assert "secret" not in measured.priced


def test_a_report_of_two_runs_holds_no_prompt(measured):
    assert "secret" not in read(render(measured.db, measured.config, ReportRequest(runs=measured.pair)))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"since": "03/04/2026"}, "is no day. Write it as"),
        ({"since": "2026-02-01", "until": "2026-01-01"}, "Swap the two"),
        ({"since": "2026-02-01", "runs": ["a", "b"]}, "some days, or of two runs"),
        ({"runs": ["a", "b"]}, "there is no run 'a'"),
        ({"hourly_price": -1}, "a number above 0"),
    ],
)
def test_a_wrong_request_is_explained(db, fields, message):
    with pytest.raises(InputError, match=message):
        render(db, NO_CONFIG, ReportRequest(**fields))


@pytest.fixture
def pair(home):
    with closing(Database(home.path)) as db:
        return [store_run(db, night).run_id for night in range(2)]


@pytest.mark.usefixtures("pair")
def test_the_command_writes_a_report_of_days_without_a_service(home, tmp_path):
    done = inferwatch(home, "report", "--from", "2026-01-01", "--to", "2026-01-02", cwd=tmp_path)
    assert "2 runs (2 succeeded)" in read((tmp_path / done.stdout.strip()).read_text())


def test_the_command_writes_a_report_of_two_runs_beside_a_service(home, pair, tmp_path):
    with serving(home):
        assert inferwatch(home, "report", "--compare", *pair, "-o", tmp_path / "two.html").returncode == 0
    assert "stub: inconclusive" in read((tmp_path / "two.html").read_text())


def test_without_limits_a_rate_counts_only_as_far_as_it_was_served():
    measured = {"output_tokens_per_s": (100, 301), "goodput_per_s": (1, 3)}
    results = [
        Result(name, v, params={"rate": rate})
        for name, own in measured.items()
        for rate, v in zip((1, 50), own, strict=True)
    ]
    (found,) = capacities(results)
    assert (found.load, found.is_top_of_sweep) == ({"rate": 3}, False)


def test_a_report_whose_charts_crash_is_written_without_them(home, tmp_path):
    with closing(Database(home.path)) as db:
        pair = [store_run(db, night, speed=5 if night else 100).run_id for night in range(2)]
    (tmp_path / "vl_convert.py").write_text("import os\nos.abort()")  # as its engine does under `ulimit -v`
    variables = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{os.environ['PYTHONPATH']}"}
    done = inferwatch(home, "report", "--compare", *pair, "-o", tmp_path / "out.html", env=variables)
    assert done.returncode == 0
    assert re.search("The chart could not be drawn.*Verdict", read((tmp_path / "out.html").read_text()))
