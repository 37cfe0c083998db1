"""The sentence that a run opens with."""

import pytest

from bench.measure.intervals import Estimate
from bench.spec.finding import NOTHING_KNOWN, Results, finding
from bench.spec.registry import load_suite
from bench.suites.lookahead.summary import _price
from dashboard.formatting.messages import with_labels
from storage.records import Result

LIMIT = {"max_ttft_ms": 100}
SWEEP = [
    Result(metric, value, 0.9 * value, 1.1 * value, params={"rate": rate})
    for rate, speed, wait in ((1.0, 100, 20), (2.0, 200, 40), (4.0, 300, 900))
    for metric, value in (("output_tokens_per_s", speed), ("ttft_ms", wait))
]


def said(suite, *results, conclusions=()):
    form = load_suite(suite, {"url": "localhost"})
    return finding(form, Results(results, form.metric), conclusions)[0]


def limited(highest):
    within = Result("within_limits_rate", 0.5, 0.4, 0.6, params={"rate": 4.0} | LIMIT)
    return [*SWEEP, within, Result("highest_rate", highest, params=LIMIT)]


def test_a_sweep_gives_its_best_speed_with_the_latency_there():
    assert said("throughput", *SWEEP) == (
        "The best output speed is 300 tokens/s (95% interval 270 to 330), at rate 4. "
        "There, time to first token is 900 ms (95% interval 810 to 990)."
    )


def test_a_load_that_misses_the_limits_is_not_the_best():
    assert said("throughput", *limited(2.0)).startswith("The best output speed within the limits is 200 tokens/s")


def test_a_sweep_that_never_meets_the_limits_says_so_first():
    assert said("throughput", *limited(None)).startswith("No load is shown to meet the limits.")


def test_a_rate_at_which_the_server_fell_behind_is_not_the_best():
    assert "held is 200 tokens/s" in said("throughput", *SWEEP, Result("kept_up", 0.0, params={"rate": 4.0}))


def test_failed_requests_are_part_of_the_finding():
    errors = Result("error_rate", 0.25, 0.1, 0.5, params={"rate": 2.0})
    assert "25.0% (95% interval 10.0% to 50.0%) of the requests failed at rate 2." in said("throughput", *SWEEP, errors)


def test_a_search_keeps_its_own_finding():
    assert said("throughput", Result("capacity_tokens_per_s", 5.0), conclusions=["It is 4.", "More."]) == "It is 4."


def test_numerics_names_the_worst_drift_and_the_most_flips():
    results = [
        Result(metric, value, *bounds, params={"batch_size": size})
        for size, drift, flips in ((2, 0.5, 0.0), (8, 0.25, 0.1))
        for metric, value, bounds in (("max_logprob_drift", drift, ()), ("flip_rate", flips, (0.0, 0.2)))
    ]
    assert said("numerics", *results) == (
        "Batching moved a log-probability by up to 0.500 nats, at batch size 2. "
        "It changed the preferred token at 10.0% (95% interval 0% to 20.0%) of the steps at batch size 8."
    )


def test_changed_outputs_come_first():
    assert said("numerics", Result("baseline_agreement", 0.5, 0.1, 0.9)).startswith("Outputs have changed: 50.0%")


def test_retrieval_names_the_variant_that_agrees_least():
    results = [Result("overlap_at_k", value, params={"beam": beam}) for beam, value in ((2, 0.4), (8, 0.9))]
    assert "40.0% (no interval) at beam 2, the least of 2 variants" in said("retrieval", *results)


def test_a_suite_without_a_finding_gets_its_headline_figures():
    assert said("stub", Result("speed", 70.0, 68.0, 72.0)) == "Speed is 70.0 units/s (95% interval 68.0 to 72.0)."


def test_a_run_without_a_value_says_so():
    assert said("throughput", Result("output_tokens_per_s", None)) == NOTHING_KNOWN


@pytest.mark.parametrize(
    ("time", "words"),
    [
        (Estimate(0.172, 0.008, 3.7, 2), "inconclusive: 0.172 times greedy's (95% interval 0.00800 to 3.70)"),
        (Estimate(0.5, None, None, 1), "inconclusive: 0.500 times greedy's (no interval)"),
        (Estimate(2.0, 1.5, 2.5, 9), "is 2.00 times greedy's (95% interval 1.50 to 2.50)"),
    ],
)
def test_a_ratio_of_times_comes_with_its_interval(time, words):
    assert words in _price(time)


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("It pays at n draft 8, p min 0.75.", "It pays at draft length 8, draft confidence 0.75."),
        ("Lower n_draft or k.", "Lower Draft length or List length."),
        ("Raise cases.", "Raise cases."),
        ("It said 'n_draft' of n_draft.txt, top_k and --n_draft; give --set n_draft=2.", None),
        ("It refused (“n_draft is 0”). Its log ends:\nbad n_draft\nbad k", None),
        ("RuntimeError: k is out of range", None),
    ],
)
def test_a_message_gets_the_labels_of_the_form(message, shown):
    labels = {"n_draft": "draft length", "p_min": "draft confidence", "k": "list length", "cases": "cases"}
    assert with_labels(message, labels) == (shown or message)
