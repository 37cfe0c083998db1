"""Loads that a server cannot take, streams that never end, and rates under arrivals."""

import heapq
import json
import random
import sys
from dataclasses import replace
from datetime import timedelta
from itertools import product

import pytest

from bench.history.highest_load import capacities
from bench.runner.outcome import Outcome
from bench.scheduling.request import RunRequest
from bench.spec.errors import RunError
from bench.suites.throughput.served.profiles import poisson_arrivals
from storage.queries import alerts
from storage.records import Check, Result, Sample
from tests.integration.test_backends import run
from tests.support.helpers import (
    FIRST_NIGHT,
    NO_CONFIG,
    conclusions,
    details,
    inferwatch,
    only,
    planned,
    record_and_judge,
    result,
    warnings,
)
from tests.support.loads import every, measure, steady, summary
from tests.support.mock_server import mock_server
from tests.support.servers.imitations import imitation

SWEEP = {"concurrency": [1, 2, 8, 9], "requests": 9}


def levels(events, metric):
    return [each.params["concurrency"] for each in only(Result, events) if each.metric == metric]


@pytest.fixture(scope="module", params=list(product(["openai", "tgi"], [{}, {"max_ttft_ms": 60_000}])), ids=str)
def overloaded(request):
    """The events of a sweep on a server that takes four requests at once."""
    kind, limits = request.param
    with imitation(kind, most_running=4, step_s=0.01) as server:
        return run("throughput", server, **SWEEP, **limits)


def test_an_overload_ends_the_sweep(overloaded):
    assert levels(overloaded, "error_rate") == [1, 2, 8]


def test_only_the_loads_below_an_overload_have_latencies(overloaded):
    assert levels(overloaded, "ttft_ms") == [1, 2]


def test_the_highest_load_is_the_last_below_an_overload(overloaded):
    assert result(overloaded, "highest_concurrency").value == 2
    assert "The highest concurrency" in conclusions(overloaded)


def test_an_overload_fails_no_check(overloaded):
    assert all(check.passed for check in only(Check, overloaded))


def test_the_report_takes_the_last_good_load_for_the_capacity():
    with imitation("openai", most_running=4, step_s=0.01) as server:
        (found,) = capacities(only(Result, run("throughput", server, **SWEEP)))
    assert (found.load, found.is_top_of_sweep) == ({"concurrency": 2}, False)


def test_an_overload_at_one_prompt_length_leaves_the_other_sweeps_alone():
    def refuse(_path, body):
        return (429, "busy") if body["max_tokens"] > 1 and len(body["messages"][0]["content"].split()) > 80 else None

    with mock_server(refuse=refuse) as server:
        events = measure(server, prompt_tokens=[100, 40], concurrency=[1, 2])
    assert [each.params["prompt_tokens"] for each in only(Result, events) if each.metric == "ttft_ms"] == [40, 40]


def test_a_launched_server_that_dies_half_way_leaves_the_finished_loads_their_results(home):
    launch = f"{sys.executable} -m tests.support.mock_server {{port}} 0.05 --dies-at-open 3"
    home.config.write_text(f"[servers.s]\nlaunch = {json.dumps(launch)}")
    settings = ["server=s", "concurrency=1,2,4,5", "requests=5", "output_tokens=4"]
    done = inferwatch(home, "run", "throughput", "--json", *(f"--set={each}" for each in settings))
    report = json.loads(done.stdout)
    assert (report["status"], done.returncode) == ("succeeded", 1)
    assert [each["params"]["concurrency"] for each in report["results"] if each["metric"] == "ttft_ms"] == [1, 2]
    assert "stopped answering at prompt tokens 128, concurrency 4" in report["checks"][0]["message"]
    assert any("stopped by itself" in warning for warning in report["warnings"])


def test_a_sweep_that_runs_out_of_time_keeps_its_finished_loads():
    with mock_server() as server:
        server.fault = lambda _: "hang" if server.most_open > 1 else None
        server.seconds = 0.05
        events = measure(server, concurrency=[1, 4], requests=4, timeout_s=6, max_ttft_ms=60_000)
    assert (levels(events, "ttft_ms"), result(events, "highest_concurrency").value) == ([1], 1)
    (failed,) = (each for each in only(Check, events) if not each.passed)
    assert (failed.name, "at prompt tokens 40, concurrency 4" in failed.message) == ("in_time", True)


