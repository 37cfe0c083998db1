"""The accuracy suite, in process and on a server, and the comparison of two deployments."""

import re
import threading

import numpy as np
import pytest

from bench.experiments.compare.gate import Gate
from bench.experiments.compare.historical import compare_stored
from bench.experiments.compare.judging import of_outputs
from bench.spec.errors import InputError, RunError
from bench.spec.servers import Server
from bench.suites.accuracy.spec import SUITE
from storage.records import Result
from tests.support.helpers import NO_CONFIG, conclusions, details, events_of, result, store_run, warnings
from tests.support.mock_server import mock_server

ACCURACY = SUITE.metric("accuracy")


@pytest.fixture
def problems(tmp_path):
    (path := tmp_path / "echo.csv").write_text("question,answer\n" + "".join(f"Say {n}.,{n}\n" for n in range(100)))
    return str(path)


def number_in(body):
    """None for the probe."""
    found = re.search(r"Say (\d+)", str(body))
    return found and int(found[1])


def replying(wrong=(), cut_off=(), silent=()):
    def reply(body):
        n = number_in(body)
        text = "Let me think" if n in cut_off else "Who knows?" if n in silent else f"The answer is {n}."
        message = {"content": "The answer is 999." if n in wrong else text}
        return {"choices": [{"message": message, "finish_reason": "length" if n in cut_off else "stop"}]}

    return reply


def served(problems, **behaviour):
    with mock_server(**{"reply": replying()} | behaviour) as mock:
        return events_of("accuracy", Server(name="mock", url=mock.url), url=mock.url, problems=problems, cases=100)


def test_in_process_it_gives_the_greedy_answers_of_lookahead_at_any_batch_size(tiny):
    same = {"model": tiny(), "cases": 5, "output_tokens": 6}
    expected = details(events_of("lookahead", method="greedy", **same), "answer")
    assert len(expected) == 5
    for concurrency in (1, 3):
        assert details(events_of("accuracy", concurrency=concurrency, **same), "answer") == expected


def test_replies_that_are_not_right_are_told_apart(problems):
    events = served(problems, reply=replying(wrong=range(20), cut_off=[30, 31, 32], silent=[40]))
    assert [result(events, name).value for name in ("accuracy", "unfinished_rate")] == [0.76, 0.03]
    assert conclusions(events) == (
        "Accuracy is 76.0% (95% interval 66.8% to 83.3%): 76 of 100 problems. The rest: 20 answered wrongly, 3 cut off "
        "at the length limit, 1 ended without an answer."
    )
    assert re.search("cut off 3 replies.* up to 79.0%", warnings(events))


def test_a_slow_reply_holds_up_no_other_request(problems):
    seen, all_seen, overtaken = [], threading.Event(), []

    def reply(body):
        seen.append(number_in(body))
        if len(set(seen) - {None}) == 100:
            all_seen.set()
        elif seen[-1] is not None and not overtaken:
            overtaken.append(False)
            overtaken.append(all_seen.wait(60))
        return replying()(body)

    assert result(served(problems, reply=reply), "accuracy").value == 1
    assert True in overtaken


def test_a_request_that_fails_once_is_sent_again_and_reported(problems):
    failures = [(502, "oh")]
    events = served(problems, refuse=lambda _, body: failures.pop() if number_in(body) == 5 and failures else None)
    assert result(events, "accuracy").value == 1
    assert "failed 1 request: HTTP 502" in warnings(events)


@pytest.mark.parametrize("status", [400, 500])
def test_a_request_that_keeps_failing_fails_the_run(problems, status):
    with pytest.raises(RunError, match=f"HTTP {status}"):
        served(problems, refuse=lambda _, body: (status, "oh") if number_in(body) == 5 else None)


def test_only_a_file_may_have_more_problems_than_are_built_in():
    assert SUITE.parse({"problems": "f.csv", "cases": 5000}).cases == 5000
    with pytest.raises(InputError, match="at most 4,000 built-in"):
        SUITE.parse({"cases": 5000})


