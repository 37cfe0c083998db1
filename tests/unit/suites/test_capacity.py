"""The search for the capacity, on simulated servers."""

import random
from dataclasses import replace
from statistics import median

import pytest

from bench.spec.errors import InputError
from bench.spec.settings import parse_settings
from bench.suites.throughput.served.brake import Brake
from bench.suites.throughput.served.capacity.arrivals import typical_arrivals
from bench.suites.throughput.served.capacity.edge import Evidence, locate
from bench.suites.throughput.served.capacity.results import search_results
from bench.suites.throughput.served.capacity.search import Search
from bench.suites.throughput.served.settings import Settings
from scripts.simulate_capacity import FOUR, MANY, ONE, Server, search, settings_for
from storage.records import Result
from tests.support.helpers import conclusions, only, result

QUICK = {"requests": 300}


def searched(server, axis, start=None, **others):
    """The findings, and the loads that were sent."""
    settings = settings_for(axis, **others)
    _, loads = search(server, settings, 0.01, random.Random(1), start)
    return list(search_results(settings, loads)), loads


@pytest.mark.parametrize("given", ["auto", " AUTO", ["auto"]])
def test_auto_is_read_as_typed_and_as_stored(given):
    assert parse_settings(Settings, {"url": "localhost", "rate": given}).rate == ("auto",)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rate": "auto,4"}, "either auto or a list"),
        ({"rate": "fast"}, "or auto"),
        ({"rate": "auto", "concurrency": "auto"}, "Leave one out"),
        ({"trace": "t.csv", "concurrency": "auto"}, "trace sends arrivals"),
        ({"prompt_tokens": "auto"}, "whole number"),
    ],
)
def test_a_search_that_makes_no_sense_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        parse_settings(Settings, {"url": "localhost", **given})


def test_one_wrong_verdict_does_not_move_the_edge_far():
    sound = [Evidence(load, "above" if load < 100 else "below") for load in (50, 90, 94, 97, 103, 106, 110, 200)]
    assert locate([*sound, Evidence(70, "below")]).quantile(0.5) == pytest.approx(100, rel=0.05)


def test_typical_arrivals_have_the_stated_rate():
    arrivals = typical_arrivals(101, 5, 0.95, seed=0)
    assert (len(arrivals), arrivals == sorted(arrivals), arrivals[-1]) == (101, True, pytest.approx(20))


@pytest.mark.parametrize(
    ("server", "axis", "limits", "truth"),
    [
        (ONE, "rate", {"max_ttft_ms": 500, **QUICK}, 7.5),  # 95% wait under 4.9 services at this load of an M/D/1 queue
        (FOUR, "rate", QUICK, 10),
        (FOUR, "concurrency", {"max_ttft_ms": 100}, 4),
        (MANY, "concurrency", {}, 48),
        (Server(256, 0.1, slowdown=26.5), "concurrency", {"max_e2e_ms": 600}, 50),
    ],
)
@pytest.mark.parametrize(("start", "most_loads"), [(None, 10), (1, 5), (2, 10), (0.5, 10)])
def test_the_capacity_is_found_from_any_start(server, axis, limits, truth, start, most_loads):
    found, loads = searched(server, axis, start and start * truth, **limits)
    highest = result(found, f"highest_{axis}")
    assert highest.value == pytest.approx(truth, rel=0.05)
    assert highest.ci_low <= highest.value <= highest.ci_high
    assert len(loads) <= most_loads


def test_throughput_that_stops_growing_long_before_the_slots_are_full_sets_the_capacity():
    found, _ = searched(Server(64, 0.1, slowdown=64), "concurrency")
    assert result(found, "highest_concurrency").value == 1


def test_the_limit_that_gives_way_first_is_named():
    found, _ = searched(Server(16, 0.5, slowdown=4), "concurrency", max_ttft_ms=400, max_tpot_ms=50)
    assert "(max_tpot_ms)" in conclusions(found)


def test_a_server_that_misses_the_limits_when_idle_has_no_capacity():
    found, loads = searched(FOUR, "concurrency", max_ttft_ms=1)
    assert (result(found, "highest_concurrency").value, len(loads)) == (0, 2)


def test_no_result_depends_on_the_loads_that_were_visited():
    cold, warm = (only(Result, searched(FOUR, "rate", start, **QUICK)[0]) for start in (None, 9))
    assert [(each.metric, each.params) for each in cold] == [(each.metric, each.params) for each in warm]


def test_no_load_is_above_the_bound():
    profile, last = Search(settings_for("concurrency", max_ttft_ms=500), {}, 12, MANY.reply_s, start=40), None
    while point := profile.next_point(last):
        last = MANY.serve(point, 0, random.Random(0))
    assert {each.load for each in profile.trials} == {12}


@pytest.mark.parametrize(("utilisation", "least", "most"), [(0.8, 2000, 2000), (1.4, 20, 400), (5, 20, 100)])
def test_a_load_ends_once_it_is_known_to_be_too_much(utilisation, least, most):
    brake = Brake(settings_for("rate"), 2000, FOUR.reply_s)
    load = FOUR.serve({"rate": utilisation * FOUR.top_rate, "requests": 2000}, 0.03, random.Random(0), brake)
    assert least <= len(load.requests) <= most


@pytest.mark.parametrize(("utilisation", "is_given_up"), [(0.9, False), (1.5, True)])
def test_a_sweep_gives_up_a_growing_backlog_and_not_missed_limits(utilisation, is_given_up):
    brake = Brake(Settings(url="u", rate=(1.0,), max_ttft_ms=1), 1000, FOUR.reply_s)
    load = FOUR.serve({"rate": utilisation * FOUR.top_rate, "requests": 1000}, 0.03, random.Random(0), brake)
    assert (len(load.requests) < 1000) == is_given_up


def test_long_replies_that_are_still_coming_are_no_backlog():
    """Every other reply has 2,000 tokens and the rest 20, on a server that takes any number at once."""
    brake = Brake(settings_for("rate"), 5000, 0.2, long_tokens=2000)
    lengths = {number / 100: 2000 if number % 2 else 20 for number in range(5000)}
    for now, tokens in sorted([*((at, 0) for at in lengths), *((at + n / 100, n) for at, n in lengths.items())]):
        if tokens:
            request = {"failed": 0, "wait_ms": 0, "ttft_ms": 0, "e2e_ms": 10 * tokens, "chunks": tokens}
            brake.end(now, request)
        else:
            assert not brake.arrived(now)


def test_a_loose_limit_leaves_room_for_the_queue_that_a_short_load_cannot_show():
    found, _ = searched(FOUR, "rate", max_ttft_ms=3000, requests=100)
    assert result(found, "highest_rate").value == pytest.approx(9.5, rel=0.04)  # it is saturated at 10


def test_a_server_that_stops_replying_is_not_sent_the_whole_load():
    brake = Brake(settings_for("rate"), 2000, FOUR.reply_s)
    load = replace(FOUR, reply_s=600).serve({"rate": 10, "requests": 2000}, 0, random.Random(0), brake)
    assert len(load.requests) < 100


def test_most_requests_are_spent_near_the_edge():
    _, loads = searched(ONE, "rate", max_ttft_ms=500, **QUICK)
    assert median(load.point["rate"] for load in loads for _ in load.requests) == pytest.approx(7.5, rel=0.1)