def test_a_rate_that_piles_up_is_given_up():
    with mock_server(seconds=0.02) as server:
        events = measure(server, concurrency=1, rate=200, requests=5000)
    assert (result(events, "kept_up").value, len(server.bodies) < 1000) == (0, True)
    assert "behind the cap on concurrency" in warnings(events)


def test_a_load_that_was_given_up_with_nothing_but_failures_is_overloaded():
    raw = {"failed": 1, "sent_s": 0, "ended_s": 120, "wait_ms": 0}
    failed = [Sample(str(n), "request", name, value, {"rate": 99}) for n in range(50) for name, value in raw.items()]
    found = summary(arrivals(2, 40), failed, [Sample("all", "load", "piled_up", 1, {"rate": 99})], rate=(2, 99))
    assert (result(found, "error_rate", rate=99).value, result(found, "highest_rate").value) == (1, 2)


def test_speculative_keeps_the_concurrencies_below_an_overload():
    with (
        imitation("sglang", drafting=True) as drafting,
        imitation("sglang", most_running=3, step_s=0.01) as plain,
    ):
        events = run("speculative", drafting, plain, concurrency=[1, 6, 8])
    assert set(levels(events, "speedup")) == {1}
    assert (result(events, "speedup").n, result(events, "identical_rate").value) == (2, 1)
    assert "failed at concurrency 6" in warnings(events)


@pytest.mark.parametrize("is_baseline_launched", [False, True])
def test_speculative_keeps_its_finished_rounds_when_a_launched_server_dies(home, is_baseline_launched):
    serve = f"{sys.executable} -m tests.support.mock_server {{port}} 0.05"
    with mock_server() as plain:
        launch = json.dumps(f"{serve} timings --dies-at-open 3")
        baseline = f"launch = {json.dumps(serve)}" if is_baseline_launched else f"url = '{plain.url}'"
        home.config.write_text(f"[servers.on]\nlaunch = {launch}\n[servers.off]\n{baseline}")
        settings = ["server=on", "baseline=off", "concurrency=1,4", "cases=1", "output_tokens=4", "repeats=2"]
        done = inferwatch(home, "run", "speculative", "--json", *(f"--set={each}" for each in settings))
    report = json.loads(done.stdout)
    assert {each["params"]["concurrency"] for each in report["results"] if each["metric"] == "speedup"} == {1}
    assert [check["name"] for check in report["checks"] if not check["passed"]] == ["server_up"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("keep-alives", "no output for 1 s"),
        ("empty chunks", "no output for 1 s"),
        ("endless", "past the limit"),
        ("endless line", "past the limit"),
    ],
)
def test_a_stream_that_never_ends_is_given_up(fault, message):
    def after_warm_up(body):
        return fault if body["max_tokens"] > 8 else None

    with mock_server(fault=after_warm_up) as server, pytest.raises(RunError, match=message):
        measure(server, silence_timeout_s=1 if "output" in message else 60, request_timeout_s=30)


def test_an_endless_reply_is_left_soon_after_its_limit():
    with mock_server(fault=every(10, "endless")) as server:
        (failure,) = details(measure(server), "failure")
    assert len(failure["output"].split()) < 1000


def arrivals(rate, count, *, places=10**6, seconds=lambda: 10, slowdown=1):
    """The samples of a server with so many places, whose replies of 101 tokens take that long."""
    free, point = [0.0] * min(places, count), {"rate": rate}
    yield Sample("all", "load", "warm_up_tpot_ms", 100 / slowdown, point)
    for n, due in enumerate(poisson_arrivals(count, rate, random.Random(0))):
        begun, length = max(due, heapq.heappop(free)), seconds()
        heapq.heappush(free, begun + length)
        raw = {"failed": 0, "wait_ms": 0, "output_tokens": 10 * length + 1, "chunks": 10 * length + 1, "tpot_ms": 100}
        raw |= {"ttft_ms": 1000 * (begun - due), "e2e_ms": 1000 * (begun + length - due)}
        raw |= {"sent_s": due, "ended_s": begun + length}
        yield from (Sample(str(n), "request", metric, value, point) for metric, value in raw.items())


