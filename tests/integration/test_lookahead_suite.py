"""The look-ahead suite: its arms, its statistics and its words, in process and on a server."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.measure.context import Context
from bench.measure.intervals import sign_test
from bench.measure.verdicts import cases_needed, holm
from bench.spec.errors import InputError, RunError
from bench.spec.events import Correction
from bench.spec.servers import Server
from bench.suites.lookahead.contest import contest
from bench.suites.lookahead.spec import SUITE, Settings
from bench.suites.problems.marking import Attempt, Marker, Output
from bench.suites.problems.posing import prompt_text
from bench.suites.problems.problem import Problem
from storage.records import Detail, Result, Sample
from tests.support.helpers import conclusions, details, events_of, only, result, warnings
from tests.support.mock_server import mock_server

ASKS_ON = "\nQuestion: And 4 + 4?\nAnswer: 8. Now"  # as base models do


def scripted(is_right, cases=40, passes=lambda arm: 10, **given):
    """The findings of a contest in which the answer to problem n is n, and an arm gives it where `is_right` says."""
    settings, time = Settings(cases=cases, **given), [0.0]
    problems = {str(n): Problem("?", str(n)) for n in range(cases)}

    def answer(arm, seeds, _limit):
        time[0] += 1 if arm.method == "greedy" else 3
        outputs = {case: Output(f"{case if is_right(arm, int(case)) else -1}{ASKS_ON}", True) for case in seeds}
        return [Attempt([outputs[c]] * len(own), {"passes": passes(arm) * len(own)}) for c, own in seeds.items()]

    bench = Context(lambda _: None, clock=lambda: time[0])
    records = list(contest(settings, bench, problems, answer, lambda _, attempt: attempt, is_chat=False))
    return [*records, *SUITE.summarise(settings, only(Sample, records))]


def whole(found, metric, **params):
    (match,) = [each for each in only(Result, found) if (each.metric, each.params) == (metric, params)]
    return match


GRID = {"branches": 4, "depth": 4}


@pytest.mark.parametrize(
    ("wins", "words"),
    [
        (3, r"inconclusive, \+5.0 points \(-\d.* won 3 and lost 1 of 40 .* about 290 more problems"),
        (12, r"better, \+27.5 points \(\+\d.* won 12 and lost 1 of 40 problems \(p = 0.0034\)\. Its time .*3.00 times"),
        (1, r"inconclusive, \+0.0 points.* a difference of 5 points would need"),
    ],
)
def test_the_verdict_is_the_exact_tests(wins, words):
    found = scripted(lambda arm, n: n >= 21 or (n < wins if arm.method == "lookahead" else n == 20))
    assert whole(found, "accuracy_gain", method="lookahead", **GRID).value == pytest.approx((wins - 1) / 40)
    assert whole(found, "constant_accuracy").value == 1 / 40
    assert re.match(f"Look-ahead 4x4 against greedy: {words}", conclusions(found))
    assert not warnings(found)


def test_one_lucky_setting_of_a_grid_is_no_verdict():
    def is_right(arm, n):
        return n >= 20 or (n < 6 and arm.label == "look-ahead 4x4")

    assert "4x4 against greedy: better" in conclusions(scripted(is_right))
    assert "4x4 against greedy: inconclusive" in conclusions(scripted(is_right, branches=(2, 4, 8)))


def test_a_vote_takes_about_the_passes_of_its_look_ahead():
    found = scripted(
        lambda *_: True,
        depth=(2, 4),
        votes=(0, 9),
        passes=lambda arm: 10 * arm.point.get("depth", 1) + 2 if arm.method == "lookahead" else 10,
    )
    for point, size in (({"branches": 4, "depth": 2}, 2), (GRID, 4), ({"votes": 9}, 9)):
        assert whole(found, "votes_per_problem", method="vote", **point).value == size
        assert whole(found, "passes_ratio", method="vote", **point).value == size
    assert "4x4 against a vote of 4 answers, which took 0.95 times its passes" in conclusions(found)
    assert "4x4 against one sampled answer, which took 1.00" in conclusions(scripted(lambda *_: True, votes=(0,)))


@pytest.mark.parametrize(
    ("right", "given", "words"),
    [
        (2, {"difficulty": 6}, "Near the floor.*Try difficulty=3"),
        (2, {}, "Near the floor.*a larger model"),
        (39, {"difficulty": 3}, "Near the ceiling.*Try difficulty=5"),
    ],
)
def test_problems_that_are_too_hard_or_too_easy_name_a_difficulty(right, given, words):
    assert re.search(words, warnings(scripted(lambda _, n: n < right, **given)))


@pytest.mark.parametrize(("gain", "discordant"), [(0.05, 0.2), (0.1, 0.1), (0.2, 0.5)])
def test_the_cases_needed_give_the_exact_test_its_power(gain, discordant):
    chances = [(discordant + gain) / 2, (discordant - gain) / 2, 1 - discordant]
    draws = np.random.default_rng(0).multinomial(cases_needed(gain, discordant), chances, 1000)
    assert 0.77 < np.mean([sign_test(wins, losses) <= 0.05 for wins, losses, _ in draws]) < 0.92


@given(st.lists(st.floats(0, 0.1), min_size=1, max_size=5))
def test_holm_lies_between_bonferroni_and_no_correction(p_values):
    for p, decides in zip(p_values, holm(p_values), strict=True):
        assert (p <= 0.05 / len(p_values)) <= decides <= (p <= 0.0500001)
        assert not decides or all(other for q, other in zip(p_values, holm(p_values), strict=True) if q < p)


def test_equal_seeds_give_equal_answers_whatever_else_is_run(tiny):
    def answers(**settings):
        events = events_of("lookahead", model=tiny(), output_tokens=6, votes=3, **settings)
        return {(d.case_id, d.arm): d.data for d in only(Detail, events) if d.kind == "answer"}

    assert answers(cases=2, method="lookahead").items() < answers(cases=5, concurrency=3).items()
    assert answers(cases=2) != answers(cases=2, seed=1)


def test_a_files_problems_are_drawn_by_the_seed_and_kept_with_their_outputs(tiny, tmp_path):
    (path := tmp_path / "sums.csv").write_text("question,answer\n" + "".join(f"{n} + 1?,{n + 1}\n" for n in range(30)))
    events = events_of("lookahead", model=tiny(), problems=str(path), cases=4, output_tokens=3, method="greedy")
    kept = {detail.case_id: detail.data for detail in only(Detail, events)}
    assert len(kept) == 4
    assert list(kept) != [f"problem-{n}" for n in range(1, 5)]
    for case, data in kept.items():
        assert data["prompt"].startswith(f"{int(data['expected']) - 1} + 1? Think step by step")
        assert case == f"problem-{data['expected']}"
    assert "were cut off" in warnings(events)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"problems": "f.csv", "difficulty": 3}, "are for the built-in problems"),
        ({"method": "vote"}, "no cost to match"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        SUITE.parse(given)


def on_server(tmp_path, reply, refuse=lambda *_: None):
    (path := tmp_path / "echo.csv").write_text("question,answer\n" + "".join(f"Say {n}.,{n}\n" for n in range(1, 9)))
    with mock_server(reply=reply, refuse=refuse) as mock:
        settings = {"url": mock.url, "problems": str(path), "cases": 8, "votes": 3}
        return events_of("lookahead", Server(name="mock", url=mock.url), **settings), mock.bodies


def test_a_server_is_asked_greedily_by_sampling_and_for_a_vote(tmp_path):
    seen = {}

    def reply(body):
        """Greedy is right on even numbers. A sample is wrong with the first seed that a question meets."""
        number = int(re.search(r"\d", body["messages"][0]["content"])[0])
        is_right = seen.setdefault(number, body["seed"]) != body["seed"] if body["temperature"] else number % 2 == 0
        message = {"reasoning_content": "The answer is 99.", "content": f"The answer is {number * is_right}."}
        return {"choices": [{"message": message, "finish_reason": "stop"}], "usage": {"completion_tokens": 7}}

    events, bodies = on_server(tmp_path, reply)
    assert [result(events, "accuracy", method=method).value for method in ("greedy", "vote")] == [0.5, 1]
    assert result(events, "tokens_per_problem", method="vote").value == 21
    assert {body["temperature"] for body in bodies} == {0, 0.7}
    assert all(len(data["votes"]) == 3 for data in details(events, "answer") if "votes" in data)
    assert {each.metric for each in only(Result, events)} == {metric.name for metric in SUITE.served.metrics}


def replying(text_of):
    """`text_of` gives a reply's text and its finish reason from the number that its question names."""

    def reply(body):
        text, reason = text_of(int(re.search(r"\d", body["messages"][0]["content"])[0]))
        return {"choices": [{"message": {"content": text}, "finish_reason": reason}]}

    return reply


