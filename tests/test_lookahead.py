import math
from collections import Counter
from itertools import islice

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from bench.decoding.lookahead import Branching, look_ahead
from bench.suites.lookahead import problems
from bench.suites.lookahead.answers import extract
from tests.models import load, plain_greedy, plain_logits

PROMPT = [5, 90, 17, 300, 41]


def plain_look_ahead(model, prompt, branching, seed):
    """Every branch from an uncached call. It spends random numbers as the decoder does, so tokens must agree."""
    generator, tokens = torch.Generator().manual_seed(seed), list(prompt)
    while True:
        futures, scores = ([[] for _ in range(branching.branches)] for _ in range(2))
        for step in range(branching.depth):
            rows = torch.stack([plain_logits(model, tokens + future) for future in futures]) / branching.temperature
            drawn = torch.multinomial(rows.softmax(-1), 1, generator=generator)[:, 0].tolist()
            for future, score, row, token in zip(futures, scores, rows, drawn, strict=True):
                if not model.end_tokens.intersection(future):
                    score.append(math.log(row.softmax(-1)[token]))
                future.append(token)
            if len(set(drawn)) == 1 if step == 0 else all(model.end_tokens.intersection(f) for f in futures):
                break
        means = [sum(score) / len(score) for score in scores]
        tokens.append(futures[means.index(max(means))][0])
        yield tokens[-1]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("branching", [Branching(4, 4, 0.7), Branching(3, 1, 1.0), Branching(1, 3, 0.7)])
@pytest.mark.parametrize(
    ("kind", "options"),
    [("llama", {}), ("llama", {"eos_token_id": list(range(0, 400, 3))}), ("mistral", {"sliding_window": 4})],
)
def test_cached_batched_branches_equal_uncached_ones(tiny, kind, options, branching, seed):
    model = load(tiny(kind, **options))
    ours, plain = (list(islice(each(model, PROMPT, branching, seed), 8)) for each in (look_ahead, plain_look_ahead))
    assert ours == plain


def test_at_no_temperature_it_is_greedy(tiny):
    model = load(tiny())
    assert list(islice(look_ahead(model, PROMPT, Branching(4, 4, 1e-4), 0), 12)) == plain_greedy(model, PROMPT, 12)


@given(seed=st.integers(0, 10_000))
def test_each_answer_follows_from_its_question(seed):
    for case, problem in problems.generate(list(problems.FAMILIES), 9, seed).items():
        words = problem.question.replace(",", "").replace(".", "").split()
        if case.startswith("ordering"):
            above = {words[i - 3]: words[i + 1] for i, word in enumerate(words) if word == "than"}
            top = problem.asked in ("tallest", "oldest", "fastest", "richest")
            assert {problem.answer} == set(problem.names) - set(above.values() if top else above)
        else:
            start, change = (int(word) for word in words if word.isdigit())
            assert int(problem.answer) == (start + change if "buys" in words else start - change)
            assert problem.answer not in words


def test_no_answer_is_a_better_guess_than_the_stated_chance():
    for family in ("addition", "subtraction"):
        posed = problems.generate([family], 600, 0).values()
        counts = Counter(problem.answer for problem in posed)
        assert {problem.chance for problem in posed} == {1 / len(counts)}
        assert chisquare(list(counts.values())).pvalue > 0.01


def test_problems_are_distinct_and_a_longer_set_extends_a_shorter():
    for family in problems.FAMILIES:
        longest = list(problems.generate([family], problems.MAX_PROBLEMS, 0).items())
        assert len({problem.question for _, problem in longest}) == problems.MAX_PROBLEMS
        assert longest[:20] == list(problems.generate([family], 20, 0).items())


SUM = problems.Problem("Ben has 10 apples and gives away 2. How many are left?", "8", 0.1)
ORDER = problems.Problem("…", "Ben", 1 / 3, ("Alice", "Ben", "Leo"), "shortest")


@pytest.mark.parametrize(
    ("problem", "output", "answer"),
    [
        (SUM, "Ben has 8 apples left.", "8"),
        (SUM, "Ben has 8 apples left after giving away 2.", "8"),
        (SUM, "10 - 2 = 8", "8"),
        (SUM, "10-2=8.0", "8"),
        (SUM, "He has **eight** left.", "8"),
        (SUM, "He has -8 apples.", "-8"),
        (SUM, "He has 1,008 apples.", "1008"),
        (SUM, "The answer is 8. In 1999 it was different.", "8"),
        (SUM, "<think>maybe 8</think>It is 7.", "7"),
        (SUM, "<think>maybe 8", None),
        (SUM, " 7\nQuestion: What is 4 + 4?\nAnswer: 8", "7"),
        (SUM, "Does he have 8?", None),
        (SUM, "Here is one sentence.", None),
        (ORDER, "Ben is the shortest.", "Ben"),
        (ORDER, "Alice is taller than Leo, so the shortest person is Ben.", "Ben"),
        (ORDER, "Ben is the shortest, and Alice is the tallest.", "Ben"),
        (ORDER, "Ben.", "Ben"),
        (ORDER, "Ben is the tallest.", None),
        (ORDER, "Ben is not the shortest.", None),
        (ORDER, "Ben is the shortest, or Leo is the shortest.", None),
        (ORDER, "Alice is taller than Leo, and Leo is taller than Ben.", None),
    ],
)
def test_the_answer_is_found_in_the_output(problem, output, answer):
    assert extract(problem, output) == answer


@given(st.text(max_size=60))
def test_any_output_gives_a_name_a_number_or_nothing(output):
    assert extract(ORDER, output) in (None, *ORDER.names)
    assert (number := extract(SUM, output)) is None or math.isfinite(float(number))
