"""A search for the capacity: on a server, in the history, and at the gate."""

from dataclasses import replace
from datetime import timedelta

import pytest

from bench.experiments.compare.historical import compare_stored
from bench.history.highest_load import capacities
from bench.runner.outcome import Outcome
from bench.scheduling import warm_start
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import resolve
from bench.spec.errors import RunError
from bench.spec.events import Resolved
from storage.queries import alerts
from storage.records import Result
from tests.integration.test_backends import run
from tests.support.helpers import FIRST_NIGHT, NO_CONFIG, conclusions, only, planned, record_and_judge, result
from tests.support.loads import measure
from tests.support.mock_server import mock_server
from tests.support.servers.imitations import imitation

SEARCH = {"url": "localhost:1", "concurrency": "auto"}
POINT = {"prompt_tokens": 128, "load": "auto", "min_within_limits": 0.95}


@pytest.fixture(scope="module")
def refused():
    """The events of a search on a server that refuses a third request."""
    with imitation("openai", most_running=2, step_s=0.01) as server:
        return run("throughput", server, concurrency="auto", requests=9, max_ttft_ms=60_000)


def test_refusals_set_the_capacity_and_do_not_fail_the_run(refused):
    assert result(refused, "highest_concurrency").value == 2
    assert "fail or are refused" in conclusions(refused)


def test_the_report_takes_the_capacity_from_the_search(refused):
    (found,) = capacities(only(Result, refused))
    assert (found.load, found.speed) == ({"concurrency": 2}, result(refused, "capacity_tokens_per_s"))


def test_a_declared_limit_bounds_the_search():
    with mock_server() as server:
        events = measure(server, {"max_concurrency": 3}, concurrency="auto", max_ttft_ms=60_000)
    assert (result(events, "highest_concurrency").value, server.most_open <= 3) == (3, True)
    assert "at least 3 users" in conclusions(events)


def test_a_server_that_refuses_everything_fails_the_search():
    def refuse(_path, body):
        return (503, "down") if body["max_tokens"] > 1 else None

    with mock_server(refuse=refuse) as server, pytest.raises(RunError, match="down"):
        measure(server, concurrency="auto")


def store(db, night, users, point=POINT, **settings):
    request = RunRequest("throughput", settings=SEARCH | settings)
    at, stored = FIRST_NIGHT + timedelta(days=night), planned(request, NO_CONFIG, "schedule")
    events = [
        Resolved(settings={"model": "m", "engine": "openai", "api": "chat"}),
        Result("highest_concurrency", users, n=5, params=point),
        Result("error_rate", 0.0, n=500, params={"load": "auto"}),
    ]
    record_and_judge(db, replace(stored, queued_at=at), Outcome("succeeded", None, at, at, "w", events), NO_CONFIG)
    return stored.run_id


@pytest.mark.parametrize("left", [4.0, 0.0])
def test_lost_capacity_raises_an_alert(db, left):
    for night in range(8):
        store(db, night, 8.0 if night < 4 else left)
    assert [(each.metric, each.state) for each in alerts.still_open(db)] == [("highest_concurrency", "confirmed")]


def test_a_shorter_sweep_raises_no_alert(db):
    for night in range(8):
        store(db, night, 8.0 if night < 4 else 4.0, {"min_within_limits": 0.95}, concurrency=[4, 8][: 2 - night // 4])
    assert not alerts.still_open(db)


@pytest.mark.parametrize(("users", "verdict"), [(100.0, "same"), (80.0, "worse")])
def test_the_gate_judges_the_capacity(db, users, verdict):
    for night, before in enumerate((100.0, 101.0, 99.0) * 4):
        store(db, night, before)
    assert compare_stored(db, [store(db, 12, users)], "5%", NO_CONFIG).verdict == verdict


def test_a_capacity_that_cannot_be_judged_does_not_pass_on_its_errors_alone(db):
    assert compare_stored(db, [store(db, 0, 100.0), store(db, 1, 70.0)], "5%", NO_CONFIG).verdict == "inconclusive"


def test_a_search_starts_from_the_last_one_of_the_same_work(db):
    store(db, 0, 6.0)
    store(db, 1, 8.0)
    store(db, 2, 3.0, output_tokens=500)
    spec = warm_start.from_history(db, resolve(RunRequest("throughput", settings=SEARCH), NO_CONFIG, "schedule"))
    assert [each["value"] for each in spec.job().previous] == [8.0]