@pytest.mark.parametrize(
    ("first", "accuracy", "is_corrected"),
    [
        (("Let me see.</think>The answer is 1.", "stop"), 1 / 8, True),
        (("The answer is 1.", "stop"), 1, False),
        (("The answer is 1. But wait", "length"), 0, True),
    ],
    ids=["it thinks", "it does not think", "nothing tells"],
)
def test_a_cut_off_output_counts_only_if_the_model_does_not_think(tmp_path, first, accuracy, is_corrected):
    events, _ = on_server(tmp_path, replying(lambda n: first if n == 1 else (f"The answer is {n}. But wait", "length")))
    assert result(events, "accuracy", method="greedy").value == accuracy
    assert any(each.effect for each in only(Correction, events) if each.name == "answer_reading") == is_corrected


def marked(problem, *texts):
    """Whether the outputs' vote is right, and whether the correction changes how they are read."""
    marker = Marker(Context((events := []).append), is_template_hidden=False)
    attempt = Attempt([Output(text, False) for text in texts], {})
    records = [*marker.mark("case", problem, "", attempt, "vote", {}), *marker.finish()]
    return only(Detail, records)[0].data["correct"], bool(events[-1].effect)


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (r"\boxed{5}", (True, False)),
        (r"\boxed{2\sqrt{5}}", (False, False)),
        (r"\boxed{\frac{\sqrt{5}}{5}}", (False, True)),
        (r"\boxed{5^\circ}", (True, True)),
        ("<seed:think>The answer is 5.", (False, True)),
    ],
)
def test_only_an_output_that_is_now_read_otherwise_ends_a_series(output, expected):
    assert marked(Problem("?", "5"), output) == expected


