"""The results and warnings of a sweep, from made-up samples."""

import pytest

from storage.records import Result, Sample
from tests.support.helpers import only, result, warnings
from tests.support.loads import disturbances, steady, summary


@pytest.fixture(scope="module")
def sweep():
    """The summary of four loads, of which the third misses the limit."""
    return summary(
        steady(1, 100, 10), steady(4, 200, 20), steady(10, 600, 40), steady(16, 100, 10, 96 * 2), max_ttft_ms=500
    )


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("output_tokens_per_s", pytest.approx([55, 110, 110])),
        ("user_tokens_per_s", [100, 50, 25]),
        ("goodput_per_s", pytest.approx([5, 10, 0])),
    ],
)
def test_a_sweep_gives_a_rate_at_each_load(sweep, metric, expected):
    assert [result(sweep, metric, concurrency=n).value for n in (1, 4, 10)] == expected


def test_users_who_never_pause_give_their_number_as_the_mean_concurrency(sweep):
    assert result(sweep, "mean_concurrency", concurrency=4).value == pytest.approx(4)


def test_the_highest_load_within_the_limits_is_the_last_before_a_miss(sweep):
    assert result(sweep, "highest_concurrency", max_ttft_ms=500).value == 4  # although 16 passes too


def test_a_sweep_that_crosses_the_limit_gives_no_warning(sweep):
    assert not warnings(sweep)


@pytest.mark.parametrize(("limit", "highest", "warning"), [(5, None, "Even concurrency 1 misses"), (50, 4, "Extend")])
def test_a_sweep_that_does_not_cross_the_limit_says_so(limit, highest, warning):
    found = summary(steady(1, 100, 10), steady(4, 200, 20), max_tpot_ms=limit)
    assert result(found, "highest_concurrency").value == highest
    assert warning in warnings(found)


def test_a_rate_at_which_a_queue_builds_up_is_within_no_limit():
    def arriving(rate):
        """At a server that takes them one at a time, ten a second."""
        for n in range(30):
            ttft_ms = 1000 * (max(n / rate, n / 10) - n / rate) + 50
            raw = {"failed": 0, "wait_ms": 0, "output_tokens": 11, "chunks": 11, "ttft_ms": ttft_ms, "tpot_ms": 5}
            raw |= {"e2e_ms": ttft_ms + 50, "sent_s": n / rate, "ended_s": n / rate + (ttft_ms + 50) / 1000}
            yield from (Sample(str(n), "request", metric, value, {"rate": rate}) for metric, value in raw.items())

    found = summary(*map(arriving, (5, 9, 13)), rate=(5, 9, 13), max_tpot_ms=50)
    assert result(found, "highest_rate").value == 9
    assert "At rate 13, the server fell behind" in warnings(found)


@pytest.mark.parametrize(("requests", "p95", "p99"), [(19, None, None), (20, 100, None), (100, 100, 100)])
def test_a_tail_with_too_few_requests_is_unknown(requests, p95, p99):
    found = summary(steady(1, 100, 10, requests))
    assert (result(found, "ttft_p95_ms").value, result(found, "ttft_p99_ms").value) == (p95, p99)


@pytest.mark.parametrize(
    ("ttft_ms", "lag_ms", "cpu", "cause"),
    [
        (30, 6, 0.02, None),
        (30, 6, 0.6, "could not keep up"),
        (100, 20, 0.02, "was kept waiting for a CPU"),
        (2000, 20, 0.02, None),
        (2000, 1, 0.95, "could not keep up"),
    ],
)
def test_the_clients_lag_disturbs_a_run_where_it_could_matter(ttft_ms, lag_ms, cpu, cause):
    found = disturbances(summary(steady(1, ttft_ms, 10, lag_ms=lag_ms, cpu=cpu)))
    assert [each.partition(" at ")[0] for each in found] == ([f"The client {cause}"] if cause else [])


def test_a_warning_names_every_load_that_it_applies_to_and_no_other():
    found = summary(steady(1, 100, 10, lag_ms=20), steady(2, 100, 10), steady(4, 100, 10, lag_ms=30))
    (message,) = disturbances(found)
    assert "at concurrency 1 and 4 (20.0 ms late, using 1% of a core; 30.0 ms late" in message


def test_without_limits_there_is_no_goodput():
    assert "goodput_per_s" not in {each.metric for each in only(Result, summary(steady(1, 100, 10)))}