def test_a_night_that_loses_problems_raises_an_alert_and_fails_the_gate(db, problems):
    wrong = []
    with mock_server(reply=replying(wrong)) as mock:
        store_run(db, 0, suite="accuracy", url=mock.url, problems=problems, cases=100)
        wrong += range(12)
        run = store_run(db, 1, suite="accuracy", url=mock.url, problems=problems, cases=100)
    assert db.rows("SELECT metric, state FROM alerts") == [{"metric": "accuracy", "state": "confirmed"}]
    assert compare_stored(db, [run.run_id], "5%", NO_CONFIG).verdict == "worse"


def compared(db, *sides):
    """The row of the accuracy, for two stored runs. Each side is a server's replies and the run's settings."""
    ids = []
    for reply, settings in sides:
        with mock_server(reply=reply) as mock:
            ids.append(store_run(db, suite="accuracy", origin="cli", url=mock.url, **{"cases": 100} | settings).run_id)
    found = compare_stored(db, ids, "5%", NO_CONFIG)
    assert found.verdict == found.rows[0].verdict
    return found.rows[0]


@pytest.mark.parametrize(
    ("before", "after", "verdict", "words"),
    [
        ({}, {}, "same", "worse on 0 and better on 0 of 100 problems$"),
        ({}, {"wrong": range(9)}, "worse", "worse on 9 and better on 0 of 100 problems$"),
        ({"wrong": [1, 2]}, {"wrong": range(3, 9)}, "inconclusive", "worse on 6 .* need about 340 more problems"),
        ({}, {"cut_off": range(9)}, "worse", "cut off before a right answer: 0 in the baseline, 9 in the candidate"),
        ({"cut_off": range(90)}, {"cut_off": range(90)}, "inconclusive", "too many for a verdict"),
    ],
)
def test_two_deployments_are_compared_problem_by_problem(db, problems, before, after, verdict, words):
    row = compared(db, *((replying(**each), {"problems": problems}) for each in (before, after)))
    assert row.verdict == verdict
    assert re.search(words, row.reason)


def test_runs_on_different_problems_are_not_paired(db):
    row = compared(db, *((replying(), {"cases": 5, "seed": seed, "difficulty": 3}) for seed in (0, 1)))
    assert (row.verdict, row.reason) == ("inconclusive", "the runs have no problems in common")


def contrast(before, after):
    old, new = (
        Result("accuracy", float(np.mean(each)), cases=dict(enumerate(map(float, each)))) for each in (before, after)
    )
    return of_outputs(ACCURACY, old, new, Gate(0.05).scale(ACCURACY), 0.05)


def test_a_few_problems_that_agree_do_not_show_that_two_deployments_are_the_same():
    found = contrast([1] * 10, [1] * 10)
    more = int(re.search(r"at least (\d+) more problems", found.reason)[1])
    assert found.verdict == "inconclusive"
    assert contrast([1] * (10 + more), [1] * (10 + more)).verdict == "same"


def test_an_interval_ends_at_a_hundred_points():
    assert (contrast([1, 1, 1], [0, 0, 1]).low, contrast([0, 0, 1], [1, 1, 1]).high) == (-1, 1)


def test_a_longer_run_is_judged_on_the_problems_that_both_have():
    found = contrast([1] * 100, [1] * 100 + [0] * 100)
    assert (found.verdict, found.before, found.after) == ("same", 1, 1)


@pytest.mark.parametrize(("lost", "won"), [(6, 2), (5, 5), (12, 4)])
def test_the_problems_asked_for_give_a_verdict_about_four_times_in_five(lost, won):
    def marks(lost, won, same):
        return [1] * lost + [0] * won + [1] * same, [0] * lost + [1] * won + [1] * same

    more = int(re.search(r"about (\d+) more", contrast(*marks(lost, won, 100 - lost - won)).reason)[1])
    draws = np.random.default_rng(0).multinomial(100 + more, np.array([lost, won, 100 - lost - won]) / 100, 200)
    assert 0.72 < np.mean([contrast(*marks(*each)).verdict != "inconclusive" for each in draws]) < 0.95