def test_spellings_of_one_value_vote_together():
    outputs = r"\boxed{\pi}", r"\boxed{\sqrt{8}}", r"\boxed{2\sqrt2}"
    assert marked(Problem("?", r"2\sqrt{2}", "formula"), *outputs) == (True, False)


def test_the_plain_style_sends_a_question_byte_for_byte():
    assert prompt_text(Settings(style="plain"), Problem("  x = 1\n", "1"), is_chat=True) == "  x = 1\n"


def test_a_failed_request_fails_the_run_and_is_no_wrong_answer(tmp_path):
    def refuse(_path, body):
        return (500, "oh") if "Say 5" in str(body) else None

    with pytest.raises(RunError, match="HTTP 500"):
        on_server(tmp_path, lambda _: {"choices": [{"message": {"content": "1"}}]}, refuse)
    with pytest.raises(RunError, match="no completion"):
        on_server(tmp_path, lambda _: {"choices": []})


@pytest.mark.parametrize(
    "words",
    [
        "Failed to parse input at pos 0: \ufffd x",
        "The model produced output that does not match the expected peg-native format",
    ],
)
def test_an_output_that_llama_cpp_cannot_decode_is_the_models_and_ends_no_run(tmp_path, words):
    def refuse(_path, body):
        return (500, words) if "Say 5" in str(body) else None

    events, _ = on_server(tmp_path, lambda _: {"choices": [{"message": {"content": "1"}}]}, refuse)
    assert result(events, "unparsed_rate", method="greedy").value == 1 / 8