@pytest.mark.parametrize("count", [8, 40, 400])
def test_a_rate_that_the_server_keeps_up_with_does_not_depend_on_the_length_of_the_run(count):
    found = summary(arrivals(2, count), rate=(2,))
    figures = [result(found, name).value for name in ("requests_per_s", "output_tokens_per_s", "mean_concurrency")]
    assert figures[:2] == pytest.approx([2, 202])
    assert figures[2] == pytest.approx(20) if count > 20 else figures[2] <= count


def test_replies_of_many_lengths_leave_that_rate_alone():
    rng = random.Random(0)
    found = summary(arrivals(2, 40, seconds=lambda: rng.randint(1, 20)), rate=(2,))
    assert result(found, "requests_per_s").value == pytest.approx(2)


@pytest.mark.parametrize("count", [40, 400])
@pytest.mark.parametrize("places", [1, 10])
def test_beyond_the_servers_capacity_the_rate_is_that_capacity(places, count):
    found = summary(arrivals(2, count, places=places), rate=(2,))
    assert result(found, "requests_per_s").value == pytest.approx(places / 10, rel=0.03)


@pytest.mark.parametrize(
    ("rate", "count", "places", "seconds"), [(10, 5, 1, 0.5), (100, 40, 36, 10), (10, 200, 160, 20), (2, 20, 16, 10)]
)
def test_a_short_overload_gives_the_capacity_or_nothing(rate, count, places, seconds):
    found = summary(arrivals(rate, count, places=places, seconds=lambda: seconds), rate=(rate,))
    assert result(found, "requests_per_s").value in (None, pytest.approx(places / seconds, rel=0.03))
    assert result(found, "mean_concurrency").value <= count


@pytest.mark.parametrize(("limit_ms", "share"), [(1000, 1), (5, None)])
def test_an_unknown_time_per_token_is_no_missed_limit(limit_ms, share):
    samples = [each for each in steady(1, 100, 10) if each.metric != "tpot_ms"]
    found = summary(samples, max_tpot_ms=limit_ms)
    assert (result(found, "within_limits_rate").value, result(found, "highest_concurrency").value) == (share, share)
    assert "time per token is unknown" in warnings(found)


def test_the_rate_is_unknown_when_the_load_slows_replies_that_outlast_the_arrivals():
    found = summary(arrivals(2, 20, slowdown=3), rate=(2,), max_e2e_ms=60_000)
    assert (result(found, "output_tokens_per_s").value, result(found, "highest_rate").value) == (None, None)
    assert "Raise requests" in warnings(found)


def store_night(db, night, results):
    run, at = (
        planned(RunRequest("throughput", settings={"url": "localhost:1"}), NO_CONFIG, "schedule"),
        FIRST_NIGHT + timedelta(days=night),
    )
    record_and_judge(db, replace(run, queued_at=at), Outcome("succeeded", None, at, at, "w", results), NO_CONFIG)


def test_an_alert_on_errors_after_none_has_the_interval_of_its_counts(db):
    for night in range(12):
        store_night(db, night, [Result("error_rate", 0.05 * (night >= 6), n=100, params={"concurrency": 1})])
    (alert,) = alerts.still_open(db)
    assert (alert.change_low, alert.change_high) == pytest.approx((0.034, 0.070), abs=0.002)  # 30 of 600, after none


def test_a_server_that_newly_falls_behind_raises_an_alert(db):
    nights = [only(Result, summary(arrivals(2, 40, places=places), rate=(2,))) for places in (100, 5)]
    for night in range(12):
        store_night(db, night, nights[night >= 6])
    found = {alert.metric for alert in alerts.still_open(db) if alert.state == "confirmed"}
    assert found == {"kept_up", "output_tokens_per_s"}


def test_an_alert_on_goodput_without_limits_ends_with_its_series(db, monkeypatch):
    with monkeypatch.context() as earlier:  # when every goodput was judged
        earlier.setattr("bench.spec.suite.replace", lambda metric, **_: metric)
        for night in range(12):
            store_night(db, night, [Result("goodput_per_s", 9 if night < 6 else 3, params={"concurrency": 1})])
    assert [alert.metric for alert in alerts.still_open(db)] == ["goodput_per_s"]
    store_night(db, 12, only(Result, summary(steady(1, 100, 10))))
    assert not alerts.still_open(db)
